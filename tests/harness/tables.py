"""Tables under random writes. Each has a column `doomed`, for a migration to drop."""

import random
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import psycopg


@dataclass(frozen=True)
class Table:
    name: str
    partitions: int
    has_key: bool
    definition: str
    first_rows: str
    # Statements on the rows `ids`, each with the number of events for every row that it changes.
    writes: Sequence[tuple[str, int]]


_NEW_DOC = "repeat(md5(id || '/' || %(n)s), CASE WHEN id %% 4 = 0 THEN 80 ELSE 1 END)"

# Keys that come back again and again, key changes, and values that PostgreSQL stores out of line.
# That happens from about 2 KB on, and an update that leaves such a `doc` alone does not send it.
ITEMS = Table(
    "items",
    partitions=6,
    has_key=True,
    definition="""
        CREATE TABLE items (id integer PRIMARY KEY, n integer, doc text, doomed text);
        ALTER TABLE items ALTER doc SET STORAGE EXTERNAL;
    """,
    first_rows="SELECT id, 0, repeat(md5(id::text), 80) FROM generate_series(1, 200) id",
    writes=[
        (
            f"INSERT INTO items (id, n, doc) SELECT id, %(n)s, {_NEW_DOC} "
            "FROM unnest(%(ids)s::int[]) id ON CONFLICT DO NOTHING",
            1,
        ),
        ("UPDATE items SET n = %(n)s WHERE id = ANY(%(ids)s)", 1),
        (f"UPDATE items SET doc = {_NEW_DOC} WHERE id = ANY(%(ids)s)", 1),
        ("DELETE FROM items WHERE id = ANY(%(ids)s) AND id %% 3 = %(n)s %% 3", 1),
        # Sets `doc` too, since Debezium could not otherwise send it under the new key.
        (
            f"UPDATE items old SET id = -id, doc = {_NEW_DOC} WHERE id = ANY(%(ids)s) "
            "AND id %% 3 = 0 AND NOT EXISTS (SELECT FROM items WHERE id = -old.id)",
            2,
        ),
    ],
)

_NEW_EMAILS = "unnest(%(ids)s::int[], %(others)s::int[]) new (id, email)"

# There are only as many addresses as ids, so one that a row gives up is soon taken by another.
ACCOUNTS = Table(
    "accounts",
    partitions=1,
    has_key=True,
    definition="""
        CREATE TABLE accounts (id integer PRIMARY KEY, n integer, email text NOT NULL, doomed text);
        CREATE UNIQUE INDEX ON accounts (email);
    """,
    first_rows="SELECT id, 0, id || '@example.com' FROM generate_series(1, 100) id",
    writes=[
        (
            "INSERT INTO accounts (id, n, email) SELECT id, %(n)s, email || '@example.com' "
            f"FROM {_NEW_EMAILS} ON CONFLICT DO NOTHING",
            1,
        ),
        ("UPDATE accounts SET n = %(n)s WHERE id = ANY(%(ids)s)", 1),
        (
            f"UPDATE accounts SET email = new.email || '@example.com' FROM {_NEW_EMAILS} "
            "WHERE accounts.id = new.id "
            "AND NOT EXISTS (SELECT FROM accounts WHERE email = new.email || '@example.com')",
            1,
        ),
        ("DELETE FROM accounts WHERE id = ANY(%(ids)s) AND id %% 3 = %(n)s %% 3", 1),
    ],
)

# No primary key, and many rows that are the same in every column.
VISITS = Table(
    "visits",
    partitions=1,
    has_key=False,
    definition="""
        CREATE TABLE visits (page integer, n integer, doomed text);
        CREATE INDEX ON visits (page);
        ALTER TABLE visits REPLICA IDENTITY FULL;
    """,
    first_rows="SELECT id % 100, 0 FROM generate_series(1, 200) id",
    writes=[
        ("INSERT INTO visits (page, n) SELECT unnest(%(ids)s::int[]), %(n)s %% 3", 1),
        ("UPDATE visits SET n = n + 1 WHERE page = ANY(%(ids)s) AND n %% 2 = %(n)s %% 2", 1),
        ("DELETE FROM visits WHERE page = ANY(%(ids)s) AND n %% 2 = %(n)s %% 2", 1),
    ],
)


class Writer:
    """Seeded inserts, updates and deletes, on some `keys` keys of each table."""

    def __init__(self, tables: Sequence[Table], keys: int) -> None:
        self._tables = tables
        self._rng = random.Random(7)
        self._keys = [key for key in range(-keys // 4, keys) if key]

    def write(self, sql: psycopg.Connection[Any], rows: int) -> int:
        """Changes up to `rows` keys of each table, and returns how many change events follow."""
        events = 0
        for table in self._tables:
            statement, events_per_row = self._rng.choice(table.writes)
            ids, others = (self._rng.sample(self._keys, rows) for _ in range(2))
            values = {"ids": ids, "others": others, "n": self._rng.randrange(1 << 30)}
            events += sql.execute(statement, values).rowcount * events_per_row
        return events

    def write_until(self, sql: psycopg.Connection[Any], stop: threading.Event) -> None:
        """Slows down with the machine, where a backlog would otherwise outgrow its release."""
        took_s = 0.0
        while not stop.wait(0.01 * len(self._tables) + 5 * took_s):
            began = time.monotonic()
            self.write(sql, 3)
            took_s = time.monotonic() - began
