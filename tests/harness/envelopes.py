"""Made-up events of MySQL tables, in Debezium's envelope and Connect JSON."""

import json
from collections.abc import Mapping
from typing import Any

from harness.records import RECENTLY_MS, Record

_SOURCE = {
    "table": "string",
    "server_id": "int64",
    "file": "string",
    "pos": "int64",
    "ts_ms": "int64",
}


def _compact(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":")).encode()


def _struct(columns: Mapping[str, str], **more: object) -> dict[str, Any]:
    fields = [{"field": name, "type": kind, "optional": True} for name, kind in columns.items()]
    return {"type": "struct", "optional": True, "fields": fields, **more}


class Database:
    """Each event comes after the one before, by its position and by both clocks."""

    def __init__(self) -> None:
        self.now_ms = RECENTLY_MS
        self._server, self._position = 1, 1000

    def fail_over(self) -> None:
        """Goes on with a replica, whose positions are lower."""
        self._server, self._position = self._server + 1, 0

    def row(self, row: int | None, table: str = "items", partition: int = 0) -> Record:
        """An update. With no `row`, of a table that has no key."""
        return self._event("u", row, table, partition, has_note=True)

    def held(self, row: int | None, table: str = "items", partition: int = 0) -> Record:
        """The same after a column was dropped, so that it waits for an approval."""
        return self._event("u", row, table, partition, has_note=False)

    def truncate(self, is_held: bool = False) -> Record:
        return self._event("t", None, "items", 0, has_note=not is_held)

    def _event(
        self, op: str, row: int | None, table: str, partition: int, has_note: bool
    ) -> Record:
        self.now_ms += 10
        self._position += 1
        columns = {"id": "int32"} | ({"note": "string"} if has_note else {})
        fields = [_struct(columns, field="before"), _struct(columns, field="after")]
        fields += [_struct(_SOURCE, field="source"), {"field": "op", "type": "string"}]
        place = table, self._server, "binlog.000001", self._position, self.now_ms
        after = None if op == "t" else {"id": row}
        payload = {"before": None, "after": after, "source": dict(zip(_SOURCE, place, strict=True))}
        value = {"schema": {"type": "struct", "fields": fields}, "payload": payload | {"op": op}}
        key = {"schema": _struct({"id": "int32"}, name=f"{table}.Key"), "payload": {"id": row}}
        key_bytes = None if row is None else _compact(key)
        return Record(key_bytes, _compact(value), (), self.now_ms, partition)
