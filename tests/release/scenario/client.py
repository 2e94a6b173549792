"""Records to send, and short ways to note the steps that go to one sidecar."""

import json
from collections.abc import Mapping
from typing import Any

from harness.events import avro, avro_schema, connect_json, noise
from harness.records import Headers, Record
from release.folder import Json, to_json
from release.recorder import Recorder

OPERATOR, READER = "the-operators-token", "the-read-only-token"
HEADERS: Headers = (
    ("trace", b"a"),
    ("trace", b"\xff"),
    ("empty", None),
    ("headgate.rule", b"mine"),
)
# On a topic of 4 KiB this is well over two chunks and well under three, so that the offsets after
# it stay the same when a header or a margin changes a little.
LARGE = 8600

AVRO = avro_schema(id="int", note="string")
OWNER = {"properties": {"owner": "shop"}}
PROTOBUF = 'syntax = "proto3"; import "money.proto"; message First {{}} message Row {{ {} }}'


def record(number: int, value: bytes | None, headers: Headers = (), **more: Any) -> Record:
    fields: Json = {"key": b"key-%d" % number, "timestamp": 1_700_000_000_000 + number} | more
    return Record(value=value, headers=headers, **fields)


def row(number: int, size: int = 4, key: int | None = None, **more: Any) -> Record:
    value = connect_json({"id": number, "note": noise(number, size)})
    return record(number, value, key=b"key-%d" % (key or number), **more)


def widened(number: int, size: int = 4, key: int | None = None, **more: Any) -> Record:
    value = connect_json({"id": number, "note": noise(number, size)}, id="int64")
    return record(number, value, key=b"key-%d" % (key or number), **more)


def connect(payload: Mapping[str, object], **columns: Json) -> bytes:
    return json.dumps({"schema": _struct(columns), "payload": payload}).encode()


def _struct(columns: Mapping[str, Json]) -> Json:
    return {"type": "struct", "fields": [{"field": name} | it for name, it in columns.items()]}


def envelope(op: str, at: int, *columns: str) -> bytes:
    table = _struct({name: {"type": "int32", "optional": True} for name in columns})
    after = None if op == "t" else dict.fromkeys(columns, at)
    return connect(
        {"before": None, "after": after, "source": {"ts_ms": at}, "op": op},
        before=table | {"optional": True},
        after=table | {"optional": True},
        source=_struct({"ts_ms": {"type": "int64"}}),
        op={"type": "string"},
    )


def plain(number: int, **after: object) -> Record:
    event = {"before": None, "after": after, "source": {"ts_ms": number}, "op": "c"}
    return record(number, json.dumps(event).encode(), key=b'{"id":%d}' % number)


class Client:
    def __init__(self, note: Recorder, sidecar: str) -> None:
        self.note = note
        self._sidecar = sidecar
        self._headers = {"From": "grace", "Authorization": f"Bearer {OPERATOR}"}

    def step(self, do: str, **arguments: Any) -> Any:
        return self.note(do, sidecar=self._sidecar, **arguments)

    def start(self, **more: Any) -> None:
        variables = {"HEADGATE_ADMIN_TOKEN": OPERATOR, "HEADGATE_ADMIN_READ_TOKEN": READER}
        self.step("start", environment=variables, **more)

    def send(self, topic: str, verdicts: str, *records: Record, **more: Any) -> None:
        """`verdicts` has the last word of each record's verdict, which the release must give."""
        name = topic if "." in topic else f"pinned.{topic}"
        answer = self.step("produce", topic=name, records=list(map(to_json, records)), **more)
        given = sorted(it.split()[-1] for it in answer["verdicts"])
        self.note.expect(given == sorted(verdicts.split()), answer)

    def run(self, line: str, code: int = 0, **more: Any) -> Any:
        answer = self.step("command", words=line.split(), **more)
        self.note.expect(answer["exit"] == code, answer)
        return answer

    def look(self, line: str, code: int = 0, **more: Any) -> Any:
        return self.run(line, code, only_reads=True, **more)

    def admin(self, line: str, status: int = 200, headers: Json | None = None, **more: Any) -> Any:
        return self._http("admin", line, status, headers=self._headers | (headers or {}), **more)

    def registry(self, line: str, status: int = 200, **more: Any) -> Any:
        return self._http("registry", line, status, varies=["message", "messages"], **more)

    def job(self, path: str, **order: Any) -> None:
        varies = ["id", "location"]
        answer = self.step("job", path=path, headers=self._headers, varies=varies, **order)
        self.note.expect(answer["ended"]["json"]["state"] == "done", answer)

    def count_letters(self) -> None:
        self.step("count_letters", headers=self._headers, only_reads=True)

    def register(self, subject: str, schema: object, **more: object) -> int:
        body = {"schema": schema if isinstance(schema, str) else json.dumps(schema), **more}
        return int(self.registry(f"POST /subjects/{{subject={subject}}}/versions", json=body)["id"])

    def avro(self, subject: str, schema: Json, number: int, **values: object) -> Record:
        return record(number, avro(self.register(subject, schema), schema, values))

    def _http(self, port: str, line: str, status: int, **more: Any) -> Any:
        method, path = line.split()
        more.setdefault("only_reads", method == "GET" or status >= 400)
        answer = self.step(port, method=method, path=path, **more)
        self.note.expect(answer["status"] == status, answer)
        return answer.get("json")
