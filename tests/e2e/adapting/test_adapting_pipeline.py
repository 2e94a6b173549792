"""A consumer that was built for a table's first schema runs unchanged through its migrations."""

import json
import random
import threading
from contextlib import closing

import pytest
from confluent_kafka import Consumer
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import meaning
from harness.consumers import UNCHANGED
from harness.events import noise
from harness.registry_port import RegistryPort
from harness.topics import unique
from harness.verifying import Captured, converters
from rig.process import wait_for

ROWS = 40
TABLE = """
    CREATE TABLE accounts (
        id int PRIMARY KEY, n int, big bigint, amount decimal(10,2), note varchar(20),
        label varchar(20) NOT NULL, doc text, seen {time}, doomed varchar(20),
        region varchar(20) NOT NULL, old_name varchar(20)
    )
"""
POLICY = {"mode": "adapt", "renamed": {"old_name": "new_name"}, "fill": {"region": "unknown"}}
# Each is for PostgreSQL, and then for MySQL if that differs.
MIGRATIONS = [
    ("ALTER n TYPE bigint", "MODIFY n bigint"),
    ("ALTER big TYPE int", "MODIFY big int"),
    ("ALTER amount TYPE decimal(12,4)", "MODIFY amount decimal(12,4)"),
    ("ALTER note SET NOT NULL", "MODIFY note varchar(20) NOT NULL"),
    ("ALTER label DROP NOT NULL", "MODIFY label varchar(20)"),
    ("ALTER doc TYPE jsonb USING doc::jsonb", "MODIFY doc json"),
    ("ALTER seen TYPE timestamptz USING seen AT TIME ZONE 'UTC'", "MODIFY seen datetime(6)"),
    (
        "ADD qty int NOT NULL DEFAULT 0; ALTER TABLE accounts ALTER qty DROP DEFAULT",
        "ADD qty int NOT NULL",
    ),
    ("DROP doomed",),
    ("DROP region",),
    ("RENAME COLUMN old_name TO new_name",),
]
MIGRATED = {"n", "big", "amount", "note", "label", "doc", "seen", "doomed", "region", "old_name"}
# Debezium's task fails on values with a zone that it has yet to read when this is run.
DROP_ZONE = "ALTER seen TYPE timestamp USING seen AT TIME ZONE 'UTC'"
# The same in reverse. A column that comes back has a default, as a table with rows needs.
ROLLBACK = [
    ("RENAME COLUMN new_name TO old_name",),
    ("ADD region varchar(20) NOT NULL DEFAULT 'unknown'",),
    ("ADD doomed varchar(20)",),
    ("DROP qty",),
    (DROP_ZONE, "MODIFY seen datetime(3)"),
    ("ALTER doc TYPE text", "MODIFY doc text"),
    ("ALTER label SET NOT NULL", "MODIFY label varchar(20) NOT NULL"),
    ("ALTER note DROP NOT NULL", "MODIFY note varchar(20)"),
    ("ALTER amount TYPE decimal(10,2)", "MODIFY amount decimal(10,2)"),
    ("ALTER big TYPE bigint", "MODIFY big bigint"),
    ("ALTER n TYPE int", "MODIFY n int"),
]


class Application:
    """Inserts, updates and deletes rows without a pause, in whatever columns the table has."""

    def __init__(self, shop):
        self.shop, self.writes = shop, 0
        self._lock, self._chance = threading.RLock(), random.Random(14)

    def migrate(self, changes):
        for change in changes:
            with self._lock:
                if change == DROP_ZONE:
                    self.shop.drain()
                self.shop.sql.execute(f"ALTER TABLE accounts {change}")
            enough = self.writes + 40
            wait_for("more writes", lambda it=enough: self.writes > it)

    def migrate_in_one_transaction(self, changes):
        """Debezium then reads all of it with the final catalog, as if it were far behind."""
        sql = self.shop.sql
        sql.prepare_threshold = None
        with self._lock, sql.transaction():
            for change in changes:
                for _ in range(20):
                    self.write(sql)
                sql.execute(f"ALTER TABLE accounts {change}")

    def insert(self, sql, key):
        number = self._chance.randrange(10**6)
        values = dict.fromkeys(("n", "big", "qty"), number) | {
            "id": key,
            "amount": number / 100,
            # Long enough for PostgreSQL to leave out of an update that does not change it.
            "doc": json.dumps(noise(number, 5000)),
            "seen": f"2026-03-01 10:00:{number % 60:02}.{number % 1000:03}",
        }
        columns = [it[0] for it in sql.execute("SELECT * FROM accounts LIMIT 0").description]
        row = ", ".join(f"'{values.get(it, f'{it} {number}')}'" for it in columns)
        sql.execute(f"INSERT INTO accounts VALUES ({row})")

    def write(self, sql):
        if self.shop.is_postgres and not self.writes:
            sql.prepare_threshold = None
            sql.execute("SET TIME ZONE 'UTC'")
        key, change = self._chance.randrange(ROWS), "n = n + 1, amount = amount + 0.01"
        with self._lock:
            if not sql.execute(f"UPDATE accounts SET {change} WHERE id = {key}").rowcount:
                self.insert(sql, key)
            elif self._chance.random() < 0.2:
                sql.execute(f"DELETE FROM accounts WHERE id = {key}")
        self.writes += 1


class Replica:
    """A stock consumer, straight from the broker, that knows only the first schema it meets."""

    def __init__(self, kafka, topic, port):
        self.rows, self.events = {}, 0
        self._topic, self._port, self._first, self._deserializer = topic, port, None, None
        settings = {"group.id": topic, "auto.offset.reset": "earliest"}
        self._consumer = Consumer({"bootstrap.servers": kafka.bootstrap, **settings})
        self._consumer.subscribe([topic])

    def read_until(self, stop):
        with closing(self._consumer):
            while not stop.is_set():
                if (message := self._consumer.poll(0.05)) is not None:
                    if message.value() is not None:
                        self._apply(message.value())
                    self.events += 1

    def table(self):
        rows = [it | {"doc": json.loads(it["doc"])} for it in list(self.rows.values())]
        columns = ("doc", "id", "n", "amount", "old_name", "doomed", "region")
        return {tuple(it[column] for column in columns) for it in rows}

    def _apply(self, value):
        event = meaning.read(value, self._port)
        self._first = self._first or event.columns
        assert event.columns.items() >= self._first.items()
        if value[0] == 0:
            self._resolve(value)
        if event.after is None:
            del self.rows[event.before["id"]]
            return
        row = {name: event.after[name] for name in self._first}
        assert all(it.is_optional or row[name] is not None for name, it in self._first.items())
        if row["doc"] == UNCHANGED:
            row["doc"] = self.rows[row["id"]]["doc"]
        self.rows[row["id"]] = row

    def _resolve(self, value):
        """Avro's own resolution of the writer's schema to the first one, which can fail."""
        if self._deserializer is None:
            first = self._port.get("subjects", f"{self._topic}-value", "versions", 1)["schema"]
            registry = SchemaRegistryClient({"url": self._port.url})
            self._deserializer = AvroDeserializer(registry, first)
        self._deserializer(value, SerializationContext(self._topic, MessageField.VALUE))


@pytest.fixture(params=["avro", "connect_json"])
def shop(request, kafka, new_gate, connect, database):
    name, gate = unique("adapt").replace("-", "_"), new_gate(kafka, start=False)
    gate.write_policy("accounts", {"topics": [f"{name}.*"], **POLICY})
    gate.start()
    with closing(Captured(kafka, gate, connect, database, name)) as shop:
        kafka.create_topic(shop.topic("accounts"), partitions=3)
        shop.sql.execute(TABLE.format(time="timestamp" if shop.is_postgres else "datetime(3)"))
        shop.capture(converters(gate, request.param))
        yield shop


def migrate_under_load(shop, background, migrations, last_update, columns, how=Application.migrate):
    """Ends once the consumer has the table's rows, of which it gives the number."""
    topic, stop = shop.topic("accounts"), threading.Event()
    application, replica = Application(shop), Replica(shop.kafka, topic, RegistryPort(shop.gate))
    reading = background.submit(replica.read_until, stop)
    try:
        with shop.repeating(application.write):
            wait_for("the first events", lambda: replica.events > ROWS)
            how(application, [it[0 if shop.is_postgres else -1] for it in migrations])
        # No event tells of the value that a new column has in the rows that were there.
        shop.sql.execute(f"UPDATE accounts SET n = n + 1, {last_update}")
        rows = shop.sql.execute(f"SELECT doc, id, n, amount, {columns} FROM accounts").fetchall()
        table = {(doc.strip('"'), *rest) for doc, *rest in rows}
        wait_for("the consumer", lambda: reading.done() or replica.table() == table)
    finally:
        stop.set()
    reading.result()
    assert shop.kafka.dead_letters(shop.gate, topic) == []
    report = shop.verify("accounts")
    assert (report["outcome"], report["in_topic"]["rows"]) == ("equal", len(table)), report
    return len(table)


def adapt_and_approve(kafka, shop, background, how):
    """Gives the differences of each change, as they were listed before the approval."""
    topic, columns = shop.topic("accounts"), "new_name, NULL, 'unknown'"
    rows = migrate_under_load(shop, background, MIGRATIONS, "qty = qty + 1", columns, how)
    stored, changes = kafka.stored(topic), shop.operator.json("changes", "list", "--topic", topic)
    assert all(it["adapting"] for it in changes)
    differences = [it["differences"] for it in changes]
    assert {it.split("`")[1] for it in differences[-1]} >= MIGRATED
    removed = {it.split("`")[1] for each in differences for it in each if "was removed" in it}
    assert removed == {"doomed", "region", "old_name"}
    labels = {it.header(meaning.ADAPTED) for it in stored if meaning.is_adapted(it)}
    assert labels == {it["id"] for it in changes}

    shop.operator.approve(topic)
    shop.sql.execute("UPDATE accounts SET n = n + 5000000000")
    wait_for("its events", lambda: len(kafka.stored(topic)) == len(stored) + rows)
    assert shop.verify("accounts")["outcome"] == "equal"
    later = set(kafka.stored(topic)) - set(stored)
    assert not any(map(meaning.is_adapted, later))
    assert "new_name" in meaning.read(later.pop().value, RegistryPort(shop.gate)).after
    assert shop.operator.json("changes", "list") == []
    return differences


def test_eleven_migrations_under_load_and_then_their_approval(kafka, shop, background):
    differences = adapt_and_approve(kafka, shop, background, Application.migrate)
    # How many schemas a PostgreSQL connector makes of them depends on how far behind it is.
    assert shop.is_postgres or len(differences) == len(MIGRATIONS)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_connector_that_is_behind_the_migrations(kafka, shop, background):
    first, *_ = adapt_and_approve(kafka, shop, background, Application.migrate_in_one_transaction)
    assert "`region` was required and may now be null" in first


def test_the_same_migrations_and_their_rollback(shop, background):
    columns = "old_name, doomed, region"
    migrate_under_load(shop, background, MIGRATIONS + ROLLBACK, "doomed = 'back'", columns)
