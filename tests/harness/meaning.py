"""What a Debezium event means to a consumer, whatever the types that it is written in.

The readers here follow Connect's and Debezium's documented encodings, and share no code with
headgate.
"""

import io
import json
from base64 import b64decode
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

import fastavro

from harness.records import Record
from harness.registry_port import RegistryPort

ADAPTED = "headgate.adapted"

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {
    "Date": timedelta(days=1),
    "Timestamp": timedelta(milliseconds=1),
    "MicroTimestamp": timedelta(microseconds=1),
}


@dataclass(frozen=True)
class Column:
    """All that a consumer's code depends on."""

    type: str
    name: str | None
    scale: str | None
    is_optional: bool

    def meaning(self, value: Any) -> Any:
        name = (self.name or "").rpartition(".")[2]
        if value is None:
            return None
        if name == "Decimal" and isinstance(value, str):
            unscaled = int.from_bytes(b64decode(value), signed=True)
            return Decimal(unscaled).scaleb(-int(self.scale or 0))
        if name == "ZonedTimestamp":
            return datetime.fromisoformat(value)
        if name in _UNITS and not isinstance(value, date):
            return _EPOCH + value * _UNITS[name]
        return value


@dataclass(frozen=True)
class Event:
    # Empty in plain JSON.
    columns: dict[str, Column]
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    # Its envelope, less the rows.
    rest: dict[str, Any]


def is_adapted(record: Record) -> bool:
    return any(name == ADAPTED for name, _ in record.headers)


def without_value(record: Record) -> Record:
    """What adapting must leave as it is."""
    headers = tuple(it for it in record.headers if it[0] != ADAPTED)
    return replace(record, value=None, headers=headers)


def read(value: bytes, registry: RegistryPort) -> Event:
    """An event in Avro, Connect JSON or plain JSON, in its envelope or flattened."""
    if value[0] == 0:
        schema, columns = _avro_schema(registry, int.from_bytes(value[1:5]))
        payload: Any = fastavro.schemaless_reader(io.BytesIO(value[5:]), schema, None)
    elif "schema" in (payload := json.loads(value)):
        columns, payload = _connect_columns(payload["schema"]), payload["payload"]
    else:
        columns = {}

    def meanings(row: dict[str, Any] | None) -> dict[str, Any] | None:
        return row and {k: columns[k].meaning(it) if columns else it for k, it in row.items()}

    if "after" not in payload:
        return Event(columns, None, meanings(payload), {})
    return Event(columns, meanings(payload.pop("before")), meanings(payload.pop("after")), payload)


def _connect_columns(schema: dict[str, Any]) -> dict[str, Column]:
    row = next((it for it in schema["fields"] if it["field"] == "after"), schema)
    return {
        it["field"]: Column(
            it["type"], it.get("name"), it.get("parameters", {}).get("scale"), it["optional"]
        )
        for it in row["fields"]
    }


@cache
def _avro_schema(registry: RegistryPort, id_: int) -> tuple[Any, dict[str, Column]]:
    schema = json.loads(registry.get("schemas", "ids", id_)["schema"])
    # The row's type is defined where it is first used.
    before = next((it for it in schema["fields"] if it["name"] == "before"), None)
    row = before["type"][1] if before else schema
    columns = {}
    for field in row["fields"]:
        branches = field["type"] if isinstance(field["type"], list) else [field["type"]]
        [present] = [it for it in branches if it != "null"]
        kind: Any = {"type": present} if isinstance(present, str) else present
        named = kind.get("connect.name"), kind.get("connect.parameters", {}).get("scale")
        columns[field["name"]] = Column(kind["type"], *named, "null" in branches)
    return fastavro.parse_schema(schema), columns
