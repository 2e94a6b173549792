"""The gauges of the pipeline's health. `test_doctor.py` sees them move under real Debezium."""

import json
import time
from contextlib import closing

import pytest

from harness import events
from harness.doctor import gauge
from harness.operator import Operator
from rig.postgres import Postgres
from rig.process import wait_for

HOUR_MS = 3_600_000
ROW = events.avro_schema("Value", id="int")
ENVELOPE = events.avro_schema(
    "Envelope",
    before=["null", ROW],
    after=["null", "Value"],
    source=events.avro_schema("Source", ts_ms="long"),
    op="string",
)


def test_a_topic_is_held_from_a_refused_change_until_its_approval(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    producer = raw(gate, topic)
    producer.produce([events.good(1), events.bad(2)])
    assert gauge(gate, "held_seconds", topic=topic) is None
    producer.produce([events.with_dropped_column(3)])
    gate.crash_and_restart()
    first = gauge(gate, "held_seconds", topic=topic)
    wait_for("the time to grow", lambda: gauge(gate, "held_seconds", topic=topic) > first > 0)
    Operator(gate).approve(topic)
    wait_for("the series to end", lambda: gauge(gate, "held_seconds", topic=topic) is None)


@pytest.mark.parametrize("form", ["json", "avro"])
def test_lag_is_read_from_changes_and_not_from_a_snapshot(gate, registry, topic, raw, form):
    schema_id = registry.register(f"{topic}-value", ENVELOPE)

    def event(op, hours_ago):
        source = {"ts_ms": int(time.time() * 1000) - hours_ago * HOUR_MS}
        value = {"before": None, "after": {"id": 1}, "source": source, "op": op}
        as_avro = events.avro(schema_id, ENVELOPE, value)
        return events.record(1, as_avro if form == "avro" else json.dumps(value).encode())

    def lag_after(*records):
        producer.produce(records)
        return gauge(gate, "source_lag_seconds", topic=topic)

    producer = raw(gate, topic)
    assert lag_after(event("r", 9)) is None
    tombstone = events.record(1, None)
    assert 3600 <= wait_for("a sample", lambda: lag_after(event("u", 1), tombstone)) < 7200
    wait_for("the lag to fall", lambda: lag_after(event("c", 0)) < 3600)


def test_readiness_is_a_gauge(kafka, new_gate, name):
    gate = new_gate(kafka, start=False, dead_letter_topic=kafka.create_topic(name))
    gate.launch()
    wait_for("the reason", lambda: "retention.ms" in gate.probe("/readyz")[1])
    assert (gauge(gate, "ready"), gauge(gate, "postgres_up")) == (0, None)
    kafka.configure(name, "retention.ms", -1)
    gate.wait_until_ready()
    assert gauge(gate, "ready") == 1


def test_slots_are_exported_and_postgresql_never_holds_up_traffic(
    kafka, new_gate, topic, raw, tmp_path
):
    with closing(Postgres(tmp_path / "postgres")) as server, server.connect("postgres") as sql:
        sql.execute("SELECT pg_create_logical_replication_slot('idle', 'pgoutput')")
        sql.execute("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 3000000))")
        gate = new_gate(kafka, postgres=server.url("postgres").replace("@", ":hunter2@"))
        wait_for("a poll", lambda: gauge(gate, "postgres_up"))
        slot = {
            name: gauge(gate, f"slot_{name}", slot="idle")
            for name in ("retained_bytes", "lag_bytes", "active", "lost")
        }
        assert slot["retained_bytes"] >= slot["lag_bytes"] >= 3_000_000
        assert (slot["active"], slot["lost"]) == (0, 0)
    wait_for("the outage to show", lambda: gauge(gate, "postgres_up") == 0)
    assert gauge(gate, "slot_lag_bytes", slot="idle") is None
    gate.crash_and_restart()
    raw(gate, topic).produce([events.good(1)])
    assert kafka.records(topic) == [events.good(1)]
    assert "cannot read PostgreSQL's slots" in gate.log()
    assert "hunter2" not in gate.log()
