"""`verify` on every column type, under each of Debezium's modes and in each format."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from harness.registry_port import RegistryPort
from harness.topics import unique
from harness.verifying import Captured, differences
from rig.headgate import Headgate
from rig.process import wait_for

SETTINGS = (
    "time.precision.mode",
    "decimal.handling.mode",
    "binary.handling.mode",
    "interval.handling.mode",
    "hstore.handling.mode",
    "bigint.unsigned.handling.mode",
)
# One connector each. MySQL's connector refuses the last.
MODES = [
    ("adaptive_time_microseconds", "precise", "bytes", "numeric", "json", "long"),
    ("connect", "double", "hex", "string", "map", "precise"),
    ("structured", "string", "base64", "numeric", "json", "precise"),
    ("isostring", "precise", "base64-url-safe", "string", "map", "precise"),
    ("nanoseconds", "string", "bytes", "numeric", "map", "long"),
    ("microseconds", "double", "hex", "string", "json", "long"),
    ("adaptive", "precise", "bytes", "numeric", "json", "long"),
]
FORMATS = ("plain", "avro", "schemas")
# Each turn gives every connector the next format.
TURNS = range(len(FORMATS) if os.environ.get("ALL_TYPE_FORMATS") else 1)
STREAMED = 1000

POSTGRES_TYPES = """
    CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION isn; CREATE EXTENSION ltree;
    CREATE TYPE mood AS ENUM ('ok', 'OK', 'a,b', 'it''s', '');
    CREATE TYPE pair AS (a integer, b text);
    CREATE DOMAIN price AS numeric(8,2);
    CREATE DOMAIN feeling AS mood;
    CREATE DOMAIN code AS varchar(5);
    CREATE DOMAIN moment AS timestamp(3);
    CREATE PUBLICATION dbz_publication FOR ALL TABLES
"""
# Those that Debezium has a placeholder for, each with a value that is stored out of line.
TOASTED = {
    "text": "repeat('x', 9000)",
    "jsonb": "to_jsonb(repeat('x', 9000))",
    "bytea": "repeat('x', 9000)::bytea",
    "hstore": "hstore('a', repeat('x', 9000))",
    "text[]": "ARRAY[repeat('x', 9000)]",
    "jsonb[]": "ARRAY[to_jsonb(repeat('x', 9000))]",
    "integer[]": "array_fill(1, '{3000}')",
    "bigint[]": "array_fill(1, '{3000}')",
    "uuid[]": "array_fill(gen_random_uuid(), '{600}')",
}
# Tables whose keys have these columns. An `unwritable` key has no literal in SQL.
KEYS = {
    "postgres": {
        "paged": "a_bool a_int8 a_oid a_char a_text a_citext a_uuid a_enum a_bytea a_bits a_date"
        " a_time3 a_timestamp3 a_timestamptz a_inet a_ltree a_numeric a_domain",
        "unpaged": "a_real a_double a_jsonb a_int4range a_tstzrange",
        "unwritable": "an_enum_domain a_interval",
    },
    "mysql": {
        "paged": "a_tinyint1 u_bigint a_decimal a_char a_latin1 a_utf16 a_binary a_bit a_time"
        " a_required_timestamp a_year",
        "unpaged": "a_enum a_set a_double a_date a_datetime3",
    },
}
# A sink's column in the other database, where the source's type is not known there.
COPIES = {
    "postgres": {
        "a_bool": ("BIT(1)", "1"),
        "a_real": ("FLOAT", "1.2345678"),
        "a_money": ("DECIMAL(19,2)", "1234.56"),
        "a_char": ("CHAR(6)", "'ab'"),
        "a_uuid": ("CHAR(36)", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'"),
        "a_json": ("JSON", """'{"a":1}'"""),
        "a_jsonb": ("LONGTEXT", "'[12345678901234567890.01]'"),
        "a_bytea": ("LONGBLOB", "X'00fbff'"),
        "a_bits": ("BIT(10)", "513"),
        "a_time": ("TIME(6)", "'10:15:30.001'"),
        "a_timestamptz": ("DATETIME(6)", "'2024-02-29 08:15:30.000001'"),
        "a_hstore": ("JSON", """'{"a": "1", "b": null}'"""),
        "a_point": ("POINT", "POINT(1.5, 2)"),
        "numerics": ("JSON", "'[12.30, null]'"),
    },
    "mysql": {
        "a_boolean": ("boolean", "true"),
        "u_bigint": ("numeric(20)", "9223372036854775807"),
        "a_float": ("real", "1.23456"),
        "a_char": ("char(6)", "'ab'"),
        "a_set": ("text", "'x,z'"),
        "a_json": ("jsonb", """'{"a":1}'"""),
        "a_binary": ("bytea", "'\\x00fbff00'"),
        "a_bits": ("bit(10)", "B'1000000001'"),
        "a_time6": ("interval", "'10:15:30.001'"),
        "a_timestamp": ("timestamptz", "'2024-02-29 12:15:30+02'"),
        "a_year": ("integer", "2155"),
        "a_point": ("point", "'(1.5,2)'"),
    },
}


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    values: Sequence[str] = ()
    lost_under: frozenset[str] = frozenset()


def read_columns(kind):
    text = Path(__file__).with_name(f"types.{kind}.txt").read_text()
    lost_under = frozenset()
    for line in re.sub(r"\n +", " ", text).splitlines():
        if heading := re.fullmatch(r"\[lost: (.*)\]", line):
            lost_under = frozenset(heading[1].split())
        elif line and not line.startswith("--"):
            head, *values = line.split(" | ")
            yield Column(*head.split(" ", 1), values, lost_under)


class Types(Captured):
    """Each table has rows that were snapshotted, and the same again that were streamed."""

    def prepare(self, turn):
        columns = list(read_columns(self.server.kind))
        self.columns = {it.name: it for it in columns if not it.lost_under}
        self.lost = [it for it in columns if it.lost_under]
        self.changed = [it for it in self.columns.values() if it.values]
        self.keys = {
            table: [self.columns[name] for name in names.split()]
            for table, names in KEYS[self.server.kind].items()
        }
        self.sql.execute(POSTGRES_TYPES if self.is_postgres else "SET sql_mode = ''")
        self.sql.execute("SET TIME ZONE 'UTC'" if self.is_postgres else "SET time_zone = '+00:00'")
        self.create("wide", self.columns.values())
        self.create("missed", self.changed)
        self.create("lost", self.lost)
        for table, keys in self.keys.items():
            self.create(table, [*keys, Column("n", "int")], key=[*(it.name for it in keys), "id"])
        copied = [self.columns[name] for name in COPIES[self.server.kind]]
        self.create("copied", copied)
        self.insert("copied", 1, {it.name: it.values[0] for it in copied})
        self.fill(0)
        for at, column in enumerate(self.changed):
            self.insert("missed", at, {column.name: column.values[0]})
        if self.is_postgres:
            self.create_toasted()

        self.connectors = {}
        for at, modes in enumerate(MODES if self.is_postgres else MODES[:-1]):
            self.start(f"{self.name}_{at}", modes, FORMATS[(at + turn) % len(FORMATS)])
        # The connector that has Debezium's default modes.
        self.usual = [*self.connectors][-1 if self.is_postgres else 0]
        self.wait_for_events("wide")
        self.fill(STREAMED)
        if self.is_postgres:
            self.sql.execute("UPDATE large SET n = 1")
        self.insert("wide", 2 * STREAMED, {})
        self.wait_for_events("wide")

    def create(self, table, columns, key=("id",)):
        definitions = "".join(f"{it.name} {it.type}, " for it in columns)
        self.sql.execute(
            f"CREATE TABLE {table} (id int, {definitions}PRIMARY KEY ({','.join(key)}))"
        )

    def create_toasted(self):
        columns = [Column(f"c{at}", it) for at, it in enumerate(TOASTED)]
        self.create("large", [*columns, Column("n", "int")])
        for column in columns:
            self.sql.execute(f"ALTER TABLE large ALTER {column.name} SET STORAGE EXTERNAL")
        self.insert("large", 1, {it.name: TOASTED[it.type] for it in columns})

    def insert(self, table, id, values):
        values = {"id": str(id), **values}
        self.sql.execute(
            f"INSERT INTO {table} ({','.join(values)}) VALUES ({','.join(values.values())})"
        )

    def fill(self, first_id):
        for table, columns in (("lost", self.lost), ("wide", self.columns.values())):
            for at in range(max(len(it.values) for it in columns)):
                values = {it.name: it.values[at] for it in columns if at < len(it.values)}
                self.insert(table, first_id + at, values)
        # Rows that differ in one column of the key each, so that each column's literal decides.
        for table, keys in self.keys.items():
            for column in keys:
                self.insert(table, first_id, {it.name: it.values[it is column] for it in keys})

    def start(self, name, modes, format):
        converter = {
            "": "org.apache.kafka.connect.json.JsonConverter",
            ".schemas.enable": str(format == "schemas"),
        }
        if format == "avro":
            registry = RegistryPort(self.gate).url
            converter = {
                "": "io.confluent.connect.avro.AvroConverter",
                ".schema.registry.url": registry,
            }
        settings = dict(zip(SETTINGS, modes, strict=True)) | {
            "topic.prefix": name,
            "heartbeat.interval.ms": "300",
            "include.unknown.datatypes": "true",
            "include.schema.changes": "false",
            "provide.transaction.metadata": "false",
        }
        if format != "schemas":
            settings["unavailable.value.placeholder"] = "not sent"
        for side in ("key", "value"):
            settings |= {f"{side}.converter{key}": value for key, value in converter.items()}
        self.worker.capture(self.server, self.name, settings, name)
        self.connectors[name] = {*modes[:3], f"unsigned-{modes[-1]}"}

    def topic_of(self, connector, table):
        return connector + self.topic(table).removeprefix(self.name)

    def wait_for_events(self, table):
        [(rows,)] = self.sql.execute(f"SELECT count(*) FROM {table}").fetchall()
        for name in self.connectors:

            def have_arrived(name=name):
                task = self.worker.task(name)
                assert task.get("state") != "FAILED", task["trace"]
                return len(self.kafka.stored(self.topic_of(name, table))) == rows

            wait_for(f"{name} to catch up", have_arrived)

    def compare(self, prefix, table, *more, code=0, connect=True):
        words = ["verify", *self.source, "--topic", self.topic_of(prefix, table), "--no-record"]
        words += ["--connect", self.worker.url] if connect else []
        words += ["--settle", "0s", "--limit", 500, "--show-values", "--json", *more]
        reports = [json.loads(it) for it in self.operator.run(*words, code=code).splitlines()]
        assert not any(it["not_compared"] for it in reports)
        return reports

    def by_connector(self, table, code=0, first=None):
        names = [*self.connectors][:first]
        others = [word for it in names[1:] for word in ("--topic", self.topic_of(it, table))]
        reports = self.compare(names[0], table, *others, code=code)
        assert not any(it["excluded"] for it in reports)
        return zip(names, sorted(reports, key=lambda it: it["topic"]), strict=True)


@pytest.fixture(scope="module")
def registry_gate(kafka, tmp_path_factory):
    """The connectors use only its built-in registry."""
    own = {"state_topic": unique("types"), "dead_letter_topic": unique("types")}
    with closing(Headgate(tmp_path_factory.mktemp("types"), kafka.bootstrap, **own)) as gate:
        gate.start()
        yield gate


@pytest.fixture(scope="module", params=TURNS)
def db(request, kafka, registry_gate, _worker, database):
    name = f"types_{database.kind}{request.param}"
    with closing(Types(kafka, registry_gate, _worker, database, name)) as db:
        db.prepare(request.param)
        yield db


def test_edge_values_of_every_type_are_equal_and_what_a_mode_drops_is_noted(db):
    for name, report in db.by_connector("wide"):
        assert report["in_table"] == report["in_topic"]
        noted = {it["column"] for it in report["notes"]}
        modes = db.connectors[name]
        assert ("a_wide" in noted) == ("double" in modes)
        assert ("a_time" in noted or "a_time6" in noted) == ("connect" in modes)


def test_the_default_modes_need_no_connector(db):
    db.compare(db.usual, "wide", "--exclude-column", "unknown_*", connect=False)


def test_a_missed_change_to_any_one_column_is_named(db):
    changes = enumerate(db.changed)
    db.unlogged(
        *(f"UPDATE missed SET {it.name} = {it.values[1]} WHERE id = {at}" for at, it in changes)
    )
    expected = [("different", at, it.name) for at, it in enumerate(db.changed)]
    for name, report in db.by_connector("missed", code=1):
        assert sorted(differences(report)) == expected, name


def test_a_value_that_debezium_altered_differs(db):
    for name, report in db.by_connector("lost", code=1):
        modes = db.connectors[name] | {"always"}
        different = {column for it in report["differences"] for column in it["columns"]}
        assert different == {it.name for it in db.lost if it.lost_under & modes}, name


def test_keys_of_every_type_are_paged_and_found_again(db):
    rows = 2 * len(db.keys["paged"])
    # The rate is also the size of a page.
    [report] = db.compare(db.usual, "paged", "--rate", rows * 2 // 3)
    assert report["in_table"]["rows"] == rows
    for table, keys in db.keys.items():
        db.unlogged(f"UPDATE {table} SET n = 1")
        for name, report in db.by_connector(table, code=1, first=len(FORMATS)):
            counts = [report[it] for it in ("missing", "extra", "different")]
            assert counts == [0, 0, 2 * len(keys)], name


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_toast_placeholder_keeps_the_earlier_value(db):
    for name, report in db.by_connector("large", code=1):
        # In these two modes Debezium writes null for an unchanged `bytea`.
        is_lost = db.connectors[name] & {"base64", "base64-url-safe"}
        values = [it["values"]["topic"] for it in report["differences"]]
        assert values == ([{"c2": None}] if is_lost else [])
        snapshotted, updated = db.kafka.stored(db.topic_of(name, "large"))
        assert b"x" * 100 in snapshotted.value
        assert b"x" * 100 not in updated.value


def test_a_replica_in_the_other_database_is_read_as_its_source(db, postgres, mysql):
    """This comes last, since closing a `Captured` stops every connector."""
    other, copies = mysql if db.is_postgres else postgres, COPIES[db.server.kind]
    with closing(Captured(db.kafka, db.gate, db.worker, other, f"{db.name}_copy")) as replica:
        definitions = ", ".join(f"{name} {type}" for name, (type, _) in copies.items())
        replica.sql.execute(f"CREATE TABLE copied (id int PRIMARY KEY, {definitions})")
        replica.sql.execute(
            f"INSERT INTO copied VALUES (1, {', '.join(it for _, it in copies.values())})"
        )
        url = other.url(replica.name)
        [report] = db.compare(db.usual, "copied", "--replica", url)
        assert report["in_table"] == report["in_replica"]
        db.unlogged(
            "UPDATE copied SET " + ", ".join(f"{it} = {db.columns[it].values[1]}" for it in copies)
        )
        [report] = db.compare(db.usual, "copied", "--replica", url, code=1)
        [difference] = report["differences"]
        assert (difference["columns"], difference["is_in_replica"]) == ([*copies], True)
