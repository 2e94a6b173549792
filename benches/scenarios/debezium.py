"""Debezium's rate from PostgreSQL into Kafka: through headgate, through the relay, and direct."""

import re
import time
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import Any

import httpx
from confluent_kafka import Consumer, TopicPartition

from harness.topics import unique
from rig.connect import THROUGH_HEADGATE, Connect
from rig.postgres import Postgres
from rig.process import PATIENCE_S, wait_for
from scenarios.figures import Row, alternate, compare, rate
from scenarios.stage import Side, Stage

TABLES = ("customers", "orders")

FILL = """
SELECT setseed(0.5);
CREATE TABLE customers AS SELECT
    id, 'user' || id || '@example.com' AS email,
    (ARRAY['Ada Example', 'Zoë Straße', '配送 🙂'])[1 + id % 3] AS name,
    CASE WHEN random() < 0.7 THEN '555-' || id END AS phone,
    timestamptz '2026-01-01' + random() * interval '300 days' AS created_at, 0 AS rev
FROM generate_series(1, {rows} / 4) id;
CREATE TABLE orders AS SELECT
    id::bigint, (random() * 1e6)::int AS customer_id, md5(id::text)::uuid AS ref,
    (ARRAY['new', 'paid', 'shipped'])[1 + id % 3] AS status,
    (random() * 900)::numeric(10, 2) AS total, random() < 0.1 AS gift,
    CASE WHEN random() < 0.7 THEN date '2026-01-01' + id % 300 END AS ship_by,
    jsonb_build_object('size', id % 50) AS attrs, ARRAY['fragile', 'zone ' || id % 9] AS tags,
    CASE WHEN random() < 0.7 THEN repeat(md5(id::text), (20 ^ random())::int) END AS note, 0 AS rev
FROM generate_series(1, {rows} * 3 / 4) id;
ALTER TABLE customers ADD PRIMARY KEY (id);
ALTER TABLE orders ADD PRIMARY KEY (id);
"""


class Pipeline:
    def __init__(self, stage: Stage, postgres: Postgres, connect: Connect, rows: int) -> None:
        self.relayed_bytes = 0
        self._stage, self._postgres, self._connect, self._rows = stage, postgres, connect, rows

    def run(self, side: Side) -> tuple[float, float]:
        """A new connector's events a second in its snapshot, and then in a stream of updates."""
        name, kafka = unique("shop").replace("-", "_"), self._stage.kafka
        topics = [f"{name}.public.{table}" for table in TABLES]
        kafka.create_topics(topics, message_timestamp_type="LogAppendTime")
        with self._postgres.connect("postgres") as server:
            server.execute(f"CREATE DATABASE {name} TEMPLATE filled")
        settings = {"producer.override.bootstrap.servers": side.bootstrap}
        settings |= {"slot.drop.on.stop": "true", **THROUGH_HEADGATE}
        self._connect.capture(self._postgres, name, settings)
        snapshot = self._rate(topics, 1)
        with self._postgres.connect(name) as shop:
            streams = "SELECT 1 FROM pg_replication_slots WHERE active AND slot_name = %s"
            wait_for("streaming", lambda: shop.execute(streams, [name]).fetchone())
            shop.execute("".join(f"UPDATE {table} SET rev = 1;" for table in TABLES))
        stream = self._rate(topics, 2)
        url = f"{self._connect.url}/connectors/{name}"
        httpx.delete(url, timeout=PATIENCE_S, trust_env=False).raise_for_status()
        if side is self._stage.relay:
            logs = (kafka.brokers[1].home / "data").glob(f"{name}.public.*/*.log")
            self.relayed_bytes += sum(log.stat().st_size for log in logs)
        return snapshot, stream

    def _rate(self, topics: list[str], phase: int) -> float:
        """Waits for a phase's records, and times them by the broker's stamps."""
        kafka, deadline = self._stage.kafka, time.monotonic() + PATIENCE_S
        while kafka.count(topics) < phase * self._rows:
            assert time.monotonic() < deadline, f"{topics} stalled"
            time.sleep(0.2)
        assert kafka.count(topics) == phase * self._rows
        times_ms = []
        settings = {"group.id": "bench", "enable.auto.commit": False, "fetch.wait.max.ms": 5}
        for topic in topics:
            end = kafka.count([topic])
            for offset in (end - end // phase, end - 1):
                with closing(
                    Consumer({"bootstrap.servers": kafka.bootstrap, **settings})
                ) as reader:
                    reader.assign([TopicPartition(topic, 0, offset)])
                    record: Any = reader.poll(PATIENCE_S)
                    times_ms.append(record.timestamp()[1])
        return 1000 * self._rows / float(max(times_ms) - min(times_ms))


def debezium(stage: Stage) -> Iterator[Row]:
    rows, rounds = stage.scaled(16_000, 1000), stage.rounds(15)
    with (
        stage.case() as case,
        closing(Postgres(stage.home / "postgres")) as postgres,
        closing(Connect(stage.home / "connect", stage.kafka.bootstrap)) as connect,
    ):
        with postgres.connect("postgres") as server:
            server.execute("CREATE DATABASE filled")
        with postgres.connect("filled") as filled:
            filled.execute(FILL.format(rows=rows))
        gate, pipeline = case.sidecar(), Pipeline(stage, postgres, connect, rows)
        sides = (partial(pipeline.run, side) for side in (gate, stage.relay, stage.direct))
        results = alternate(rounds, *sides)

        forwarded = gate.metric("headgate_records_total", verdict="forwarded")
        assert forwarded == gate.metric("headgate_records_total") == 2 * rows * (rounds + 1)
        keys = [record.key or b"" for record in stage.kafka.stored(gate.state_topic)]
        assert sum(key.startswith(b"baseline/") for key in keys) >= len(TABLES) * (rounds + 1)

        def relay_carried_all() -> bool:
            carried = re.findall(r"carried (\d+)", stage.relay.process.log.read_text())
            return sum(map(int, carried)) >= pipeline.relayed_bytes > 0

        wait_for("the relay to count every stored byte", relay_carried_all, 10)
    for index, phase in enumerate(("Snapshot", "Streaming")):
        ours, relay, direct = ([it[index] for it in side] for side in results)
        yield compare(f"{phase}, beside the relay", ours, relay, rate, at_least=0.97)
        yield compare(f"{phase}, beside direct", ours, direct, rate)
