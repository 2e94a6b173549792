"""`verify` on both databases, while they are written to."""

import json
from contextlib import closing

import pytest
from confluent_kafka import Producer

from harness.verifying import Captured, causes, differences, not_compared

LIVE_KEYS = 300


@pytest.fixture(scope="module")
def shop(kafka, _shared_gate, _worker, database):
    name = f"live_{database.kind}"
    with closing(Captured(kafka, _shared_gate, _worker, database, name)) as shop:
        for table in ("orders", "parts", "held", "late"):
            kafka.create_topic(shop.topic(table), partitions=3)
            columns = "id int PRIMARY KEY, total decimal(10,2) NOT NULL, note varchar(40)"
            shop.sql.execute(f"CREATE TABLE {table} ({columns})")
            rows = ", ".join(f"({it}, {it}.50, 'first')" for it in range(1000))
            shop.sql.execute(f"INSERT INTO {table} VALUES {rows}")
        shop.capture()
        yield shop


def writing(shop, table):
    insert = f"INTO {table} VALUES ({{key}}, {{number}} / 100.0, NULL)"
    return shop.writing(
        [
            f"INSERT {insert} ON CONFLICT DO NOTHING" if shop.is_postgres else f"REPLACE {insert}",
            f"UPDATE {table} SET total = {{number}} / 100.0 WHERE id = {{key}}",
            f"UPDATE {table} SET note = 'n{{number}}' WHERE id BETWEEN {{key}} - 9 AND {{key}}",
            f"UPDATE {table} SET note = 'hot {{number}}' WHERE id = 0",
            f"DELETE FROM {table} WHERE id = {{key}} AND id > 0",
        ],
        LIVE_KEYS,
    )


def revive(shop, table, row_id):
    """Deletes a row, and then writes its first event again."""
    topic = shop.topic(table)
    records = shop.kafka.stored(topic)
    first = next(it for it in records if json.loads(it.key)["payload"]["id"] == row_id)
    shop.sql.execute(f"DELETE FROM {table} WHERE id = {row_id}")
    shop.drain()
    producer = Producer({"bootstrap.servers": shop.kafka.bootstrap})
    producer.produce(topic, first.value, first.key, first.partition)
    assert producer.flush(30) == 0


def test_twenty_runs_find_nothing_and_four_planted_faults_are_named_and_repaired(shop):
    with writing(shop, "orders"):
        for _ in range(20):
            report = shop.verify("orders", settle="30s")
            assert report["in_table"] == report["in_topic"]
            assert 700 <= report["in_table"]["rows"] <= 1000

        revive(shop, "orders", 900)
        shop.unlogged(
            "INSERT INTO orders VALUES (5000, 1, 'lost')",
            "UPDATE orders SET note = 'newer' WHERE id = 901",
            "UPDATE orders SET total = total + 0.01 WHERE id = 902",
        )
        planted = [
            ("missing", 5000),
            ("extra", 900),
            ("different", 901, "note"),
            ("different", 902, "total"),
        ]
        report = shop.verify("orders", code=1, settle="30s")
        assert differences(report) == planted
        assert report["in_table"]["checksum"] != report["in_topic"]["checksum"]
        assert not report["notes"], "the topic is proved to have caught up"
        assert "902.5" not in json.dumps(report)
        text = shop.operator.run(*shop.arguments("orders"), "--show-values", code=1)
        assert '{"total":"902.51"}' in text
        assert '{"total":"902.50"}' in text

        dry = shop.verify("orders", "--repair", "--dry-run", code=1, settle="30s")
        assert (dry["repair"]["deleted"], dry["repair"]["snapshotted"]) == (1, 3)
        assert not shop.kafka.stored(f"signals.{shop.name}")
        report = shop.verify("orders", "--repair", settle="30s")
        assert report["repair"]["found"] == {"missing": 1, "extra": 1, "different": 2}
        assert (report["repair"]["deleted"], report["repair"]["left"]) == (1, [])
        assert shop.verify("orders", settle="30s")["outcome"] == "equal"

    records = shop.kafka.stored(shop.topic("orders"))
    *_, delete, tombstone = (it for it in records if json.loads(it.key)["payload"]["id"] == 900)
    event = json.loads(delete.value)["payload"]
    assert (event["op"], event["before"]["id"], event["after"]) == ("d", 900, None)
    assert tombstone.value is None
    assert ("headgate.repair.version", b"1") in tombstone.headers


def test_a_replica_tells_at_which_hop_a_difference_arose(shop, postgres, mysql):
    sink = mysql if shop.is_postgres else postgres
    with closing(sink.connect("mysql" if shop.is_postgres else "postgres")) as admin:
        admin.execute(f"CREATE DATABASE {shop.name}_sink")
    with closing(sink.connect(f"{shop.name}_sink")) as sql:
        sql.execute("CREATE TABLE parts (id bigint PRIMARY KEY, total decimal(14,4), note text)")
        rows = ", ".join(f"({it}, {it}.50, 'first')" for it in range(1000))
        sql.execute(f"INSERT INTO parts VALUES {rows}")
        replica = ["--replica", sink.url(f"{shop.name}_sink")]
        report = shop.verify("parts", *replica)
        assert report["in_table"] == report["in_topic"] == report["in_replica"]

        shop.unlogged("UPDATE parts SET note = 'lost' WHERE id IN (1, 2)")
        sql.execute("UPDATE parts SET note = 'lost' WHERE id = 2")
        sql.execute("UPDATE parts SET total = total + 0.0001 WHERE id = 3")
        sql.execute("DELETE FROM parts WHERE id = 4")
        sql.execute("INSERT INTO parts VALUES (7000, 1, NULL)")
        report = shop.verify("parts", *replica, code=1)
        hops = [(it["hop"], it["is_in_replica"]) for it in report["differences"]]
        assert list(zip(differences(report), hops, strict=True)) == [
            (("different", 1, "note"), ("table-to-topic", True)),
            (("different", 2, "note"), ("table-to-topic", False)),
            (("missing", 4), ("topic-to-replica", None)),
            (("extra", 7000), ("topic-to-replica", None)),
            (("different", 3, "total"), ("topic-to-replica", None)),
        ]

        sql.execute("ALTER TABLE parts DROP COLUMN note")
        report = shop.verify("parts", *replica, "--from", 10, "--to", 19, code=1)
        assert (report["outcome"], report["in_replica"]["rows"]) == ("incomplete", 10)
        assert "no column `note`" in not_compared(report)["note"]
        shop.verify("parts", *replica, "--from", 10, "--to", 19, "--exclude-column", "note")


def test_a_hold_and_a_discard_are_named_and_repair_is_the_way_on(shop):
    topic = shop.topic("held")
    shop.sql.execute("ALTER TABLE held DROP COLUMN note")
    shop.sql.execute("UPDATE held SET total = 0 WHERE id = 1")
    shop.sql.execute("INSERT INTO held VALUES (5000, 1)")
    shop.drain()
    report = shop.verify("held", "--repair", code=1)
    assert differences(report) == [("missing", 5000), ("different", 1, "total")]
    assert causes(report) == ["waiting-letter"] * 2
    [left] = report["repair"]["left"]
    assert (left["keys"], report["repair"]["snapshotted"]) == (2, 0)
    assert "decide on that first" in left["reason"]

    shop.operator.approve(topic)
    shop.operator.run("dead-letters", "discard", "--topic", topic, "--why", "a test")
    assert causes(shop.verify("held", code=1)) == ["discarded-letter"] * 2
    assert shop.verify("held", "--repair")["repair"]["snapshotted"] == 2


def test_a_connector_that_is_behind_is_waited_for(shop, background):
    shop.worker.pause(shop.name)
    shop.sql.execute("UPDATE late SET note = 'late' WHERE id < 50")
    shop.sql.execute("DELETE FROM late WHERE id > 990")
    report = shop.verify("late", code=1, settle="0s")
    assert (report["different"], report["extra"]) == (50, 9)
    assert "stopped or far behind" in report["notes"][0]["reason"]
    waiting = background.submit(shop.verify, "late", "--rate", 1000, settle="60s")
    shop.worker.resume(shop.name)
    report = waiting.result()
    assert report["in_table"] == report["in_topic"]
    assert report["finished_ms"] - report["started_ms"] > 900, "it kept to the rate"


def test_a_row_that_keeps_changing_is_unsettled_and_fails_nothing(shop):
    shop.sql.execute("CREATE TABLE copied AS SELECT * FROM late")
    shop.sql.execute("ALTER TABLE copied ADD PRIMARY KEY (id)")
    replica = ["--replica", shop.source[1], "--replica-table", "copied", "--to", 9]
    updates = [
        f"UPDATE {it} SET note = '{it} {{number}}' WHERE id = 0" for it in ("late", "copied")
    ]
    shop.sql.execute(updates[1].format(number=0))
    with shop.writing(updates, 1):
        report = shop.verify("late", *replica, settle="5s")
    assert (report["unsettled_keys"], report["in_table"]["rows"]) == ([{"id": 0}], 9)
    assert differences(shop.verify("late", *replica, code=1)) == [("different", 0, "note")]
