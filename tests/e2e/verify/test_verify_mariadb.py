"""`verify` on MariaDB, with claim checks, a user with few rights, and the wrong server."""

import random
from contextlib import closing

import pytest

from harness.operator import Operator
from harness.verifying import Captured, differences, not_compared
from rig.headgate import Headgate


@pytest.fixture(scope="module")
def db(kafka, _worker, mariadb, tmp_path_factory):
    home = tmp_path_factory.mktemp("maria")
    (home / "store").mkdir()
    own = {"state_topic": "maria.state", "dead_letter_topic": "maria.dead-letters"}
    with closing(Headgate(home, kafka.bootstrap, store=home / "store", **own)) as gate:
        gate.start()
        with closing(Captured(kafka, gate, _worker, mariadb, "maria")) as db:
            kafka.create_topic(
                db.topic("files"), cleanup_policy="compact", max_message_bytes=50_000
            )
            kafka.create_topic(db.topic("orders"), partitions=3)
            db.sql.execute("CREATE TABLE files (id int PRIMARY KEY, body longtext)")
            for table in ("orders", "private"):
                db.sql.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, total decimal(9,2))")
                db.sql.execute(f"INSERT INTO {table} SELECT seq, seq FROM seq_1_to_20")
            db.capture({"skipped.operations": "none"})
            yield db


def test_a_truncate_is_followed_and_faults_are_named_and_repaired(db):
    db.sql.execute("TRUNCATE orders; INSERT INTO orders SELECT seq, seq FROM seq_11_to_40")
    db.unlogged(
        "UPDATE orders SET id = 1 WHERE id = 11", "UPDATE orders SET total = 12.01 WHERE id = 12"
    )
    found = differences(db.verify("orders", code=1))
    assert found == [("missing", 1), ("extra", 11), ("different", 12, "total")]
    db.verify("orders", "--repair")


def test_claim_checks_are_followed_into_the_store(db):
    body = random.Random(1).randbytes(100_000).hex()
    db.sql.execute("INSERT INTO files VALUES (1, %s), (2, %s)", (body, body))
    db.drain()
    assert all("headgate.claim.id" in dict(it.headers) for it in db.kafka.stored(db.topic("files")))
    db.unlogged("DELETE FROM files WHERE id = 1", "UPDATE files SET body = concat(body, '.')")
    found = db.verify("files", "--repair")["repair"]["found"]
    assert found == {"missing": 0, "extra": 1, "different": 1}
    assert "--store" in Operator(db.gate, store=None).run(*db.arguments("files"), code=2)


def test_a_column_that_the_user_may_not_read_is_named(db):
    def verify(*more, code):
        url = db.server.url(db.name).replace("//root@", "//reader@")
        words = ["verify", "--mysql", url, "--topic", db.topic("private"), *more]
        return db.operator.json(*words, code=code)

    user = "reader@localhost"
    db.sql.execute(f"CREATE USER {user}; GRANT SELECT (id) ON private TO {user}")
    assert not_compared(verify(code=1)) == {"total": "this user may not read it"}
    verify("--exclude-column", "total", code=0)
    db.sql.execute(f"GRANT SELECT ON private TO {user}")
    assert not verify(code=0)["excluded"]


def test_a_repair_deletes_nothing_for_a_server_that_is_not_the_source(db, mysql):
    db.sql.execute("UPDATE private SET total = 0 WHERE id = 1")
    db.drain()
    with closing(mysql.connect("mysql")) as sql:
        sql.execute("CREATE DATABASE maria")
        sql.execute("CREATE TABLE maria.private (id int PRIMARY KEY, total decimal(9,2))")
    words = ["--mysql", mysql.url("maria"), "--topic", db.topic("private"), "--settle", "0s"]
    repair = db.operator.json("verify", *words, "--repair", code=1)["repair"]
    words += ["--connect", db.worker.url]
    by_offset = db.operator.json("verify", *words, "--repair", code=1)["repair"]
    mysql.drop("maria")
    assert (repair["found"]["extra"], repair["deleted"], by_offset["deleted"]) == (20, 0, 0)
    assert "does not hold the topic's newest event" in repair["left"][0]["reason"]
    assert "transactions that this database lacks" in by_offset["left"][0]["reason"]
