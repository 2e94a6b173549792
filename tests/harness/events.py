"""Made-up events in Connect JSON and Avro. An event's number fixes all of its bytes."""

import io
import json
import random
import struct
from base64 import b64encode
from collections.abc import Mapping
from typing import Any

import fastavro

from harness.records import RECENTLY_MS, Record

KIB = 1 << 10
MIB = 1 << 20

_CONNECT_TYPES = {"id": "int32", "note": "string", "extra": "string"}


def record(number: int, value: bytes | None, partition: int = 0) -> Record:
    # A repeated name and a null value are legal in headers, and easy to lose in a rewrite.
    headers = (("trace", b"a"), ("trace", b"%d" % number), ("empty", None))
    return Record(b"key-%d" % number, value, headers, RECENTLY_MS + number, partition)


def connect_json(row: Mapping[str, object], **types: str) -> bytes:
    """An event whose schema has exactly the row's columns, all optional but `id`."""
    fields = [
        {"field": name, "type": (_CONNECT_TYPES | types)[name], "optional": name != "id"}
        for name in row
    ]
    schema = {"type": "struct", "name": "Row", "optional": False, "fields": fields}
    return json.dumps({"schema": schema, "payload": row}).encode()


def noise(seed: int, size: int) -> str:
    """Text that no codec shrinks by more than a quarter."""
    return b64encode(random.Random(seed).randbytes(size * 3 // 4)).decode()


def good(number: int, size: int = 20, partition: int = 0) -> Record:
    return record(number, connect_json({"id": number, "note": noise(number, size)}), partition)


def compressible(number: int, size: int) -> Record:
    return record(number, connect_json({"id": number, "note": "la" * (size // 2)}))


def bad(number: int, size: int = 20, partition: int = 0) -> Record:
    """A `payload-mismatch`, whatever the topic has seen before."""
    row = {"id": f"text {number}", "note": noise(number, size)}
    return record(number, connect_json(row), partition)


def with_added_column(number: int) -> Record:
    return record(number, connect_json({"id": number, "note": "n", "extra": "e"}))


def with_dropped_column(number: int) -> Record:
    return record(number, connect_json({"id": number}))


def with_widened_id(number: int) -> Record:
    return record(number, connect_json({"id": number, "note": "n"}, id="int64"))


def avro_schema(name: str = "Row", **fields: object) -> dict[str, Any]:
    columns = [{"name": column, "type": kind} for column, kind in fields.items()]
    return {"type": "record", "name": name, "fields": columns}


def framed(schema_id: int, payload: bytes) -> bytes:
    return struct.pack(">bi", 0, schema_id) + payload


def avro(schema_id: int, schema: dict[str, Any], row: Mapping[str, object]) -> bytes:
    payload = io.BytesIO()
    fastavro.schemaless_writer(payload, schema, row)
    return framed(schema_id, payload.getvalue())
