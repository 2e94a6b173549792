"""`changes expect`, and what `check database` foretells of a real connector's migration."""

import shlex
import time
from contextlib import closing

import pytest

from harness import meaning
from harness.admin import Admin
from harness.check_database import check, empty_database, findings
from harness.events import good, with_dropped_column, with_widened_id
from harness.operator import Operator
from harness.records import originals
from harness.verifying import Captured, converters
from rig.process import wait_for

DROP_NOTE = ["--rule", "field-removed", "--column", "note"]


def expect(gate, topic, *words):
    """Gives a permit, and waits until the sidecar has read it."""
    permit = Operator(gate).json("changes", "expect", "--topic", topic, *words)
    wait_for("the sidecar", lambda: ("permit-given", permit["id"]) in audited(gate))
    return permit


def audited(gate):
    entries = reversed(Admin(gate).get("audit")["entries"])
    return [(it["action"], it["permit"]) for it in entries]


@pytest.mark.quick
def test_a_permit_lets_one_migration_through_and_is_audited(kafka, gate, topic, raw):
    producer, operator = raw(gate, topic, "idempotent"), Operator(gate)
    producer.produce([good(1)])
    permit = expect(gate, topic, *DROP_NOTE, "--for", "2h")
    assert operator.json("changes", "permits", "--topic", topic) == [
        {key: permit[key] for key in ("id", "topic", "rules", "columns", "expires", "by")}
    ]
    producer.produce([with_dropped_column(2), good(3)])
    assert operator.json("changes", "permits", "--topic", topic) == []
    assert audited(gate)[-2:] == [("permit-given", permit["id"]), ("change-approved", permit["id"])]
    assert Admin(gate).get("audit")["entries"][0]["by"] == "ada"

    assert kafka.stored(topic) == [good(1), with_dropped_column(2), good(3)]


@pytest.mark.parametrize("fate", ["another change", "withdrawn", "expired"])
def test_nothing_else_gets_through(kafka, gate, topic, raw, fate):
    producer, operator = raw(gate, topic), Operator(gate)
    producer.produce([good(1)])
    permit = expect(gate, topic, *DROP_NOTE, "--for", "1s" if fate == "expired" else "1h")
    if fate == "withdrawn":
        operator.run("changes", "withdraw", permit["id"])
        wait_for("the sidecar", lambda: ("permit-withdrawn", permit["id"]) in audited(gate))
        assert "no permit" in operator.run("changes", "withdraw", permit["id"], code=2)
    elif fate == "expired":
        time.sleep(1.1)
    event = with_widened_id(2) if fate == "another change" else with_dropped_column(2)
    producer.produce([event])
    assert originals(kafka.dead_letters(gate, topic)) == [event]
    assert len(operator.json("changes", "permits", "--topic", topic)) == (fate == "another change")


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("--rule field-removed", "name the column with --column"),
        ("--rule malformed --column a", "malformed"),
        ("--rule field-removed --column a --for 31d", "30 days"),
    ],
)
def test_a_permit_that_could_not_be_meant_is_refused(gate, topic, words, complaint):
    said = Operator(gate).run("changes", "expect", "--topic", topic, *words.split(), code=2)
    assert complaint in said


def test_two_sidecars_share_one_use(kafka, new_gate, name, raw, background):
    first, topic = new_gate(kafka), kafka.create_topic(name)
    shared = {"state_topic": first.state_topic, "dead_letter_topic": first.dead_letter_topic}
    gates = [first, new_gate(kafka, **shared)]
    producers = [raw(it, topic, "idempotent") for it in gates]
    producers[0].produce([good(0)])
    permit = expect(first, topic, *DROP_NOTE)
    wait_for("the other", lambda: ("permit-given", permit["id"]) in audited(gates[1]))
    list(background.map(lambda it: it.produce([with_dropped_column(1)]), producers))
    assert kafka.stored(topic) == [good(0), *[with_dropped_column(1)] * 2]
    assert audited(first) == [("permit-given", permit["id"]), ("change-approved", permit["id"])]


@pytest.mark.parametrize("form", ["avro", "connect_json"])
def test_one_permit_covers_a_required_column_that_is_dropped_right_after_writes(
    kafka, new_gate, connect, postgres, form
):
    """Debezium no longer finds the column in the catalog, and calls it optional in those writes."""
    name, gate = f"dropped_{form}", new_gate(kafka)
    with closing(Captured(kafka, gate, connect, postgres, name)) as shop:
        topic = kafka.create_topic(shop.topic("orders"), partitions=3)
        shop.sql.execute("CREATE TABLE orders (id int PRIMARY KEY, n int, note int NOT NULL)")
        shop.sql.execute("INSERT INTO orders SELECT it, 0, 0 FROM generate_series(1, 9) it")
        shop.capture(converters(gate, form))
        permit = expect(gate, topic, *DROP_NOTE)
        update = "UPDATE orders SET n = n + 1"
        shop.sql.execute(f"{update}; ALTER TABLE orders DROP note; {update}")
        wait_for(
            "its events", lambda: len(kafka.stored(topic) + kafka.dead_letters(gate, topic)) == 27
        )
        assert kafka.dead_letters(gate, topic) == []
        assert audited(gate)[-2:] == [("change-approved", permit["id"])] * 2
        assert shop.operator.json("changes", "permits") == []
        assert shop.verify("orders")["outcome"] == "equal"


def test_check_database_foretells_each_table_and_prints_the_permit_that_frees_one(
    kafka, new_gate, connect, database
):
    name, gate = f"foretold_{database.kind}", new_gate(kafka, start=False)
    gate.write_policy("all", {"topics": [f"{name}.*"], "mode": "adapt"})
    gate.start()
    changes = {
        "flows": "ADD extra int",
        "adapted": "DROP note",
        "held": "DROP region",
        "permitted": "DROP region",
    }
    pipeline = ["--kafka", kafka.bootstrap, "--state-topic", gate.state_topic]
    with (
        closing(Captured(kafka, gate, connect, database, name)) as shop,
        empty_database(database, f"{name}_ci") as sql,
    ):
        for each in (shop.sql, sql):
            for table in changes:
                each.execute(
                    f"CREATE TABLE {table} (id int PRIMARY KEY, note int, region int NOT NULL)"
                )
                each.execute(f"INSERT INTO {table} VALUES (1, 1, 1)")
        sql.execute("CREATE TABLE streaming (id serial PRIMARY KEY)")
        shop.capture(converters(gate, "avro"))
        for table, change in changes.items():
            sql.execute(f"ALTER TABLE {table} {change}")

        def foretold():
            found = findings(database, f"{name}_ci", *pipeline)
            return {it["topic"].rpartition(".")[2]: it for it in found if it["changes"]}

        found = foretold()
        verdicts = {"flows": "flows", "adapted": "adapted", "held": "held", "permitted": "held"}
        assert {table: it["verdict"] for table, it in found.items()} == verdicts
        assert "fill = { " in str(found["held"]["notes"])
        command = found["permitted"]["expect"]
        assert command in check(database, f"{name}_ci", *pipeline).stdout
        shop.operator.run(*shlex.split(command)[1:])
        assert foretold()["permitted"]["verdict"] == "flows"

        for table, change in changes.items():
            shop.sql.execute(f"ALTER TABLE {table} {change}")
            shop.sql.execute(
                f"UPDATE {table} SET id = id, {'region' if table == 'adapted' else 'note'} = 2"
            )

        def outcome(table):
            stored, topic = kafka.stored(shop.topic(table)), shop.topic(table)
            if kafka.dead_letters(gate, topic):
                return "held"
            return len(stored) == 2 and ("adapted" if meaning.is_adapted(stored[1]) else "flows")

        seen = {table: wait_for(table, lambda it=table: outcome(it)) for table in changes}
        assert seen == verdicts | {"permitted": "flows"}
