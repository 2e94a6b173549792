"""`verify` on tables of every shape, in each converter's format."""

import json
from contextlib import closing

import pytest

from harness.verifying import Captured, causes, differences, not_compared

HOSTILE = ["it's", "a\\", "') OR 1=1 --", "?{fn x}", "É😀", "b ", "Zed", "apple", '"; DROP TABLE x']


@pytest.fixture(scope="module")
def db(kafka, _shared_gate, _worker, database):
    name = f"shapes_{database.kind}"
    with closing(Captured(kafka, _shared_gate, _worker, database, name)) as db:
        if db.is_postgres:
            text, large, odd = 'varchar(40) COLLATE "en-x-icu"', "text", '"Odd+Name"'
        else:
            text, large, odd = "varchar(40) COLLATE utf8mb4_0900_ai_ci", "longtext", "`Odd+Name`"
        db.odd = odd
        for table in (
            f"names (region {text}, id int, n int, PRIMARY KEY (region, id))",
            "log (what varchar(10), n int)",
            *(f"{it} (id int PRIMARY KEY, n int)" for it in ("shard_1", "shard_2", "shard_3")),
            *(f"{it} (id int PRIMARY KEY, n int)" for it in ("emptied", "expired", "grown", odd)),
            "defaults (id int PRIMARY KEY, n int DEFAULT 5)",
            "people (id int PRIMARY KEY, email varchar(20), secret varchar(20), pin varchar(9))",
            f"files (id int PRIMARY KEY, n int, body {large})",
        ):
            db.sql.execute(f"CREATE TABLE {table}")
        if db.is_postgres:
            db.sql.execute("ALTER TABLE log REPLICA IDENTITY FULL")
            db.sql.execute("ALTER TABLE people REPLICA IDENTITY FULL")
            db.sql.execute("ALTER TABLE files ALTER body SET STORAGE EXTERNAL")
        for region in HOSTILE:
            db.sql.execute("INSERT INTO names VALUES (%s, 1, 0), (%s, 2, 0)", (region, region))
        db.sql.execute("INSERT INTO log VALUES ('a', 1), ('a', 1), ('b', NULL)")
        db.sql.execute("INSERT INTO people VALUES (1, 'a@x', 's', '1234'), (2, 'b@x', 's', '1')")
        for table in ("shard_1", "shard_2", "emptied", "expired", "grown", "defaults", odd):
            db.sql.execute(f"INSERT INTO {table} VALUES (1, 1), (2, 2), (3, 3)")
        db.capture(
            {
                "message.key.columns": r".*\.people:email",
                "column.exclude.list": r".*\.people\.secret",
                "column.mask.with.4.chars": r".*\.people\.pin",
                "transforms": "shards",
                "transforms.shards.type": "io.debezium.transforms.ByLogicalTableRouter",
                "transforms.shards.topic.regex": r"(.*)\.shard_\d",
                "transforms.shards.topic.replacement": "$1.shards",
            }
        )
        yield db


def test_text_keys_under_a_collation_are_paged_ranged_and_repaired_as_literals(db):
    # This rate makes pages of 15 rows.
    assert db.verify("names", "--rate", 15)["in_table"]["rows"] == 2 * len(HOSTILE)
    db.unlogged("UPDATE names SET n = 9 WHERE id = 1", "DELETE FROM names WHERE id = 2")
    report = db.verify("names", "--from", "apple", "--to", "j", code=1)
    assert {it[1] for it in differences(report)} == {"apple", "b ", "É😀", "it's"}
    assert (report["different"], report["extra"], report["is_key_range"]) == (4, 4, True)

    db.sql.execute("INSERT INTO names VALUES ('untouched', 1, 0)")
    repair = db.verify("names", "--repair")["repair"]
    assert (repair["deleted"], repair["snapshotted"]) == (len(HOSTILE), len(HOSTILE))
    assert not repair["whole_tables"]
    events = [
        json.loads(it.value)["payload"] for it in db.kafka.stored(db.topic("names")) if it.value
    ]
    again = [it["after"]["region"] for it in events if it["source"]["snapshot"] == "incremental"]
    assert sorted(again) == sorted(HOSTILE)


def test_a_table_with_an_odd_name_is_repaired(db):
    db.unlogged(f"UPDATE {db.odd} SET n = 9 WHERE id = 2")
    assert db.verify("Odd*", "--repair")["repair"]["snapshotted"] == 1


def test_a_table_with_no_key_is_a_multiset(db):
    db.sql.execute("INSERT INTO log VALUES ('a', 1), ('c', 2), ('c', 2)")
    db.sql.execute("UPDATE log SET n = 7 WHERE what = 'b'")
    db.sql.execute("DELETE FROM log WHERE what = 'c'")
    assert db.verify("log", settle="30s")["in_topic"]["rows"] == 4
    db.unlogged("INSERT INTO log VALUES ('a', 1), ('a', 1)", "DELETE FROM log WHERE what = 'b'")
    report = db.verify("log", "--show-values", "--repair", code=1)
    found = [(it["kind"], it["rows"], it["values"]["topic"]) for it in report["differences"]]
    assert found == [("missing", 2, {"what": "a", "n": 1}), ("extra", 1, {"what": "b", "n": 7})]
    assert "no key" in report["repair"]["left"][0]["reason"]


def test_shards_with_the_same_keys_are_told_apart(db):
    report = db.verify("shards")
    assert (len(report["tables"]), report["in_topic"]["rows"]) == (2, 6)
    db.unlogged("UPDATE shard_2 SET n = 9 WHERE id = 1", "DELETE FROM shard_1 WHERE id = 1")
    report = db.verify("shards", code=1)
    found = [(it["kind"], it["table"].split(".")[1]) for it in report["differences"]]
    assert found == [("extra", "shard_1"), ("different", "shard_2")]
    report = db.verify("shards", "--exclude-table", "shard_2", "--repair")
    assert (report["repair"]["deleted"], report["repair"]["snapshotted"]) == (1, 0)
    db.verify("shards", "--repair")

    db.unlogged("INSERT INTO shard_3 VALUES (1, 1)")
    assert db.verify("shards", code=1)["not_compared"][0]["table"].endswith(".shard_3")


def test_a_skipped_truncate_is_named_and_repaired(db):
    db.sql.execute("TRUNCATE emptied")
    db.sql.execute("INSERT INTO emptied VALUES (3, 30)")
    report = db.verify("emptied", code=1)
    assert differences(report) == [("extra", 1), ("extra", 2)]
    assert causes(report) == ["skipped-truncate"] * 2
    assert db.verify("emptied", "--repair")["in_topic"]["rows"] == 1


def test_an_expired_start_is_named_and_repaired(db):
    db.kafka.expire(db.topic("expired"), before=2)
    report = db.verify("expired", "--limit", 1, code=1)
    assert (report["missing"], causes(report)) == (2, ["expired-start"])
    db.verify("expired", "--repair")


def test_a_default_in_place_of_null_is_named(db):
    db.sql.execute("INSERT INTO defaults VALUES (4, NULL), (5, 5)")
    report = db.verify("defaults", code=1)
    assert (differences(report), causes(report)) == ([("different", 4, "n")], ["default-for-null"])


def test_rows_from_before_a_column_are_equal_only_if_a_reader_would_get_their_value(db):
    db.sql.execute("ALTER TABLE grown ADD a int, ADD b int NOT NULL DEFAULT 5")
    assert "events lack it" in not_compared(db.verify("grown", code=1))["b"]
    db.sql.execute("INSERT INTO grown VALUES (4, 4, 4, 4)")
    db.verify("grown")
    db.unlogged("UPDATE grown SET b = 6 WHERE id = 1")
    report = db.verify("grown", code=1)
    assert (differences(report), causes(report)) == ([("different", 1, "b")], ["column-added"])
    db.verify("grown", "--repair")


def test_the_connectors_key_exclusions_and_masks_are_followed(db):
    report = db.verify("people", code=1)
    assert (report["outcome"], list(not_compared(report))) == ("incomplete", ["pin"])
    assert [it["column"] for it in report["excluded"]] == ["secret"]
    db.verify("people", "--exclude-column", "people.pin")
    report = db.verify("people", "--exclude-column", "pin", code=1, connect=False)
    assert list(not_compared(report)) == ["secret"]
    db.sql.execute("INSERT INTO people VALUES (3, 'a@x', 's', '1')")
    report = db.verify("people", "--exclude-column", "pin", code=1)
    assert "several rows have one key" in report["not_compared"][0]["reason"]


def test_large_rows_and_toast_placeholders_are_folded_and_repaired(db):
    db.sql.execute("INSERT INTO files VALUES (1, 0, repeat('x', 9000))")
    db.sql.execute("UPDATE files SET n = 1 WHERE id = 1")
    body = "".join(f"{it * 2654435761 % 2**32:08x}" for it in range(400_000))
    db.sql.execute("INSERT INTO files VALUES (2, 0, %s), (3, 0, %s)", (body, body))
    db.drain()
    assert any(it.is_chunk for it in db.kafka.stored(db.topic("files")))
    db.verify("files")
    db.kafka.expire(db.topic("files"), before=1)
    db.unlogged("UPDATE files SET body = concat(body, '.') WHERE id = 2")
    db.unlogged("DELETE FROM files WHERE id = 3")
    report = db.verify("files", code=1)
    lost = [("unavailable", 1, "body")] if db.is_postgres else []
    assert differences(report) == [("extra", 3), ("different", 2, "body"), *lost]
    db.verify("files", "--repair")


def test_what_cannot_run_exits_2_and_says_why(db):
    def error(*words):
        return db.operator.run("verify", *words, code=2)

    assert "no topic `none.*`" in error(*db.source, "--topic", "none.*")
    assert "--postgres URL or --mysql URL" in error("--topic", "x")
    assert "cannot read the database" in error(db.source[0], db.source[1] + "x", "--topic", "x")
    assert "--from for `id`" in error(*db.arguments("grown")[1:], "--from", "1; DROP")
    own = ["--topic", f"__debezium-heartbeat.{db.name}"]
    assert "no topic that matches holds a table" in error(*db.source, *own)
