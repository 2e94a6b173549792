"""From a dropped column back to a correct table, on PostgreSQL, Debezium, Connect and Kafka."""

import os
import signal
import threading

import pytest

from harness.items import TABLE, UNCHANGED, Writer, folds
from harness.operator import Operator, finish
from harness.relay import Spoil
from rig.connect import through
from rig.process import wait_for

HELD_EVENTS = int(os.environ.get("HELD_EVENTS", 100_000))
PATIENCE_S = 500


# A debug build on two busy cores can take ten minutes over 100,000 events.
@pytest.mark.timeout(1500)
def test_after_approval_and_a_killed_replay_the_topic_equals_the_table(
    kafka, relay, postgres, connect, new_gate, new_shop, background
):
    gate = new_gate(kafka)
    operator, topic = Operator(gate), kafka.create_topic("replayed.public.items", partitions=3)
    shop = new_shop("replayed")
    with postgres.connect(shop.name) as sql:

        def wait_for_the_connector():
            shop.trade()
            written = shop.wal_position()

            def has_caught_up():
                assert connect.task(shop.name)["state"] == "RUNNING"
                shop.trade()
                return shop.confirmed_position() >= written

            wait_for("the connector to catch up", has_caught_up, PATIENCE_S)

        def table():
            return {
                id_: (n, doc) for id_, n, doc in shop.sql.execute("SELECT id, n, doc FROM items")
            }

        sql.execute(TABLE)
        connect.capture(postgres, shop.name, through(gate.bootstrap))
        wait_for("the snapshot", lambda: kafka.stored(shop.topic("orders")))
        writer = Writer(sql, keys=max(HELD_EVENTS // 20, 200))
        for _ in range(20):
            writer.write(100)
        wait_for_the_connector()

        sql.execute("ALTER TABLE items DROP COLUMN doomed")
        held = 0
        while held < HELD_EVENTS:
            held += writer.write(200)
        wait_for_the_connector()
        [group] = operator.json("dead-letters", "list")["groups"]
        assert (group["topic"], group["rule"], group["count"]) == (topic, "field-removed", held)

        stop = threading.Event()
        writing = background.submit(writer.write_until, stop)
        try:
            operator.approve(topic)
            # A transaction has a mark for each partition, so this stops the second one.
            with relay.fault(gate.state_topic, Spoil.HOLD, skip=4) as fault:
                through_relay = Operator(gate, kafka=relay.bootstrap)
                killed = through_relay.start("replay", "--rate", held // 4)
                wait_for("a second transaction", lambda: fault.hits or killed.poll() is not None)
                killed.kill()
                finish(killed, -signal.SIGKILL)
            summary = operator.replay()
        finally:
            stop.set()
        writing.result()
        assert summary["replayed"] > 0
        assert summary["rewritten"] > 0
        assert operator.waiting("--status", "replayed") > summary["replayed"]
        wait_for_the_connector()
        expected = table()

    # The sidecar can dead-letter a few more events before it hears of the approval.
    operator.replay()
    assert operator.waiting() == 0
    stored = kafka.stored(topic)
    assert any(UNCHANGED.encode() in (record.value or b"") for record in stored)
    by_tombstone, by_op = folds(stored)
    assert by_tombstone == expected
    assert by_op == expected
