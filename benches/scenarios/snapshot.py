"""A table of any size, with a topic that holds its snapshot.

Debezium would take too long over millions of rows. So it snapshots a seed, and every further row
is a row of the seed under a new id. Its event is that row's real record with the id's bytes
replaced.
"""

import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

import httpx
from confluent_kafka import Producer

from harness.records import Record
from harness.registry_port import RegistryPort
from rig import downloads, mysql
from rig.connect import Connect, Database, through
from rig.headgate import Headgate
from rig.ports import HOST
from rig.postgres import Postgres
from rig.process import PATIENCE_S, wait_for
from scenarios.stage import BULK, BulkCluster

DATABASE = "shop"
FORMATS = ("avro", "connect-json", "plain-json")
SEED_ROWS = 10_000
# So large that no other bytes of an event look like an id.
_FIRST_ID = 7_000_000_000_000
_COLUMNS = "customer_id, ref, status, total, gift, ship_by, created_at, attrs, note"

_POSTGRES_SEED = f"""
SELECT setseed(0.5);
CREATE TABLE orders (
    id bigint PRIMARY KEY, customer_id int NOT NULL, ref uuid NOT NULL, status text NOT NULL,
    total numeric(10, 2) NOT NULL, gift boolean NOT NULL, ship_by date,
    created_at timestamptz NOT NULL, attrs jsonb, note text);
INSERT INTO orders SELECT
    {_FIRST_ID} + n, random() * 1e6, md5(n::text)::uuid,
    (ARRAY['new', 'paid', 'shipped'])[1 + n % 3], random() * 900, random() < 0.1,
    CASE WHEN random() < 0.7 THEN date '2026-01-01' + n % 300 END,
    timestamptz '2026-01-01' + random() * interval '300 days', jsonb_build_object('size', n % 50),
    CASE WHEN random() < 0.7 THEN 'Zoë ' || repeat(md5((-n)::text), 1 + n % 3) END
FROM generate_series(0, {SEED_ROWS - 1}) n
"""

_MYSQL_SEED = f"""
SET cte_max_recursion_depth = {SEED_ROWS};
CREATE TABLE orders (
    id bigint PRIMARY KEY, customer_id int NOT NULL, ref char(32) NOT NULL,
    status varchar(16) NOT NULL, total decimal(10, 2) NOT NULL, gift boolean NOT NULL, ship_by date,
    created_at timestamp(6) NOT NULL, attrs json, note text);
INSERT INTO orders
WITH RECURSIVE numbers (n) AS (
    SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {SEED_ROWS - 1})
SELECT
    {_FIRST_ID} + n, rand(1) * 1e6, left(sha2(n, 256), 32),
    elt(1 + n % 3, 'new', 'paid', 'shipped'), round(rand(2) * 900, 2), rand(3) < 0.1,
    if(rand(4) < 0.7, date '2026-01-01' + INTERVAL n % 300 DAY, NULL),
    timestamp '2026-01-01 00:00:00' + INTERVAL floor(rand(5) * 2.6e13) MICROSECOND,
    json_object('size', n % 50),
    if(rand(6) < 0.7, concat('Zoë ', repeat(left(sha2(-n, 256), 32), 1 + n % 3)), NULL)
FROM numbers
"""


def _avro_long(number: int) -> bytes:
    """Every id takes seven bytes of seven bits, once it is doubled to make room for a sign."""
    n = number << 1
    low = (n | 128, n >> 7 | 128, n >> 14 | 128, n >> 21 | 128, n >> 28 | 128, n >> 35 | 128)
    return bytes([*(byte & 255 for byte in low), n >> 42])


def _digits(number: int) -> bytes:
    return b"%d" % number


class Snapshot:
    """Leaves the connector stopped, so that its settings can still be read."""

    def __init__(
        self, kafka: BulkCluster, gate: Headgate, connect: Connect, server: Database, format_: str
    ) -> None:
        self.topic = server.topic(DATABASE, "orders")
        self.rows = SEED_ROWS
        self._kafka, self._server = kafka, server
        self._encode: Callable[[int], bytes] = _avro_long if format_ == "avro" else _digits
        with server.connect(server.kind) as sql:
            sql.execute(f"CREATE DATABASE {DATABASE}")
        self._execute(_POSTGRES_SEED if isinstance(server, Postgres) else _MYSQL_SEED)
        kafka.create_topics([self.topic])

        settings = through(gate.bootstrap) | {"producer.override.compression.type": "lz4"}
        # A slot would keep the WAL of every row that is added.
        settings["slot.drop.on.stop"] = "true"
        for side in ("key", "value"):
            if format_ == "avro":
                settings[f"{side}.converter"] = "io.confluent.connect.avro.AvroConverter"
                settings[f"{side}.converter.schema.registry.url"] = RegistryPort(gate).url
            else:
                settings[f"{side}.converter"] = "org.apache.kafka.connect.json.JsonConverter"
                settings[f"{side}.converter.schemas.enable"] = str(format_ == "connect-json")
        connect.capture(server, DATABASE, settings)

        def is_stored() -> bool:
            task = connect.task(DATABASE)
            assert task.get("state") != "FAILED", task["trace"]
            return kafka.count([self.topic]) == SEED_ROWS

        wait_for("the seed's snapshot", is_stored)
        url = f"{connect.url}/connectors/{DATABASE}/stop"
        httpx.put(url, timeout=PATIENCE_S, trust_env=False).raise_for_status()
        wait_for("the task to stop", lambda: not connect.task(DATABASE))
        with closing(server.connect(DATABASE)) as sql:
            # In the order of the snapshot, which on PostgreSQL is not quite that of the ids.
            ids = [row[0] for row in sql.execute("SELECT * FROM orders")]
        records = zip(ids, kafka.stored(self.topic), strict=True)
        self._seed = {row_id: self._without_id(row_id, record) for row_id, record in records}

    def grow(self, rows: int) -> None:
        """Adds rows and their events, up to a multiple of the seed."""
        shifts = range(self.rows, rows, SEED_ROWS)
        with ThreadPoolExecutor(1) as pool:
            inserted = pool.submit(self._insert, shifts)
            self._produce(shifts)
            inserted.result()
        assert self._kafka.count([self.topic]) == rows
        self.rows = rows

    def read_table(self) -> None:
        """With the database's own client, in the quickest way that it has."""
        server = self._server
        if isinstance(server, Postgres):
            command = [str(downloads.postgres_bin() / "psql"), "--no-psqlrc", server.url(DATABASE)]
            command += ["--command=COPY orders TO STDOUT"]
        else:
            command = ["mysql", "--no-defaults", f"--host={HOST}", f"--port={server.port}"]
            command += [f"--user={mysql.USER}", "--default-character-set=utf8mb4", DATABASE]
            command += ["--quick", "--batch", "--raw", "--execute=SELECT * FROM orders"]
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)

    def read_topic(self) -> None:
        """With kcat, which decompresses each record and prints nothing of it."""
        command = ["kcat", "-C", "-b", self._kafka.bootstrap, "-t", self.topic, "-e", "-f", ""]
        # librdkafka rests for a second whenever its queue is full, and waits at the topic's end.
        queue = ("queued.min.messages=10000000", "queued.max.messages.kbytes=2097151")
        for setting in (*queue, "fetch.wait.max.ms=5"):
            command += ["-X", setting]
        said = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert f"at offset {self.rows}: exiting" in said, said

    def _insert(self, shifts: range) -> None:
        seed = f"FROM orders WHERE id < {_FIRST_ID + SEED_ROWS}"
        self._execute(*(f"INSERT INTO orders SELECT id + {it}, {_COLUMNS} {seed}" for it in shifts))
        # Otherwise the first reader would pay for this upkeep.
        is_postgres = isinstance(self._server, Postgres)
        self._execute("VACUUM ANALYZE orders" if is_postgres else "ANALYZE TABLE orders")

    def _produce(self, shifts: range) -> None:
        producer = Producer(
            {
                "bootstrap.servers": self._kafka.bootstrap,
                "enable.idempotence": True,
                "compression.type": "lz4",
                "batch.size": BULK["batch_bytes"],
                "linger.ms": 50,
            }
        )
        for shift in shifts:
            for row_id, (key, value, headers) in self._seed.items():
                encoded = self._encode(row_id + shift)
                producer.produce(
                    self.topic, encoded.join(value), encoded.join(key), headers=headers
                )
            producer.poll(0)
            while len(producer) > 2 * SEED_ROWS:
                producer.poll(0.1)
        producer.flush(PATIENCE_S)

    def _without_id(self, row_id: int, record: Record) -> tuple[list[bytes], list[bytes], Any]:
        """The key's and the value's bytes on each side of the id, and the headers."""
        encoded = self._encode(row_id)
        key, value = ((it or b"").split(encoded) for it in (record.key, record.value))
        assert (len(key), len(value)) == (2, 2), record
        return key, value, list(record.headers)

    def _execute(self, *statements: str) -> None:
        with closing(self._server.connect(DATABASE)) as sql:
            for statement in statements:
                sql.execute(statement)
