"""A busy database whose tables lose a column, while Debezium captures them through headgate."""

import os
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg

from harness.shop import Shop
from harness.tables import Table, Writer
from harness.topics import Cluster
from rig.connect import Connect, through
from rig.headgate import Headgate
from rig.postgres import Postgres
from rig.process import PATIENCE_S, wait_for

HELD_EVENTS = int(os.environ.get("HELD_EVENTS", 3000))
# A debug build on two busy cores can take a quarter of an hour over 100,000 events.
BACKLOG_PATIENCE_S = PATIENCE_S + HELD_EVENTS / 150


class Migration:
    def __init__(
        self,
        kafka: Cluster,
        postgres: Postgres,
        connect: Connect,
        shop: Shop,
        tables: Sequence[Table],
    ) -> None:
        self.shop = shop
        self._kafka = kafka
        self._postgres = postgres
        self._connect = connect
        self._tables = tables
        self._connectors: list[str] = []
        self._writer = Writer(tables, keys=max(HELD_EVENTS // 20, 200))

    def topic(self, table: Table) -> str:
        return self.shop.topic(table.name)

    def control_topic(self, table: Table) -> str:
        return f"control.{self.topic(table)}"

    def capture(self, gate: Headgate) -> None:
        self._capture(self.shop.name, "", through(gate.bootstrap))

    def capture_control(self) -> None:
        """Starts a second connector, which writes the same events straight to other topics."""
        settings = {
            "transforms": "control",
            "transforms.control.type": "org.apache.kafka.connect.transforms.RegexRouter",
            "transforms.control.regex": ".+",
            "transforms.control.replacement": "control.$0",
            # Debezium names its metrics after the topic prefix, and waits while a name is taken.
            "custom.metric.tags": "role=control",
        }
        self._capture(f"{self.shop.name}_control", "control.", settings)

    def _capture(self, connector: str, prefix: str, settings: dict[str, str]) -> None:
        for table in self._tables:
            self._kafka.create_topic(prefix + self.topic(table), table.partitions)
        self._connect.capture(self._postgres, self.shop.name, settings, connector)
        wait_for("the snapshot", lambda: self._kafka.stored(prefix + self.shop.topic("orders")))
        self._connectors.append(connector)

    def create_tables(self) -> None:
        for table in self._tables:
            self.shop.sql.execute(f"{table.definition} INSERT INTO {table.name} {table.first_rows}")

    def write(self, events: int) -> int:
        """Causes at least that many change events, and returns their number."""
        assert isinstance(self.shop.sql, psycopg.Connection), "the writes are in PostgreSQL's SQL"
        written = 0
        while written < events:
            written += self._writer.write(self.shop.sql, 100)
        return written

    def drop_columns(self) -> int:
        """Writes a backlog after the migration, and returns the number of its change events."""
        for table in self._tables:
            self.shop.sql.execute(f"ALTER TABLE {table.name} DROP COLUMN doomed")
        return self.write(HELD_EVENTS)

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Random writes go on meanwhile."""
        stop = threading.Event()
        with self._postgres.connect(self.shop.name) as sql, ThreadPoolExecutor(1) as pool:
            writes = pool.submit(self._writer.write_until, sql, stop)
            try:
                yield
            finally:
                stop.set()
            writes.result()

    def wait_for_connectors(self) -> None:
        """Returns once Kafka has acknowledged every change so far. No task may have failed."""
        self.shop.trade()
        written = self.shop.wal_position()

        def have_caught_up() -> bool:
            for task in map(self._connect.task, self._connectors):
                assert task["state"] == "RUNNING", task
            # A slot moves on only with new events.
            self.shop.trade()
            return min(map(self.shop.confirmed_position, self._connectors)) >= written

        wait_for("the connectors to catch up", have_caught_up, BACKLOG_PATIENCE_S)
