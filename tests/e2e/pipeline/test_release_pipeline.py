"""`changes approve --replay` while writes go on, on PostgreSQL, Debezium, Connect and Kafka."""

import re
import signal
from dataclasses import replace

import pytest

from harness.consumers import Sink, rows
from harness.migration import BACKLOG_PATIENCE_S
from harness.operator import Operator, finish, unranked
from harness.relay import Spoil
from harness.releases import start_release, state_records
from harness.tables import ACCOUNTS, ITEMS, VISITS
from rig.process import wait_for

TABLES = [ITEMS, ACCOUNTS, VISITS]
# For each table in turn: with its first transaction open, with it paused, and with it half opened.
KILLED_AFTER = ["after-backlog", "pause", "decision"]
# When the connector processed the event. The times under `source` are the database's, and stay.
PROCESSED_AT = re.compile(rb',"ts_ms":\d+,"ts_us":\d+,"ts_ns":\d+}}$')
RUN_ID = "__debezium.context.runId"


def comparable(records):
    """Without what differs between two connectors: the time of processing, and their runs' ids."""
    return [
        replace(
            record,
            value=record.value and PROCESSED_AT.sub(b"}}", record.value),
            headers=tuple(header for header in record.headers if header[0] != RUN_ID),
            timestamp=0,
        )
        for record in records
    ]


def kill_release(kafka, relay, gate, topic, after):
    """Kills a release at its next write to the state topic, after a record of that kind."""

    def written():
        return len(state_records(kafka, gate, after))

    before = written()
    with relay.fault(gate.state_topic, Spoil.CUT, once=lambda: written() > before) as fault:
        release = start_release(gate, topic, kafka=relay.bootstrap)
        wait_for(after, lambda: fault.hits or release.poll() is not None, BACKLOG_PATIENCE_S)
        release.kill()
        finish(release, -signal.SIGKILL)


@pytest.mark.timeout(6 * BACKLOG_PATIENCE_S)
@pytest.mark.parametrize("fate", ["whole", "killed"])
@pytest.mark.parametrize("order", ["strict", "key"])
def test_after_a_release_a_sink_equals_the_source(
    kafka, relay, new_gate, new_shop, new_migration, order, fate
):
    name = f"released_{order}_{fate}"
    gate = new_gate(kafka, {"topics": [f"{name}.*"], "order": order})
    operator, migration = Operator(gate), new_migration(name, TABLES)
    migration.capture(gate)
    if order == "strict":
        migration.capture_control()
    # Two snapshots would differ in their positions, so the tables come once both connectors stream.
    migration.wait_for_connectors()
    migration.create_tables()
    migration.write(500)
    held = migration.drop_columns()
    migration.wait_for_connectors()
    assert operator.waiting("--rule", "field-removed") == held

    with migration.writing():
        for topic, kind in zip(map(migration.topic, TABLES), KILLED_AFTER, strict=True):
            if fate == "killed":
                kill_release(kafka, relay, gate, topic, after=kind)
                migration.wait_for_connectors()
            print(topic, operator.release(topic))
    migration.write(500)
    migration.wait_for_connectors()
    assert operator.json("changes", "list") == []
    assert operator.waiting() == 0
    assert operator.waiting("--status", "replayed") > held

    replica = new_shop(f"{name}_replica").sql
    for table in TABLES:
        stored = kafka.stored(migration.topic(table))
        assert len({record.partition for record in stored}) == table.partitions
        if order == "strict":
            control = kafka.stored(migration.control_topic(table))
            assert comparable(unranked(stored)) == comparable(control), table.name
        Sink(replica, table).apply(stored)
        assert rows(replica, table) == rows(migration.shop.sql, table), table.name
