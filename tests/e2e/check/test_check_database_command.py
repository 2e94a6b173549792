"""How `check database` finds each topic's table, and what it says where it cannot be sure."""

import json
from contextlib import ExitStack

import pytest

from harness.check_database import check, empty_database, findings, verdicts
from rig.downloads import TESTS

ID = {"field": "id", "type": "int32", "optional": False}
NOTE = {"field": "note", "type": "string", "optional": True}


def baseline(topic, *fields, name=None, side="value"):
    """Of a flattened row, or of a key."""
    name = f"{name or topic}.{side.title()}"
    schema = {"type": "struct", "name": name, "fields": [ID, *fields]}
    text = json.dumps(schema)
    return {"topic": topic, "side": side, "schema": {"format": "connect-json", "text": text}}


@pytest.fixture
def write(tmp_path):
    """Writes a file of these baselines, and returns the flags that name it."""

    def write(*baselines, **rest):
        file = {"kind": "headgate-baselines", "version": 1, "baselines": baselines, **rest}
        (tmp_path / "baselines.json").write_text(json.dumps(file))
        return ["--baselines", tmp_path / "baselines.json"]

    return write


@pytest.fixture
def connector(tmp_path):
    def write(**settings):
        config = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "plugin.name": "pgoutput",
            "topic.prefix": "prod",
        } | {key.replace("_", "."): value for key, value in settings.items()}
        (tmp_path / "connector.json").write_text(json.dumps(config))
        return ["--connector-file", tmp_path / "connector.json"]

    return write


@pytest.fixture
def migrate():
    """Makes the database `ci` with these statements."""
    with ExitStack() as databases:
        yield lambda server, ddl: databases.enter_context(empty_database(server, "ci")).execute(ddl)


def refusal(server, *arguments):
    answer = check(server, "ci", *arguments)
    assert (answer.returncode, answer.stdout) == (2, "")
    return answer.stderr


def test_the_manual_shows_what_is_printed(postgres, migrate, write):
    migrate(
        postgres,
        """CREATE TABLE orders (id int PRIMARY KEY, gift boolean);
           CREATE TABLE customers (id int PRIMARY KEY); CREATE TABLE refunds (id int)""",
    )
    file = write(baseline("shop.public.orders", NOTE), baseline("shop.public.customers"))
    answer = check(postgres, "ci", *file)
    assert answer.returncode == 1
    assert f"```text\n{answer.stdout}```" in (TESTS.parent / "docs/tasks/check.md").read_text()


def test_a_check_that_could_not_fail_is_refused(postgres, migrate, write):
    migrate(postgres, "CREATE TABLE orders (id int PRIMARY KEY)")
    assert "--kafka HOST:PORT or --baselines FILE" in refusal(postgres)
    assert "no table of the database has a baseline" in refusal(postgres, *write())
    file = write(baseline("prod.public.orders"))
    assert "no table of the database has a baseline" in refusal(postgres, *file, "--topic", "x*")
    assert "no such table" in refusal(postgres, *file, "--table", "order=prod.public.orders")
    assert "has no baseline" in refusal(postgres, *file, "--table", "orders=prod.orders")
    assert "needs a newer headgate" in refusal(postgres, *write(version=2))


@pytest.mark.parametrize("kind", ["mysql", "mariadb"])
def test_one_test_database_stands_for_the_shards_that_are_chosen(request, kind, migrate, write):
    server = request.getfixturevalue(kind)
    migrate(server, "CREATE TABLE orders (id INT PRIMARY KEY, doc JSON, n INT NOT NULL DEFAULT 1)")
    doc = NOTE | {"field": "doc", "name": "io.debezium.data.Json"}
    file = write(
        baseline("prod.shard1.orders", doc),
        baseline("prod.shard2.orders", doc, NOTE),
        baseline("prod.billing.invoices"),
    )
    assert "prod.shard1, prod.shard2. Say which" in refusal(server, *file)
    assert verdicts(findings(server, "ci", *file, "--topic", "prod.shard*")) == {
        "prod.shard1.orders": "flows",
        "prod.shard2.orders": "field-removed",
    }


def test_a_topic_is_traced_to_its_table_or_is_not_checked(postgres, migrate, write):
    migrate(
        postgres,
        """CREATE TABLE "Odd name" (id int PRIMARY KEY); CREATE TABLE routed (id int PRIMARY KEY);
           CREATE TABLE events (id int PRIMARY KEY) PARTITION BY RANGE (id);
           CREATE TABLE merged (id int PRIMARY KEY); CREATE TABLE bare (id int PRIMARY KEY)""",
    )
    learned = {"format": "plain-json", "text": '[["id","number"],["note",null]]'}
    file = write(
        baseline("prod.public.Odd_name", NOTE),
        baseline("elsewhere", NOTE, name="prod.public.routed"),
        baseline("prod.public.events_2026_01", NOTE),
        baseline("prod.all.merged", NOTE),
        {"topic": "bare-rows", "side": "value", "schema": learned},
        baseline("clicks"),
    )
    traced = ["prod.public.Odd_name", "elsewhere", "prod.public.events_2026_01"]
    assert verdicts(findings(postgres, "ci", *file)) == dict.fromkeys(traced, "field-removed") | {
        "prod.all.merged": "not-checked",
        "bare-rows": "not-checked",
        "public.merged": "new",
        "public.bare": "new",
    }
    routes = ["--table", "merged=prod.all.merged", "--table", "public.bare=bare-rows"]
    named = verdicts(findings(postgres, "ci", *file, *routes))
    assert (named["prod.all.merged"], named["bare-rows"]) == ("field-removed", "field-removed")


def test_text_that_became_a_decimal_is_not_taken_for_a_mode(postgres, migrate, write, connector):
    migrate(postgres, "CREATE TABLE orders (id int PRIMARY KEY, note numeric(5,2))")
    file = write(orders := baseline("prod.public.orders", NOTE))

    def verdict(*arguments):
        return verdicts(findings(postgres, "ci", *arguments))["prod.public.orders"]

    assert verdict(*file) == "not-checked"
    assert verdict(*file, *connector()) == "type-changed"
    assert verdict(*file, *connector(decimal_handling_mode="string")) == "flows"
    cast = {
        "transforms": "c",
        "transforms_c_type": "org.apache.kafka.connect.transforms.Cast$Value",
    }
    assert verdict(*file, *connector(**cast)) == "not-checked"
    # Another table of the connector shows its mode.
    decimal = NOTE | {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    assert verdict(*write(orders, baseline("prod.public.prices", decimal))) == "type-changed"


def test_the_key_is_the_first_unique_index_and_its_loss_is_held(postgres, migrate, write):
    migrate(
        postgres,
        """CREATE TABLE same (id int NOT NULL UNIQUE); CREATE TABLE lost (id int NOT NULL);
           CREATE TABLE other (id int NOT NULL, note text);
           CREATE UNIQUE INDEX b ON other (id); CREATE UNIQUE INDEX a ON other (note)""",
    )
    topics = [f"prod.public.{it}" for it in ("other", "same", "lost")]
    file = write(*(baseline(it, side=side) for it in topics for side in ("key", "value")))
    found = findings(postgres, "ci", *file)
    assert verdicts(found) == dict(
        zip(topics, ["key-changed", "flows", "key-changed"], strict=True)
    )


def test_the_policy_decides_and_an_unknown_format_does_not_pass(postgres, migrate, write, tmp_path):
    names = ["allowed", "observed", "stored", "strict", "proto"]
    migrate(postgres, ";".join(f"CREATE TABLE {it} (id int PRIMARY KEY)" for it in names))
    proto = {"format": "protobuf", "text": 'syntax = "proto3"; message Value { int32 id = 1; }'}
    file = write(
        *(baseline(f"prod.public.{it}", NOTE) for it in names[:-1]),
        {"topic": "prod.public.proto", "side": "value", "schema": proto},
        policy_files={
            "a.toml": 'topics = ["*.allowed"]\nallow = ["field-removed"]',
            "b.toml": 'topics = ["*.observed"]\nmode = "observe"',
        },
        stored_policies=[{"name": "c", "text": 'topics = ["*.stored"]\nevolution = "none"'}],
    )

    def outcomes(*arguments):
        found = verdicts(findings(postgres, "ci", *file, *arguments))
        return [found[f"prod.public.{it}"] for it in names]

    assert outcomes() == ["flows", "flows", "flows", "field-removed", "not-checked"]
    assert outcomes("--policies", tmp_path)[:3] == ["field-removed", "field-removed", "flows"]
