"""A schema registry's HTTP port, as a serializer or an operator calls it."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import httpx

from harness.topics import Cluster, unique
from rig.headgate import Headgate
from rig.process import PATIENCE_S

_http = httpx.Client(timeout=PATIENCE_S, trust_env=False)


class RegistryPort:
    """Plain HTTP to a sidecar's registry port, or to a registry's URL."""

    def __init__(self, server: Headgate | str) -> None:
        self.url = (
            server if isinstance(server, str) else f"http://{server.flags['registry_listen']}"
        )

    def call(self, method: str, *path: object, **request: Any) -> httpx.Response:
        segments = "/".join(quote(str(segment), safe="") for segment in path)
        return _http.request(method, f"{self.url}/{segments}", **request)

    def get(self, *path: object) -> Any:
        return self.call("GET", *path).raise_for_status().json()

    def offer(self, subject: str, schema: object, **more: object) -> httpx.Response:
        body = {"schema": json.dumps(schema), **more}
        return self.call("POST", "subjects", subject, "versions", json=body)

    def register(self, subject: str, schema: object, **more: object) -> int:
        answer = self.offer(subject, schema, **more)
        assert answer.status_code == httpx.codes.OK, answer.text
        return int(answer.json()["id"])

    def versions(self, subject: str) -> list[int]:
        return list(self.get("subjects", subject, "versions"))

    def level(self, subject: str) -> str | None:
        """The subject's own compatibility level, if it has one."""
        answer = self.call("GET", "config", subject)
        if answer.status_code == httpx.codes.NOT_FOUND:
            return None
        return str(answer.raise_for_status().json()["compatibilityLevel"])

    def set_level(self, subject: str, level: str) -> None:
        self.call("PUT", "config", subject, json={"compatibility": level}).raise_for_status()


@contextmanager
def outside_registry(kafka: Cluster, home: Path) -> Iterator[RegistryPort]:
    """The registry at `OUTSIDE_REGISTRY`, or else a second headgate whose policy only observes."""
    if url := os.environ.get("OUTSIDE_REGISTRY"):
        yield RegistryPort(url)
        return
    own = {"state_topic": unique("outside"), "dead_letter_topic": unique("outside")}
    with closing(Headgate(home, kafka.bootstrap, **own)) as gate:
        gate.write_policy("all", {"topics": ["*"], "mode": "observe"})
        gate.start()
        port = RegistryPort(gate)
        # A level that nobody has set would give way to the policy.
        port.call("PUT", "config", json={"compatibility": "BACKWARD"}).raise_for_status()
        yield port
