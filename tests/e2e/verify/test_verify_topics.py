"""`verify` on topics with a past, and the cases in which its repair must not delete."""

import json
import os
import pty
import subprocess
import termios
from contextlib import closing, suppress

import pytest
from confluent_kafka import Producer

from harness.operator import Operator, finish
from harness.relay import Spoil
from harness.verifying import Captured, differences, not_compared, transforms
from rig.headgate import BINARY

FLATTEN = {"type": "io.debezium.transforms.ExtractNewRecordState"}
ROUTER = {"type": "io.debezium.transforms.ByLogicalTableRouter", "topic.regex": r"(.*)_\d"}
ROUTER["topic.replacement"] = "$1"
MERGE = {"type": "org.apache.kafka.connect.transforms.RegexRouter", "regex": r"(.*)_\d"}
MERGE["replacement"] = "$1"
BY_N = [
    {"type": "org.apache.kafka.connect.transforms.ValueToKey", "fields": "n"},
    {"type": "org.apache.kafka.connect.transforms.ExtractField$Key", "field": "n"},
]
PLAIN = (
    *("emptied", "spread", "raced", "blocked", "grown"),
    *("private", "flat", "by_n", "shard_1", "shard_2", "merged", "anonymous_1", "anonymous_2"),
)


@pytest.fixture(scope="module")
def db(kafka, _shared_gate, _worker, postgres):
    with closing(Captured(kafka, _shared_gate, _worker, postgres, "pasts")) as db:
        kafka.create_topic(db.topic("emptied"), partitions=4)
        for table in (*PLAIN, "shard_3", "merged_1"):
            db.sql.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, n int)")
        for table in PLAIN:
            db.sql.execute(f"INSERT INTO {table} SELECT n, n % 2 FROM generate_series(1, 20) n")
        db.sql.execute("""
            INSERT INTO merged_1 VALUES (100, 1);
            CREATE TABLE parted (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
            CREATE TABLE parted_1 PARTITION OF parted FOR VALUES FROM (0) TO (10);
            CREATE TABLE parted_2 PARTITION OF parted FOR VALUES FROM (10) TO (20);
            INSERT INTO parted VALUES (1, 1), (2, 2), (11, 11);
            CREATE TABLE hostile (id text PRIMARY KEY, "n\x1b[2J" text)""")
        steps = {
            "flat": [FLATTEN],
            "by_n": [FLATTEN, *BY_N],
            r"shard_\d": [ROUTER],
            r"parted_\d": [MERGE],
            r"merged(_\d)?": [FLATTEN, MERGE],
            r"anonymous_\d": [ROUTER],
            "anonymous": [FLATTEN],
        }
        db.capture({"skipped.operations": "none"} | transforms(steps))
        yield db


def left(report):
    """Why a repair that has deleted nothing left rows."""
    assert report["repair"]["deleted"] == 0
    return " ".join(it["reason"] for it in report["repair"]["left"])


def test_a_truncate_in_one_partition_empties_them_all(db):
    db.sql.execute("UPDATE emptied SET n = 5 WHERE id < 9")
    db.sql.execute("BEGIN; INSERT INTO emptied SELECT generate_series(30, 40); TRUNCATE emptied")
    db.sql.execute("INSERT INTO emptied SELECT generate_series(15, 34); COMMIT")
    db.unlogged("INSERT INTO emptied VALUES (1, 5)", "DELETE FROM emptied WHERE id = 15")
    assert differences(db.verify("emptied", code=1)) == [("missing", 1), ("extra", 15)]


def test_keys_that_moved_to_new_partitions_are_folded_and_repaired(db):
    topic = db.topic("spread")
    db.kafka.add_partitions(topic, 4)
    db.worker.restart_task(db.name)
    db.sql.execute("UPDATE spread SET n = 5 WHERE id <= 10; DELETE FROM spread WHERE id % 5 = 0")
    assert db.verify("spread")["in_topic"]["rows"] == 16
    assert len({it.partition for it in db.kafka.stored(topic)}) > 1
    db.unlogged("DELETE FROM spread WHERE id % 2 = 0")
    assert db.verify("spread", "--repair")["repair"]["deleted"] == 8


def test_a_row_that_comes_back_while_its_delete_is_written_survives(db, relay):
    db.unlogged("DELETE FROM raced WHERE id IN (1, 2)")
    operator = Operator(db.gate, kafka=relay.bootstrap)
    with relay.fault(db.topic("raced"), Spoil.HOLD) as fault:
        repair = operator.start(*db.arguments("raced"), "--settle", "0s", "--repair", "--json")
        fault.wait_until_hit()
        db.sql.execute("INSERT INTO raced VALUES (1, 77)")
        db.drain()
    report = json.loads(finish(repair))
    assert (report["repair"]["deleted"], report["in_topic"]["rows"]) == (1, 19)
    assert report["repair"]["left"] == [{"keys": 1, "reason": "a newer event came meanwhile"}]


def test_events_behind_an_open_transaction_are_no_difference_and_aborted_ones_are_void(db):
    topic = db.topic("blocked")
    first = db.kafka.stored(topic)[0]
    producer = Producer({"bootstrap.servers": db.kafka.bootstrap, "transactional.id": topic})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, None, first.key)
    assert producer.flush(30) == 0
    db.sql.execute("UPDATE blocked SET n = 9 WHERE id = 2")
    db.drain()
    report = db.verify("blocked", code=1, settle="1s")
    producer.abort_transaction()
    assert report["outcome"] == "incomplete"
    assert "open transaction" in not_compared(report)["public.blocked"]
    assert db.verify("blocked", settle="30s")["in_topic"]["rows"] == 20


def test_the_delete_of_an_old_row_does_not_pass_for_the_newest_schema(db):
    db.sql.execute("ALTER TABLE grown ADD b int NOT NULL DEFAULT 5")
    db.sql.execute("INSERT INTO grown VALUES (50, 0, 6)")
    db.unlogged("DELETE FROM grown WHERE id < 15")
    assert db.verify("grown", "--repair")["repair"]["deleted"] == 14


def test_a_partitioned_table_is_compared_on_one_topic(db):
    db.sql.execute("UPDATE parted SET id = 12 WHERE id = 2")
    assert db.verify("parted")["in_topic"]["rows"] == 3
    db.unlogged("UPDATE parted SET id = 3 WHERE id = 11")
    assert differences(db.verify("parted", code=1)) == [("missing", 3), ("extra", 11)]


def test_a_routed_table_of_which_no_event_came_is_named(db):
    db.unlogged("INSERT INTO shard_3 VALUES (1, 1)")
    assert list(not_compared(db.verify("shard", code=1))) == ["public.shard_3"]
    assert db.verify("shard", "--exclude-table", "shard_3")["in_topic"]["rows"] == 40


def test_rows_that_may_be_another_tables_are_not_deleted(db):
    assert "name no table" in left(db.verify("merged", "--repair", code=1))
    assert "name no table" in left(db.verify("merged", "--repair", code=1, connect=False))
    both = ["--table", "public.merged", "--table", "public.merged_1"]
    assert db.verify("merged", *both)["in_topic"]["rows"] == 21
    one = ["--table", "public.anonymous_1"]
    assert "another shard" in left(db.verify("anonymous", "--repair", *one, code=1, connect=False))


def test_a_key_that_other_rows_share_gets_no_tombstone(db):
    db.unlogged("DELETE FROM by_n WHERE id IN (1, 2)")
    report = db.verify("by_n", "--repair", code=1)
    assert differences(report) == [("extra", 1), ("extra", 2)]
    assert "is not the row's" in left(report)


def test_another_database_with_the_same_tables_is_not_taken_for_the_source(db, new_shop):
    other = new_shop("pasts_copy")
    other.sql.execute(
        "CREATE TABLE flat (id int PRIMARY KEY, n int); CREATE TABLE private (LIKE flat)"
    )
    other.sql.execute("SELECT pg_create_logical_replication_slot('pasts_copy', 'pgoutput')")
    for table in ("flat", "private"):
        words = ["--postgres", db.server.url(other.name), *db.arguments(table)[3:]]
        report = db.operator.json("verify", *words, "--settle", "0s", "--repair", code=1)
        assert (report["outcome"], left(report)) == ("incomplete", "")
        assert "`pasts`, and this is `pasts_copy`" in not_compared(report)[f"public.{table}"]


def test_select_is_enough_and_what_a_role_cannot_see_is_named(db):
    def verify(code):
        url = db.server.url(db.name).replace("//postgres@", "//pasts_reader@")
        return db.operator.json(
            "verify", "--postgres", url, "--topic", db.topic("private"), code=code
        )

    db.sql.execute("CREATE ROLE pasts_reader LOGIN")
    assert "permission denied" in not_compared(verify(1))[None]
    db.sql.execute("GRANT SELECT ON private TO pasts_reader")
    assert verify(0)["in_table"]["rows"] == 20
    db.sql.execute("ALTER TABLE private ENABLE ROW LEVEL SECURITY")
    assert "row-level security" in not_compared(verify(1))["public.private"]


def test_a_connector_that_cannot_answer_a_signal_gets_none(db, tmp_path):
    db.unlogged("UPDATE flat SET n = 9 WHERE id = 1")
    signals = db.kafka.stored(f"signals.{db.name}")
    usual = {"connector.class": "PostgresConnector", "topic.prefix": db.name}
    table = {"signal.data.collection": "public.watermarks"}
    for settings, reason in [
        ({}, "give it signal.data.collection"),
        (table, "add kafka to signal.enabled.channels"),
        (table | {"signal.enabled.channels": "source,kafka"}, "no signal topic `pasts-signal`"),
    ]:
        (file := tmp_path / "connector.json").write_text(json.dumps(usual | settings))
        more = ["--repair", "--connector-file", file]
        assert reason in left(db.verify("flat", *more, code=1, connect=False))
    db.worker.pause(db.name)
    report = db.verify("flat", "--repair", code=1, settle="0s")
    db.worker.resume(db.name)
    assert "is not running" in left(report)
    assert db.kafka.stored(f"signals.{db.name}") == signals


def test_a_terminal_gets_a_bar_and_no_control_character_from_the_data(db):
    db.sql.execute("INSERT INTO hostile VALUES (%s, '')", ["\x1b]0;x\x07\u202e\x9b\n"])
    db.drain()
    db.unlogged('UPDATE hostile SET "n\x1b[2J" = id')
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 100))
    flags = [f"--{it.replace('_', '-')}={db.gate.flags[it]}" for it in ("kafka", "state_topic")]
    words = [BINARY, *db.arguments("hostile"), *flags, "--settle=0s", "--show-values"]
    shown = b""
    with subprocess.Popen(words, stdout=terminal, stderr=terminal, env={"TERM": "xterm"}) as verify:
        os.close(terminal)
        with suppress(OSError):
            while part := os.read(screen, 4096):
                shown += part
    os.close(screen)
    bar, _, report = shown.decode().rpartition("\x1b[2K")
    assert verify.returncode == 1
    assert "waiting for rows that differed" in bar
    assert report.startswith(f"{db.topic('hostile')}: DIFFERENT")
    assert r"in n\u{1b}[2J" in report
    assert report.replace("\r\n", "").isprintable()
