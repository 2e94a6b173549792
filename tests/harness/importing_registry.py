"""A registry with Confluent's rules for taking schemas under chosen ids."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from rig.ports import HOST, Ports

Answer = tuple[int, object]


def _refusal(code: int, message: str) -> Answer:
    return code // 100, {"error_code": code, "message": message}


class ImportingRegistry:
    """`writes_left` makes it fail from a certain write on."""

    def __init__(self) -> None:
        self.schemas: dict[int, dict[str, Any]] = {}
        self.subjects: dict[str, dict[int, int]] = {}
        self.deleted: set[tuple[str, int]] = set()
        self.settings: dict[str, dict[str, Any]] = {"mode": {}, "config": {}}
        self.writes_left = 1 << 30
        self._ports = Ports()
        self.url = f"http://{HOST}:{self._ports[0]}"
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                url = urlsplit(self.path)
                path = [unquote(it) for it in url.path.split("/")[1:]]
                sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                query = dict(parse_qsl(url.query))
                status, body = answer(self.command, path, query, json.loads(sent or "{}"))
                text = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(text)))
                self.end_headers()
                self.wfile.write(text)

            do_POST = do_PUT = do_DELETE = do_GET

            def log_message(self, *_: Any) -> None:
                pass

        self._server = ThreadingHTTPServer((HOST, self._ports[0]), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        self._ports.release()

    def _answer(self, method: str, path: list[str], query: dict[str, str], body: Any) -> Answer:
        if method in ("PUT", "DELETE") or (method, path[-1]) == ("POST", "versions"):
            self.writes_left -= 1
            if self.writes_left < 0:
                return _refusal(50001, "Error in the backend data store")
        match method, path:
            case "GET", ["schemas", "ids", number] if int(number) in self.schemas:
                return 200, self.schemas[int(number)]
            case _, ["mode" | "config" as kind, subject]:
                return self._setting(method, kind, subject, body, "force" in query)
            case "POST", ["subjects", subject, "versions"]:
                return self._register(subject, body)
            case _, ["subjects", subject, *rest] if subject in self.subjects:
                return self._subject(method, subject, rest, "deleted" in query, body)
        return _refusal(40403 if path[0] == "schemas" else 40401, "Not found")

    def _setting(self, method: str, kind: str, subject: str, body: Any, force: bool) -> Answer:
        settings = self.settings[kind]
        if method == "PUT":
            if body == {"mode": "IMPORT"} and subject in self.subjects and not force:
                return _refusal(42205, "Cannot import since found existing subjects")
            settings[subject] = body
        if subject not in settings:
            return _refusal(40409, "The subject has no such setting")
        return 200, settings.pop(subject) if method == "DELETE" else settings[subject]

    def _register(self, subject: str, body: Any) -> Answer:
        if self.settings["mode"].get(subject) != {"mode": "IMPORT"}:
            return _refusal(42205, f"Subject {subject} is not in import mode")
        schema_id, version = body.pop("id"), body.pop("version")
        for link in body.get("references", []):
            if link["version"] not in self.subjects.get(link["subject"], {}):
                return _refusal(42201, "No schema reference found")
        if self.schemas.setdefault(schema_id, body) != body:
            return _refusal(42205, f"Overwrite new schema with id {schema_id} is not permitted.")
        self.subjects.setdefault(subject, {})[version] = schema_id
        return 200, {"id": schema_id}

    def _subject(self, method: str, subject: str, rest: list[str], all_: bool, body: Any) -> Answer:
        versions = self.subjects[subject].items()
        shown = {k: v for k, v in versions if all_ or (subject, k) not in self.deleted}
        match method, rest:
            case "GET", ["versions"]:
                return 200, sorted(shown)
            case "DELETE", ["versions", number] if int(number) in shown:
                self.deleted.add((subject, int(number)))
                return 200, int(number)
            case "GET", ["versions", number] if int(number) in shown:
                found = [int(number)]
            case _:
                found = [k for k, v in shown.items() if self.schemas[v] == body]
        if not found:
            return _refusal(40402, "Not found")
        listing = {"subject": subject, "version": found[0], "id": shown[found[0]]}
        return 200, self.schemas[shown[found[0]]] | listing
