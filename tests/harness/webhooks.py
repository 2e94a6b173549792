"""Destinations of headgate's messages. Standard Webhooks' own library checks each signature."""

import base64
import json
import secrets
import ssl
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from typing import Any

from standardwebhooks import Webhook

from harness.tokens import Answer, JsonServer
from rig.process import PATIENCE_S, wait_for


@dataclass(frozen=True)
class Attempt:
    headers: dict[str, str]
    body: str
    status: int


class Receiver(JsonServer):
    """Answers with `status`, and only while `answering` is set."""

    def __init__(self, is_slack: bool = False, tls: ssl.SSLContext | None = None) -> None:
        super().__init__(self._answer, tls)
        self.attempts: list[Attempt] = []
        self.status = 200
        self.location = ""
        self.answering = threading.Event()
        self.answering.set()
        self._secret = "whsec_" + base64.b64encode(secrets.token_bytes(32)).decode()
        self._is_slack = is_slack
        path = secrets.token_hex(12)
        self.secrets = (self._secret.removeprefix("whsec_"), path)
        form = {"format": "slack"} if is_slack else {"secret": self._secret}
        self.settings = {"url": f"{self.url}/{path}", **form}

    def _answer(self, request: BaseHTTPRequestHandler, body: str) -> Answer:
        status = self.status
        self.attempts.append(Attempt(dict(request.headers), body, status))
        self.answering.wait(PATIENCE_S)
        if self.location:
            request.send_response(status)
            request.send_header("Location", self.location)
            request.send_header("Content-Length", "0")
            request.end_headers()
        return status, {}

    def messages(self) -> list[Any]:
        """Those that it has taken, in order."""
        taken = [it for it in self.attempts if it.status == 200]
        if self._is_slack:
            return [json.loads(it.body) for it in taken]
        return [Webhook(self._secret).verify(it.body, it.headers) for it in taken]

    def types(self) -> list[str]:
        return [it["type"] for it in self.messages()]

    def message(self, number: int) -> Any:
        """Waits for a message. They are counted from 1."""
        return wait_for(f"message {number}", lambda: self.messages()[number - 1 :])[0]

    def close(self) -> None:
        self.answering.set()
        super().close()
