"""`check database` beside real connectors, whose events make the baselines of a sidecar."""

import json
from pathlib import Path

from harness.check_database import empty_database, findings, headgate
from harness.registry_port import RegistryPort
from rig.connect import through
from rig.process import wait_for

POSTGRES_TYPES = """
    CREATE EXTENSION citext; CREATE EXTENSION hstore; CREATE EXTENSION ltree;
    CREATE TYPE mood AS ENUM ('bad', 'a,b', 'ok');
    CREATE DOMAIN price AS numeric(10,2); CREATE DOMAIN code AS varchar(8);
    CREATE DOMAIN level AS int
"""
# Each is the prefix of one connector, with its settings.
CONNECTORS = {
    "usual": {},
    "avro": {
        "time.precision.mode": "connect",
        "interval.handling.mode": "string",
        "hstore.handling.mode": "map",
        "bigint.unsigned.handling.mode": "precise",
        "field.name.adjustment.mode": "avro",
    },
    "texts": {
        "time.precision.mode": "isostring",
        "decimal.handling.mode": "string",
        "binary.handling.mode": "hex",
        "include.unknown.datatypes": "true",
        "column.propagate.source.type": ".*",
        "column.exclude.list": r".*\.secret",
        "message.key.columns": r".*\.every_type:SHORT,id",
    },
    "flat": {
        "time.precision.mode": "structured",
        "decimal.handling.mode": "double",
        "field.name.adjustment.mode": "avro_unicode",
        "transforms": "flatten,route",
        "transforms.flatten.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.flatten.add.fields": "op,source.ts_ms",
        "transforms.flatten.add.fields.prefix": "cdc_",
        "transforms.route.type": "org.apache.kafka.connect.transforms.RegexRouter",
        "transforms.route.regex": r"(\w+)\.\w+\.(\w+)",
        "transforms.route.replacement": "$1-$2",
    },
}
NARROW = {
    "postgres": "ALTER TABLE every_type ALTER padded TYPE char(2)",
    "mysql": "ALTER TABLE every_type MODIFY padded CHAR(2)",
}


def test_every_type_is_predicted_exactly_and_a_migration_is_judged_as_the_sidecar_does(
    kafka, connect, new_gate, database, tmp_path
):
    gate, kind = new_gate(kafka), database.kind
    production, test = f"types_{kind}", f"types_{kind}_ci"
    table = Path(__file__).with_name(f"every_type.{kind}.sql").read_text()
    table = f"{POSTGRES_TYPES}; {table}" if kind == "postgres" else table
    schema = "public" if kind == "postgres" else production

    def topic(connector, table="every_type"):
        prefix = f"{kind}_{connector}"
        return f"{prefix}-{table}" if connector == "flat" else f"{prefix}.{schema}.{table}"

    def wait_for_events(table, count):
        def events(connector):
            task = connect.task(f"{kind}_{connector}")
            assert task["state"] != "FAILED", task["trace"]
            name = topic(connector, table)
            return len(kafka.stored(name)) + len(kafka.dead_letters(gate, name))

        for connector in CONNECTORS:
            wait_for(f"{connector}'s events", lambda it=connector: events(it) == count)

    def check(*arguments):
        found = findings(database, test, "--topic", "*every_type", *arguments)
        return {it["topic"]: it for it in found if it["topic"]}

    frozen = tmp_path / "frozen"
    frozen.mkdir()
    (frozen / "all.toml").write_text('topics = ["*"]\nevolution = "frozen"')
    pipeline = ["--kafka", kafka.bootstrap, "--state-topic", gate.state_topic]
    connectors = ["--connect", connect.url]
    with empty_database(database, production) as live, empty_database(database, test) as sql:
        live.execute("CREATE TABLE started (id int PRIMARY KEY); INSERT INTO started VALUES (1)")
        for connector, own in CONNECTORS.items():
            name = f"{kind}_{connector}"
            settings = through(gate.bootstrap) | own | {"topic.prefix": name}
            if (kind, connector) == ("mysql", "flat"):
                # Debezium's task fails on a DATETIME with a default under `structured`.
                settings["time.precision.mode"] = "nanoseconds"
            for side in ("key", "value") if connector == "avro" else ():
                settings[f"{side}.converter"] = "io.confluent.connect.avro.AvroConverter"
                settings[f"{side}.converter.schema.registry.url"] = RegistryPort(gate).url
            connect.capture(database, production, settings, name)
            wait_for("the snapshot", lambda it=connector: kafka.stored(topic(it, "started")))
        try:
            live.execute(f"{table} INSERT INTO every_type (id) VALUES (1)")
            sql.execute(table)
            wait_for_events("every_type", 1)

            unchanged = check(*pipeline, *connectors, "--policies", frozen)
            outcomes = {k: (v["verdict"], v["changes"], v["notes"]) for k, v in unchanged.items()}
            assert outcomes == {topic(it): ("flows", [], []) for it in CONNECTORS}, outcomes

            # A baseline names most modes, but not those that make plain text or doubles.
            alone = check(*pipeline)
            assert alone[topic("usual")]["verdict"] == "flows"
            assert [alone[topic(it)]["changes"] for it in ("usual", "avro")] == [[], []]
            assert "decimal.handling.mode" in str(alone[topic("texts")]["notes"])

            for each in (live, sql):
                each.execute(NARROW[kind])
                each.execute("ALTER TABLE every_type DROP secret")
            said = check(*pipeline, *connectors)
            live.execute("INSERT INTO every_type (id) VALUES (2)")
            wait_for_events("every_type", 2)
            for connector in CONNECTORS:
                [letter] = kafka.dead_letters(gate, topic(connector))
                expected = "type-narrowed" if connector == "texts" else "field-removed"
                assert said[topic(connector)]["rule"] == letter["rule"] == expected

            # The file has the sidecar's policies too, so it gives the same answers with no broker.
            gate.write_policy("lenient", {"topics": [topic("usual")], "allow": ["field-removed"]})
            gate.reload_policies()
            exported = tmp_path / "baselines.json"

            def export():
                exported.write_text(headgate("baselines", "export", *pipeline).stdout)
                return json.loads(exported.read_text())["policy_files"]

            wait_for("the sidecar's record", export)
            from_file = check("--baselines", exported, *connectors)
            assert from_file == check(*pipeline, *connectors)
            assert (from_file[topic("usual")]["verdict"], from_file[topic("avro")]["verdict"]) == (
                "flows",
                "held",
            )
        finally:
            connect.delete_connectors()
