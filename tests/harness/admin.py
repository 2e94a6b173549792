"""A sidecar's admin API. Every answer is also checked against the sidecar's OpenAPI document."""

import re
from typing import Any

import httpx
import tomli_w
from jsonschema import Draft202012Validator

from rig.headgate import Headgate
from rig.process import PATIENCE_S, wait_for

# A refusal that comes before the request's body closes the connection, so none is used twice.
_http = httpx.Client(
    timeout=PATIENCE_S, trust_env=False, limits=httpx.Limits(max_keepalive_connections=0)
)


class Admin:
    def __init__(self, gate: Headgate, token: str | None = None) -> None:
        self._url = gate.admin_url
        self._headers = {"From": "ada"} | ({"Authorization": f"Bearer {token}"} if token else {})
        self.document = _http.get(f"{self._url}/v1/openapi.json").raise_for_status().json()

    def call(self, method: str, path: str, status: int = 200, **request: Any) -> Any:
        headers = self._headers | request.pop("headers", {})
        answer = _http.request(method, f"{self._url}/v1/{path}", headers=headers, **request)
        assert answer.status_code == status, answer.text
        if not answer.content:
            return None
        body, media_type = answer.json(), answer.headers["Content-Type"]
        if status >= 400:
            assert (media_type, body["status"]) == ("application/problem+json", status)
            schema = {"$ref": "#/components/schemas/Problem"}
        else:
            described = self._operation(method, f"/v1/{path}")["responses"][str(status)]
            assert described["description"]
            schema = described["content"][media_type]["schema"]
            assert answer.headers.get("ETag") == body.get("etag")
        Draft202012Validator(schema | {"components": self.document["components"]}).validate(body)
        return body

    def _operation(self, method: str, path: str) -> Any:
        paths = self.document["paths"]
        found = (it for it in paths if re.fullmatch(re.sub("{.*?}", "[^/]+", it), path))
        return paths[path if path in paths else next(found)][method.lower()]

    def get(self, path: str, status: int = 200, **query: object) -> Any:
        return self.call("GET", path, status, params=query)

    def post(self, path: str, status: int = 200, **body: object) -> Any:
        return self.call("POST", path, status, json=body)

    def put_policy(self, name: str, status: int, etag: str | None = None, **policy: object) -> Any:
        headers = {"If-Match": etag} if etag else {}
        text = tomli_w.dumps(policy)
        return self.call("PUT", f"policies/{name}", status, content=text, headers=headers)

    def finish(self, job: Any) -> Any:
        def ended() -> Any:
            now = self.get(f"jobs/{job['id']}")
            return now["state"] != "running" and now

        return wait_for("the job to end", ended)

    def wait_for_flow(self, topic: str, flow: str, waiting: int) -> Any:
        def reached() -> Any:
            now = self.get(f"topics/{topic}")
            return (now["flow"], now["waiting_dead_letters"]) == (flow, waiting) and now

        return wait_for(f"{topic} to be {flow} with {waiting} dead letters", reached)
