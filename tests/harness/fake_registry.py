"""The reading half of Confluent's schema registry API, with request counts and outages."""

import json
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from rig.ports import HOST, Ports


class Registry:
    def __init__(self) -> None:
        self.requests: Counter[str] = Counter()
        self._documents: dict[str, dict[str, Any]] = {}
        self._versions: Counter[str] = Counter()
        self._outage: str | None = None
        self._answering = threading.Event()
        self._answering.set()
        self._lock = threading.Lock()
        self._ports = Ports()
        self.url = f"http://{HOST}:{self._ports[0]}"
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                with suppress(ConnectionError):
                    answer(self)

            do_POST = do_GET

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer((HOST, self._ports[0]), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def register(
        self,
        subject: str,
        schema: object,
        references: Sequence[dict[str, object]] = (),
        **more: object,
    ) -> int:
        """Adds the subject's next version, under an id of its own."""
        self._versions[subject] += 1
        schema_id, version = self._versions.total(), self._versions[subject]
        text = schema if more.get("schemaType") == "PROTOBUF" else json.dumps(schema)
        document: dict[str, Any] = {"schema": text, **more}
        if references:
            document["references"] = references
        self._documents[f"/schemas/ids/{schema_id}"] = document
        listing = {"subject": subject, "version": version, "id": schema_id}
        self._documents[f"/subjects/{subject}/versions/{version}"] = document | listing
        return schema_id

    def fetches(self, schema_id: int) -> int:
        return self.requests[f"/schemas/ids/{schema_id}"]

    @contextmanager
    def down(self, outage: str) -> Iterator[None]:
        """`silent` answers only afterwards, `hangs-up` never, and a number is an HTTP status."""
        self._outage = outage
        self._answering.clear()
        try:
            yield
        finally:
            self._outage = None
            self._answering.set()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._ports.release()

    def _serve(self, path: str, query: dict[str, str], posted: bytes) -> Any:
        """The body of the answer, or None for a 404."""
        return None if posted else self._documents.get(path)

    def _answer(self, request: BaseHTTPRequestHandler) -> None:
        url = urlsplit(request.path)
        path = unquote(url.path)
        posted = request.rfile.read(int(request.headers.get("Content-Length", 0)))
        with self._lock:
            self.requests[path] += 1
        outage = self._outage
        if outage == "hangs-up":
            return
        if outage == "silent":
            self._answering.wait()
        document: Any
        if outage and outage.isdigit():
            status, document = int(outage), {"error_code": int(outage), "message": "Unavailable"}
        elif (document := self._serve(path, dict(parse_qsl(url.query)), posted)) is not None:
            status = 200
        else:
            code = 40403 if path.startswith("/schemas/") else 40401
            status, document = 404, {"error_code": code, "message": "Not found"}
        body = json.dumps(document).encode()
        request.send_response(status)
        request.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        request.send_header("Content-Length", str(len(body)))
        request.end_headers()
        request.wfile.write(body)
