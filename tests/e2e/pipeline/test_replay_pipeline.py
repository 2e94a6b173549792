"""Approval first and replay afterwards, on PostgreSQL, Debezium, Connect and Kafka."""

import signal

import pytest

from harness.consumers import UNCHANGED, folds, rows
from harness.migration import BACKLOG_PATIENCE_S
from harness.operator import Operator, finish
from harness.relay import Spoil
from harness.releases import state_records
from harness.tables import ITEMS
from rig.process import wait_for


@pytest.mark.timeout(4 * BACKLOG_PATIENCE_S)
def test_after_approval_and_a_killed_replay_the_topic_equals_the_table(
    kafka, relay, new_gate, new_migration
):
    gate, migration = new_gate(kafka), new_migration("replayed", [ITEMS])
    operator, topic = Operator(gate), migration.topic(ITEMS)
    migration.create_tables()
    migration.capture(gate)
    migration.write(500)
    held = migration.drop_columns()
    migration.wait_for_connectors()
    [group] = operator.json("dead-letters", "list")["groups"]
    assert (group["topic"], group["rule"], group["count"]) == (topic, "field-removed", held)

    def has_committed():
        return state_records(kafka, gate, "committed")

    with migration.writing():
        operator.approve(topic)
        with relay.fault(gate.state_topic, Spoil.HOLD, once=has_committed) as fault:
            killed = Operator(gate, kafka=relay.bootstrap).start("replay", "--rate", held // 4)
            wait_for("a second transaction", lambda: fault.hits or killed.poll() is not None)
            killed.kill()
            finish(killed, -signal.SIGKILL)
        summary = operator.replay()
    assert summary["replayed"] > 0
    assert summary["rewritten"] > 0
    assert operator.waiting("--status", "replayed") > summary["replayed"]
    migration.wait_for_connectors()

    # The sidecar can dead-letter a few more events before it hears of the approval.
    operator.replay()
    assert operator.waiting() == 0
    stored = kafka.stored(topic)
    assert any(UNCHANGED.encode() in (record.value or b"") for record in stored)
    table = {id_: (n, doc) for id_, n, doc in rows(migration.shop.sql, ITEMS)}
    assert folds(stored) == (table, table)
