"""A table under random writes, and what consumers of its topic make of the events."""

import json
import random
import threading
from collections.abc import Iterable
from typing import Any

import psycopg

from harness.records import Record

Table = dict[int, tuple[int, str]]

UNCHANGED = "__debezium_unavailable_value"
# Stored out of line from about 2 KB on, so an update that leaves `doc` alone does not send it.
TABLE = """
    CREATE TABLE items (id integer PRIMARY KEY, n integer, doc text, doomed text);
    ALTER TABLE items ALTER doc SET STORAGE EXTERNAL;
    INSERT INTO items SELECT id, 0, repeat(md5(id::text), 80) FROM generate_series(1, 200) id;
"""
NEW_DOC = "repeat(md5(id || '/' || %(n)s), CASE WHEN id %% 4 = 0 THEN 80 ELSE 1 END)"


class Writer:
    """Random inserts, updates, deletes and key changes, on keys that come back again and again."""

    def __init__(self, sql: psycopg.Connection[Any], keys: int = 5000) -> None:
        self._sql = sql
        self._rng = random.Random(7)
        self._keys = keys

    def write(self, rows: int) -> int:
        """Runs one statement on up to `rows` rows, and returns how many change events follow."""
        statement, events_per_row = self._rng.choice(
            [
                (
                    f"INSERT INTO items (id, n, doc) SELECT id, %(n)s, {NEW_DOC} "
                    "FROM unnest(%(ids)s::int[]) id ON CONFLICT DO NOTHING",
                    1,
                ),
                ("UPDATE items SET n = %(n)s WHERE id = ANY(%(ids)s)", 1),
                (f"UPDATE items SET doc = {NEW_DOC} WHERE id = ANY(%(ids)s)", 1),
                ("DELETE FROM items WHERE id = ANY(%(ids)s) AND id %% 3 = %(n)s %% 3", 1),
                # Sets `doc` too, since Debezium could not otherwise send it under the new key.
                (
                    f"UPDATE items old SET id = -id, doc = {NEW_DOC} WHERE id = ANY(%(ids)s) "
                    "AND id %% 3 = 0 AND NOT EXISTS (SELECT FROM items WHERE id = -old.id)",
                    2,
                ),
            ]
        )
        ids = self._rng.sample(range(-self._keys // 4, self._keys), rows)
        values = {"ids": [it for it in ids if it], "n": self._rng.randrange(1 << 30)}
        return self._sql.execute(statement, values).rowcount * events_per_row

    def write_until(self, stop: threading.Event) -> None:
        while not stop.wait(0.01):
            self.write(3)


def folds(records: Iterable[Record]) -> tuple[Table, Table]:
    """The table for a consumer that deletes on tombstones, and for one that does on `op: d`."""
    by_tombstone: Table = {}
    by_op: Table = {}
    for record in records:
        key = json.loads(record.key or b"")["payload"]["id"]
        if record.value is None:
            by_tombstone.pop(key, None)
            continue
        event = json.loads(record.value)["payload"]
        if event["op"] == "d":
            by_op.pop(key, None)
            continue
        for table in (by_tombstone, by_op):
            n, doc = event["after"]["n"], event["after"]["doc"]
            table[key] = (n, table.get(key, (n, doc))[1] if doc == UNCHANGED else doc)
    return by_tombstone, by_op
