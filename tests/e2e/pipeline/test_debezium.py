"""Each database with Debezium, Connect and Kafka, with headgate and without."""

import json
import random
import signal
from base64 import b64decode
from contextlib import closing

import pytest

from harness.records import originals
from harness.relay import Spoil
from harness.shop import changes, payload
from rig.connect import THROUGH_HEADGATE, Connect
from rig.process import wait_for

ATTACHMENT = random.Random(1).randbytes(20_000_000)


class Pipeline:
    """A connector that captures a shop."""

    def __init__(self, kafka, connect, shop, exactly_once=False):
        self.kafka = kafka
        self.connect = connect
        self.shop = shop
        self.settings = THROUGH_HEADGATE | {
            "exactly.once.support": "required" if exactly_once else "requested",
            # A failed exactly-once task says so only after its open transaction has timed out.
            "producer.override.transaction.timeout.ms": "30000",
        }

    def start(self):
        self.connect.capture(self.shop.server, self.shop.name, self.settings)
        wait_for("the snapshot", lambda: self.kafka.stored(self.shop.topic("orders")))

    def task(self):
        return self.connect.task(self.shop.name)

    def failures(self):
        """Every failure that the worker has ever reported for the task."""
        updates = self.kafka.stored(f"{self.connect.group}-status")
        key = f"status-task-{self.shop.name}-0".encode()
        statuses = [json.loads(it.value) for it in updates if it.key == key]
        assert statuses
        return [status["trace"] for status in statuses if status["state"] == "FAILED"]

    def written(self):
        """Where the database's log ends."""
        if self.shop.server.kind == "postgres":
            return self.shop.wal_position()
        return self.shop.server.binlog_position()

    def confirmed(self):
        """How much of that log the connector will not read again."""
        if self.shop.server.kind == "postgres":
            return self.shop.confirmed_position()
        return self.connect.binlog_position(self.shop.name)

    def trade_until_the_connector_catches_up(self, restart_if_failed=False):
        """Keeps both tables busy until the connector has confirmed all that was written before."""
        self.shop.trade()
        written = self.written()

        def caught_up():
            task = self.task()
            if task["state"] == "FAILED":
                assert restart_if_failed, task["trace"]
                self.connect.restart_task(self.shop.name)
            self.shop.trade()
            return self.confirmed() >= written

        wait_for("the confirmed position to advance", caught_up)


# The connectors for MySQL and MariaDB share their reader of the binlog, so each takes one delivery.
@pytest.mark.parametrize(
    ("database", "delivery"),
    [
        ("postgres", "ordinary"),
        ("postgres", "exactly_once"),
        ("mysql", "exactly_once"),
        ("mariadb", "ordinary"),
    ],
    indirect=["database"],
)
def test_the_connector_never_stalls_and_no_change_is_lost(
    kafka, relay, database, new_gate, new_shop, tmp_path, delivery
):
    gate = new_gate(relay)
    name, exactly_once = f"{delivery}_{database.kind}", delivery == "exactly_once"
    shop = new_shop(name, database)
    # A worker of the test's own, so that all of its clients reach Kafka only through headgate.
    with closing(
        Connect(tmp_path / "connect", gate.bootstrap, f"connect-{name}", exactly_once)
    ) as connect:
        pipeline = Pipeline(kafka, connect, shop, exactly_once)
        customers, orders = shop.topic("customers"), shop.topic("orders")
        pipeline.start()
        pipeline.trade_until_the_connector_catches_up()

        shop.sql.execute("ALTER TABLE customers ADD COLUMN phone text")
        shop.insert("customers", phone="555 0100")
        pipeline.trade_until_the_connector_catches_up()

        shop.sql.execute("ALTER TABLE customers DROP COLUMN email")
        before_the_drop = list(shop.ledger["customers"])
        pipeline.trade_until_the_connector_catches_up()

        def last_change_arrived():
            return shop.ledger["orders"][-1] in changes("orders", kafka.records(orders))

        # A planned restart, in the middle of a transaction if there are any.
        wait_for("the connector to fall idle", last_change_arrived)
        with relay.fault(orders, Spoil.HOLD_ACK, times=1) as fault:
            shop.trade()
            fault.wait_until_hit()
            gate.process.send(signal.SIGTERM)
            wait_for("headgate to drain", lambda: "draining" in gate.log())
            shop.trade()
        assert gate.process.wait() == 0
        gate.start()
        pipeline.trade_until_the_connector_catches_up()
        assert (pipeline.task()["state"], pipeline.failures()) == ("RUNNING", [])
        assert ("saved sequence numbers" in gate.log()) == exactly_once

        # With nothing else on its way, the sixth write from here is a chunk of the large row.
        wait_for("the connector to fall idle", last_change_arrived)
        with relay.fault(orders, Spoil.HOLD_ACK, skip=5) as fault:
            large = shop.insert("orders", attachment=ATTACHMENT)
            shop.trade()
            fault.wait_until_hit()
            assert pipeline.failures() == []
            gate.process.kill()
        shop.trade()
        gate.start()
        pipeline.trade_until_the_connector_catches_up(restart_if_failed=exactly_once)
        wait_for("the last order", last_change_arrived)
        wait_for(
            "the last customer",
            lambda: (
                shop.ledger["customers"][-1]
                in changes("customers", originals(kafka.dead_letters(gate, customers)))
            ),
        )
        assert pipeline.task()["state"] == "RUNNING"
        assert len(pipeline.failures()) <= exactly_once

    def arrived(table, records):
        found = changes(table, records)
        return found if exactly_once else list(dict.fromkeys(found))

    stored_orders, stored_customers = kafka.records(orders), kafka.stored(customers)
    assert arrived("orders", stored_orders) == shop.ledger["orders"]
    assert arrived("customers", stored_customers) == before_the_drop
    assert any(b"555 0100" in (record.value or b"") for record in stored_customers)

    letters = kafka.dead_letters(gate, customers)
    refused = list(dict.fromkeys(changes("customers", originals(letters))))
    assert before_the_drop + refused == shop.ledger["customers"]
    assert {letter["rule"] for letter in letters} == {"field-removed"}
    assert all("email" in letter["reason"] for letter in letters)
    assert kafka.dead_letters(gate, orders) == []
    if database.kind != "postgres":
        # Schema changes, schema history, transaction metadata and heartbeats.
        for topic in (
            name,
            f"schema-history.{name}",
            f"{name}.transaction",
            f"__debezium-heartbeat.{name}",
        ):
            assert kafka.stored(topic), topic
            assert kafka.dead_letters(gate, topic) == []
        history = kafka.stored(f"schema-history.{name}")
        assert any(b"DROP COLUMN email" in record.value for record in history)

    assert sum(record.is_chunk for record in kafka.stored(orders)) >= 20
    whole = next(it for it in stored_orders if changes("orders", [it]) == [large])
    assert b64decode(payload(whole)["after"]["attachment"]) == ATTACHMENT


def test_without_headgate_the_large_row_fails_the_task(kafka, connect, new_shop):
    shop = new_shop("control")
    pipeline = Pipeline(kafka, connect, shop)
    pipeline.start()
    pipeline.trade_until_the_connector_catches_up()
    large = shop.insert("orders", attachment=ATTACHMENT)
    written = shop.wal_position()
    [trace] = wait_for("the task to fail", pipeline.failures)
    assert "RecordTooLargeException" in trace
    assert shop.confirmed_position() < written
    assert large not in changes("orders", kafka.stored(shop.topic("orders")))
