"""Writes to the sample tables, keeping a ledger of the change events that must follow."""

import itertools
import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from harness.records import Record
from rig.connect import Database
from rig.mysql import Connection as MysqlConnection

_LABELS = {"customers": "name", "orders": "item"}


class Change(NamedTuple):
    op: str
    row_id: int
    label: str | None


def payload(record: Record) -> Any:
    assert record.value is not None
    return json.loads(record.value)["payload"]


def changes(table: str, records: Iterable[Record]) -> list[Change]:
    """The changes that Debezium's records describe. Tombstones describe none."""
    events = [payload(record) for record in records if record.value is not None]
    return [
        Change("d", event["before"]["id"], None)
        if event["op"] == "d"
        else Change(event["op"], event["after"]["id"], event["after"][_LABELS[table]])
        for event in events
    ]


class Shop:
    """A database of its own, whose name is also its replication slot's and its topics' prefix."""

    def __init__(self, server: Database, name: str) -> None:
        server.create_shop(name)
        self.server = server
        self.name = name
        self.sql = server.connect(name)
        self.ledger = {
            table: [
                Change("r", *row)
                for row in self.sql.execute(f"SELECT id, {label} FROM {table} ORDER BY id")
            ]
            for table, label in _LABELS.items()
        }
        self._serial = itertools.count(1)

    def topic(self, table: str) -> str:
        return self.server.topic(self.name, table)

    def insert(self, table: str, **columns: object) -> Change:
        label = f"insert {next(self._serial)}"
        row = {_LABELS[table]: label, **columns}
        slots = ", ".join(["%s"] * len(row))
        statement = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({slots})"
        if isinstance(self.sql, MysqlConnection):
            row_id = self.sql.execute(statement, list(row.values())).lastrowid
        else:
            row_id = self._one(f"{statement} RETURNING id", *row.values())
        self.ledger[table].append(Change("c", row_id, label))
        return self.ledger[table][-1]

    def trade(self) -> None:
        """One transaction of inserts, an update and a delete in each table."""
        with self.sql.transaction():
            for table, column in _LABELS.items():
                kept, gone = self.insert(table).row_id, self.insert(table).row_id
                label = f"update {next(self._serial)}"
                self.sql.execute(f"UPDATE {table} SET {column} = %s WHERE id = %s", (label, kept))
                self.sql.execute(f"DELETE FROM {table} WHERE id = %s", (gone,))
                self.ledger[table] += [Change("u", kept, label), Change("d", gone, None)]

    def wal_position(self) -> int:
        return int(self._one("SELECT pg_current_wal_lsn() - '0/0'"))

    def confirmed_position(self, slot: str | None = None) -> int:
        query = "SELECT confirmed_flush_lsn - '0/0' FROM pg_replication_slots WHERE slot_name = %s"
        return int(self._one(query, slot or self.name))

    def close(self) -> None:
        self.sql.close()

    def _one(self, statement: str, *parameters: object) -> Any:
        [(value,)] = self.sql.execute(statement, parameters).fetchall()
        return value
