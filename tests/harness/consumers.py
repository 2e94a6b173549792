"""What consumers make of a table's change events."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

import psycopg

from harness.records import Record
from harness.shop import payload
from harness.tables import Table

Items = dict[int, tuple[int, str]]

UNCHANGED = "__debezium_unavailable_value"


def folds(records: Iterable[Record]) -> tuple[Items, Items]:
    """`items` for a consumer that deletes on tombstones, and for one that does on `op: d`."""
    by_tombstone: Items = {}
    by_op: Items = {}
    for record in records:
        if record.value is None:
            by_tombstone.pop(_id(record), None)
            continue
        key, event = _id(record), payload(record)
        if event["op"] == "d":
            by_op.pop(key, None)
            continue
        for table in (by_tombstone, by_op):
            n, doc = event["after"]["n"], event["after"]["doc"]
            table[key] = (n, table.get(key, (n, doc))[1] if doc == UNCHANGED else doc)
    return by_tombstone, by_op


def _id(record: Record) -> int:
    return int(json.loads(record.key or b"")["payload"]["id"])


def rows(sql: psycopg.Connection[Any], table: Table) -> Counter[tuple[object, ...]]:
    return Counter(sql.execute(f"SELECT * FROM {table.name}"))


class Sink:
    """Applies each event to its own copy of a table, which is ready for `doomed` to be dropped.

    It skips no event and retries none, so one that breaks a constraint fails it.
    """

    def __init__(self, sql: psycopg.Connection[Any], table: Table) -> None:
        self._sql = sql
        self._table = table
        sql.execute(f"{table.definition} ALTER TABLE {table.name} DROP COLUMN doomed")

    def apply(self, records: Iterable[Record]) -> None:
        apply = self._apply_by_key if self._table.has_key else self._apply_by_row
        for record in records:
            try:
                apply(record)
            except (psycopg.Error, LookupError) as error:
                place = f"{record.partition}@{record.offset}"
                raise AssertionError(f"the sink of {self._table.name} stops at {place}") from error

    def _apply_by_key(self, record: Record) -> None:
        """Upserts, and deletes on a delete and on its tombstone, as a JDBC sink does."""
        after = record.value and payload(record)["after"]
        if not after:
            self._sql.execute(f"DELETE FROM {self._table.name} WHERE id = %s", [_id(record)])
            return
        row = _known(after)
        updates = ", ".join(f"{column} = excluded.{column}" for column in row)
        self._insert(row, f"ON CONFLICT (id) DO UPDATE SET {updates}")

    def _apply_by_row(self, record: Record) -> None:
        """Takes away one row that equals `before`, and adds `after`."""
        if record.value is None:
            return
        event, name = payload(record), self._table.name
        if event["before"]:
            row = _known(event["before"])
            equal = " AND ".join(f"{column} = %({column})s" for column in row)
            one = f"SELECT ctid FROM {name} WHERE {equal} LIMIT 1"
            if not self._sql.execute(f"DELETE FROM {name} WHERE ctid = ({one})", row).rowcount:
                raise LookupError(f"there is no row {row}")
        if event["after"]:
            self._insert(_known(event["after"]))

    def _insert(self, row: dict[str, object], on_conflict: str = "") -> None:
        columns, slots = ", ".join(row), ", ".join(f"%({column})s" for column in row)
        statement = f"INSERT INTO {self._table.name} ({columns}) VALUES ({slots}) {on_conflict}"
        self._sql.execute(statement, row)


def _known(row: dict[str, object]) -> dict[str, object]:
    return {name: value for name, value in row.items() if name != "doomed" and value != UNCHANGED}
