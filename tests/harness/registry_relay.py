"""Stands before a registry, and keeps back the answer to one chosen request or refuses them all."""

import itertools
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

import httpx

from rig.ports import HOST, Ports


class RegistryRelay:
    """Request number `hold`, counting from 1, is carried out but never answered.

    While `refusing` is an error code, such as 429 or 50003, every request gets that.
    """

    def __init__(self, upstream: str, hold: int = 0) -> None:
        self.refusing: int | None = None
        self.refused = 0
        self.holding = threading.Event()
        self._closing = threading.Event()
        self._ports = Ports()
        self.url = f"http://{HOST}:{self._ports[0]}"
        self._upstream = httpx.Client(base_url=upstream, timeout=60, trust_env=False)
        self._countdown = itertools.count(hold - 1, -1)
        relay = self._relay

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with suppress(ConnectionError):
                    relay(self)

            do_POST = do_PUT = do_DELETE = do_GET

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer((HOST, self._ports[0]), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def close(self) -> None:
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
        self._upstream.close()
        self._ports.release()

    def _relay(self, request: BaseHTTPRequestHandler) -> None:
        body = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
        if code := self.refusing:
            self.refused += 1
            answer = httpx.Response(int(str(code)[:3]), json={"error_code": code, "message": "No"})
        else:
            answer = self._upstream.request(
                request.command, request.path, content=body, headers=headers
            )
        if next(self._countdown) == 0:
            self.holding.set()
            self._closing.wait()
            return
        request.send_response(answer.status_code)
        request.send_header("Content-Length", str(len(answer.content)))
        request.end_headers()
        request.wfile.write(answer.content)
