"""A database that Debezium captures through headgate, and `headgate verify` on its topics."""

import json
import random
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from harness.operator import Operator
from harness.registry_port import RegistryPort
from harness.topics import Cluster
from rig.connect import Connect, Database, through
from rig.headgate import Headgate
from rig.postgres import Postgres
from rig.process import wait_for

_ALL_CHANGES = "insert, update, delete, truncate"
_JSON = "org.apache.kafka.connect.json.JsonConverter"


class Captured:
    """`name` is the database's, its connector's and its topics' prefix."""

    def __init__(
        self, kafka: Cluster, gate: Headgate, worker: Connect, server: Database, name: str
    ) -> None:
        self.kafka, self.gate, self.worker, self.server, self.name = (
            kafka,
            gate,
            worker,
            server,
            name,
        )
        self.is_postgres = isinstance(server, Postgres)
        self.operator = Operator(gate)
        with server.connect("postgres" if self.is_postgres else "mysql") as admin:
            admin.execute(f"CREATE DATABASE {name}")
        self.sql = server.connect(name)
        self.source = ["--postgres" if self.is_postgres else "--mysql", server.url(name)]

    def capture(self, settings: Mapping[str, str] | None = None) -> None:
        """Starts the connector, which takes signals from Kafka, and waits until it streams."""
        self.sql.execute("CREATE TABLE streaming (id serial PRIMARY KEY)")
        usual = {
            "heartbeat.interval.ms": "300",
            "signal.enabled.channels": "source,kafka",
            "signal.kafka.topic": self.kafka.create_topic(f"signals.{self.name}"),
            "signal.kafka.bootstrap.servers": self.kafka.bootstrap,
            "signal.kafka.groupId": f"signals.{self.name}",
            "signal.poll.interval.ms": "100",
        }
        if self.is_postgres:
            columns = "id varchar(64) PRIMARY KEY, type varchar(32), data text"
            self.sql.execute(f"CREATE TABLE watermarks ({columns})")
            usual["signal.data.collection"] = "public.watermarks"
        else:
            # In a quiet database it is the server's heartbeat that ends a snapshot's window.
            usual |= {"read.only": "true", "connect.keep.alive.interval.ms": "1000"}
        settings = through(self.gate.bootstrap) | usual | dict(settings or {})
        self.worker.capture(self.server, self.name, settings)
        self.drain()
        self.drain()

    def drain(self) -> None:
        """Waits until headgate has had every change so far."""
        topic = self.topic("streaming")
        self.sql.execute("INSERT INTO streaming VALUES (DEFAULT)")
        [(rows,)] = self.sql.execute("SELECT count(*) FROM streaming").fetchall()

        def has_arrived() -> bool:
            task = self.worker.task(self.name)
            assert task.get("state") != "FAILED", task["trace"]
            forwarded = self.gate.metric("headgate_records_total", topic=topic, verdict="forwarded")
            return bool(forwarded >= rows)

        wait_for("the connector to catch up", has_arrived)

    def topic(self, table: str) -> str:
        return self.server.topic(self.name, table)

    def unlogged(self, *statements: str) -> None:
        """Runs statements of which Debezium never hears."""
        hide, show = "SET sql_log_bin = 0", "SET sql_log_bin = 1"
        if self.is_postgres:
            publish = "ALTER PUBLICATION dbz_publication SET (publish = '{}')"
            hide, show = f"BEGIN; {publish.format('')}", f"{publish.format(_ALL_CHANGES)}; COMMIT"
        for statement in (hide, *statements, show):
            self.sql.execute(statement)

    def arguments(self, table: str, connect: bool = True) -> list[str]:
        connector = ["--connect", self.worker.url] if connect else []
        return ["verify", *self.source, "--topic", self.topic(table), *connector]

    def reports(
        self, table: str, *more: object, code: int = 0, connect: bool = True, settle: str = ""
    ) -> list[Any]:
        """With no `settle`, it first waits for the connector, and `verify` then does not."""
        if not settle:
            self.drain()
        words = [*self.arguments(table, connect), "--settle", settle or "0s", "--json", *more]
        return [json.loads(line) for line in self.operator.run(*words, code=code).splitlines()]

    def verify(self, table: str, *more: object, **options: Any) -> Any:
        [report] = self.reports(table, *more, **options)
        return report

    def writing(self, statements: Sequence[str], keys: int) -> AbstractContextManager[None]:
        """Runs random statements, with `{key}` below `keys` and any `{number}`, until it ends."""
        chance = random.Random(12)

        def write(sql: Any) -> None:
            values = {"key": chance.randrange(keys), "number": chance.randrange(10**6)}
            sql.execute(chance.choice(statements).format(**values))

        return self.repeating(write)

    @contextmanager
    def repeating(self, step: Callable[[Any], None]) -> Iterator[None]:
        """Calls `step` again and again with a connection of its own, until it ends.

        It slows down as it goes. `verify` reads all that was written, so at a steady pace each
        run on a busy machine would take longer than the last by a constant factor.
        """
        stop = threading.Event()

        def write() -> None:
            with self.server.connect(self.name) as sql:
                pause_s = 0.005
                while not stop.wait(pause_s):
                    step(sql)
                    pause_s += 0.000005

        with ThreadPoolExecutor(1) as pool:
            writes = pool.submit(write)
            try:
                yield
            finally:
                stop.set()
            writes.result()

    def close(self) -> None:
        self.worker.delete_connectors()
        self.sql.close()
        self.server.drop(self.name)


def differences(report: Any) -> list[tuple[Any, ...]]:
    """Each one's kind, the values of its key, and its columns."""
    return [
        (it["kind"], *(it["key"] or {}).values(), *it["columns"]) for it in report["differences"]
    ]


def causes(report: Any) -> list[str | None]:
    return [it["cause"] and it["cause"]["kind"] for it in report["differences"]]


def not_compared(report: Any) -> dict[str | None, str]:
    """Each reason, by its column or else its table."""
    return {it["column"] or it["table"]: it["reason"] for it in report["not_compared"]}


def transforms(by_table: Mapping[str, Sequence[Mapping[str, str]]]) -> dict[str, str]:
    """A connector's settings that apply transforms only to the tables that a pattern matches."""
    settings = {}
    names: list[str] = []
    for number, (table, steps) in enumerate(by_table.items()):
        matches = "org.apache.kafka.connect.transforms.predicates.TopicNameMatches"
        settings[f"predicates.p{number}.type"] = matches
        settings[f"predicates.p{number}.pattern"] = rf".*\.{table}"
        for step in steps:
            names.append(f"t{len(names)}")
            own = {**step, "predicate": f"p{number}"}
            settings |= {f"transforms.{names[-1]}.{key}": value for key, value in own.items()}
    predicates = ",".join(f"p{number}" for number in range(len(by_table)))
    return settings | {"transforms": ",".join(names), "predicates": predicates}


def converters(gate: Headgate, form: str) -> dict[str, str]:
    """A connector's settings for `connect_json`, `plain` or `avro`."""
    options = {
        "connect_json": {"": _JSON},
        "plain": {"": _JSON, ".schemas.enable": "false"},
        "avro": {
            "": "io.confluent.connect.avro.AvroConverter",
            ".schema.registry.url": RegistryPort(gate).url,
        },
    }[form]
    return {
        f"{side}.converter{option}": value
        for side in ("key", "value")
        for option, value in options.items()
    }
