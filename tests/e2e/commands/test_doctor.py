"""`headgate doctor` on real Kafka, Connect, Debezium and PostgreSQL, sound and broken."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import httpx
import psycopg
import pytest
import trustme

from harness import doctor
from harness.doctor import Report, gauge
from rig.downloads import CHECKOUT
from rig.ports import HOST, Ports
from rig.postgres import Postgres
from rig.process import wait_for

PASSWORD = "hunter2"
DEBEZIUM = {"connector.class": "io.debezium.connector.postgresql.PostgresConnector"}
ADVISED = {
    "producer.override.compression.type": "lz4",
    "heartbeat.interval.ms": "200",
    "max.queue.size.in.bytes": "200000000",
}


@pytest.fixture
def idle(kafka, new_gate):
    """A sidecar's settings, with no sidecar."""
    return new_gate(kafka, start=False)


def as_the_readme_says(gate):
    block = re.search(r"```properties\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.S)[1]
    block = block.replace("127.0.0.1:9192", gate.bootstrap)
    block = block.replace("127.0.0.1:9191", gate.flags["registry_listen"])
    return dict(line.split("=", 1) for line in block.splitlines() if "=" in line and line[0] != "#")


def configure(sql, **settings):
    for name, value in settings.items():
        sql.execute(f"ALTER SYSTEM SET {name} = '{value}'")
    sql.execute("SELECT pg_reload_conf()")
    for name, value in settings.items():
        wait_for(name, lambda n=name, v=value: sql.execute(f"SHOW {n}").fetchone() == (v,))


def test_a_running_pipeline_sound_and_then_broken(kafka, postgres, connect, new_gate, new_shop):
    gate = new_gate(kafka, postgres=postgres.url("postgres"))
    shop = new_shop("clinic")
    worker = ("--worker-file", connect.properties)
    orders, heartbeats = shop.topic("orders"), "__debezium-heartbeat.clinic"

    def examine(*more):
        return Report(gate, "--connect", connect.url, "--postgres", postgres.url("clinic"), *more)

    assert examine().of("connector") == {"missing-connector": "warning"}
    converter = {"value.converter": "org.apache.kafka.connect.json.JsonConverter"}
    sound = as_the_readme_says(gate) | converter | {"heartbeat.interval.ms": "200"}
    connect.capture(postgres, "clinic", sound)

    def streams():
        shop.trade()
        return gauge(gate, "source_lag_seconds", topic=orders) is not None

    wait_for("a change to be timed", streams)
    wait_for("a heartbeat", lambda: gauge(gate, "heartbeat_age_seconds", topic=heartbeats))
    wait_for("the slot to be read", lambda: gauge(gate, "slot_active", slot="clinic"))
    report = examine(*worker)
    assert report.serious == set()
    assert report.parts("checked") == {"kafka", "connector", "postgres"}
    assert "mysql" not in report.parts("unchecked")
    assert report.of("kafka", orders) == {"replication": "warning"}
    assert report.of("postgres", "slot clinic") == report.of("postgres", "public.orders") == {}
    assert report.of("connector").keys() <= {"compression", "queue-bytes", "registry-route"}

    # Without its overrides it goes past headgate, and its own producer refuses a large row.
    connect.capture(postgres, "clinic", {"database.password": PASSWORD})
    tasks = f"{connect.url}/connectors/clinic/tasks"
    wait_for("the new task", lambda: PASSWORD in httpx.get(tasks, trust_env=False).text)

    def fails():
        shop.insert("orders", attachment=bytes(1_000_000))
        return examine().of("connector").get("failed-task")

    wait_for("the task to fail", fails)
    wait_for("the slot to be let go", lambda: gauge(gate, "slot_active", slot="clinic") == 0)
    wait_for(
        "the heartbeat to age",
        lambda: gauge(gate, "heartbeat_age_seconds", topic=heartbeats) > 1,
    )
    report = examine(*worker)
    assert report.serious == {"kafka-route", "max-request-size", "failed-task", "inactive-slot"}
    assert kafka.bootstrap in report.problem("kafka-route")
    assert "RecordTooLargeException" in report.problem("failed-task")
    assert PASSWORD not in json.dumps(report.json)
    assert examine().of("connector")["kafka-route"] == "warning"
    assert examine("--connector", "other").of("connector") == {"missing-connector": "serious"}


@pytest.mark.parametrize("shape", ["wrapped", "flat", "properties"])
def test_a_connectors_file_in_each_shape(kafka, idle, registry, tmp_path, shape):
    def examine(settings):
        text = {
            "wrapped": json.dumps({"name": "shop", "config": settings}),
            "flat": json.dumps(settings, indent=2),
            "properties": "\n".join(f"{key} = {value}" for key, value in settings.items()),
        }[shape]
        (tmp_path / "connector").write_text(text, "utf-8-sig", newline="\r\n")
        files = ("--connector-file", tmp_path / "connector", "--registry", registry.url)
        return Report(idle, *files, "--connect-heap", "1GiB")

    avro = {f"{it}.converter": "io.confluent.connect.avro.AvroConverter" for it in ("key", "value")}
    avro |= {f"{it}.converter.max.retries": "100" for it in ("key", "value")}
    sound = DEBEZIUM | as_the_readme_says(idle) | ADVISED | avro
    report = examine(sound)
    assert (report.serious, report.of("connector")) == (set(), {})
    assert report.parts("checked") == {"kafka", "connector"}
    assert "postgres" in report.parts("unchecked")

    broken = {
        # Another listener than the doctor's, which only the broker's own settings give away.
        "producer.override.bootstrap.servers": f"{HOST}:{kafka.brokers[1].relay_port}",
        "value.converter.schema.registry.url": registry.url.replace("//", f"//me:{PASSWORD}@"),
        "producer.override.max.request.size": 50_000_000,
        "producer.override.acks": 1,
        "errors.tolerance": "all",
        "event.processing.failure.handling.mode": "skip",
        "max.queue.size.in.bytes": 500_000_000,
        "max.batch.size": 10_000,
        "database.password": PASSWORD,
    }
    report = examine(DEBEZIUM | avro | broken)
    serious = "kafka-route registry-route buffer-memory acks errors-tolerance failure-mode"
    lesser = "max-request-size idempotence retry-timeout heartbeat queue-bytes compression"
    lesser += " skipped-truncates null-as-default"
    assert report.serious == {*serious.split(), "batch-size"}
    assert report.of("connector").keys() - report.serious == set(lesser.split())
    assert PASSWORD not in json.dumps(report.json)


def test_the_example_connector_has_no_finding(idle):
    file = ("--connector-file", CHECKOUT / "deploy/connector.json")
    report = Report(idle, *file, "--listen", "headgate:9192", "--connect-heap", "2GiB")
    assert report.of("connector") == {}
    assert "NULL" not in report.remarks("unchecked")


def test_topics_settings(kafka, idle, name, tmp_path):
    expected = {
        kafka.create_topic(f"{name}.{index}", **settings): findings
        for index, (settings, findings) in enumerate(
            [
                ({}, {}),
                ({"min_insync_replicas": 2}, {"min-insync-replicas": "serious"}),
                ({"segment_bytes": 1 << 20}, {"segment-size": "warning"}),
                ({"cleanup_policy": "compact"}, {"compacted-without-store": "warning"}),
            ]
        )
    }
    plain, *_, compacted = expected
    kafka.create_topic(idle.dead_letter_topic)
    expected[idle.dead_letter_topic] = {"own-topic": "serious"}
    report = Report(idle)
    for topic, findings in expected.items():
        assert report.of("kafka", topic) == findings | {"replication": "warning"}
    assert report.of("kafka", idle.state_topic) == {"own-topic": "advice"}
    assert report.of("kafka")["broker-count"] == "warning"
    assert report.of("kafka", "broker 1") == {}

    kafka.configure(idle.dead_letter_topic, "retention.ms", -1)
    report = Report(idle, "--topic", f"{compacted},{name}.typo", "--store", tmp_path)
    assert report.serious == set()
    assert report.of("kafka", compacted) == {"replication": "warning"}
    assert report.of("kafka", f"{name}.typo") == {"missing-topic": "warning"}
    assert report.of("kafka", plain) == {}
    assert Report(idle).of("kafka", idle.state_topic) == {"own-topic": "advice"}


@pytest.mark.quick
def test_rights_are_asked_of_the_broker(kafka, idle, topic):
    kafka.create_topic(idle.dead_letter_topic, retention_ms=-1)
    assert "rights" not in Report(idle, "--topic", topic).of("kafka")
    for denied in (topic, idle.dead_letter_topic):
        kafka.make_read_only(denied, "ANONYMOUS")
    report = Report(idle, "--topic", topic)
    assert report.of("kafka", idle.dead_letter_topic)["rights"] == "serious"
    assert report.of("kafka", topic)["rights"] == "advice"
    assert "lacks Write," in report.problem("rights")


def test_slots_and_tables_as_a_role_with_no_rights(postgres, new_shop, idle, topic, request):
    def examine(*more):
        url = postgres.url("ward").replace("//postgres@", "//visitor@")
        return Report(idle, "--postgres", url, *more)

    shop = new_shop("ward")
    sql = shop.sql
    sql.execute("""
        CREATE ROLE visitor LOGIN;
        CREATE TABLE "Keyless\x1b" (note text);
        CREATE TABLE whole (note text);
        ALTER TABLE whole REPLICA IDENTITY FULL;
        CREATE TABLE sums (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (id * 2) STORED);
        CREATE TABLE private (note text);
        CREATE PUBLICATION ward FOR TABLE orders, "Keyless\x1b", whole, sums""")
    sql.execute("SELECT pg_create_logical_replication_slot('ward', 'pgoutput')")
    sql.execute("SELECT pg_logical_emit_message(true, 'filler', repeat('x', 3000000))")
    report = examine()
    assert report.of("postgres", r"public.Keyless\u{1b}") == {"primary-key": "serious"}
    assert report.of("postgres", "public.whole") == {"primary-key": "warning"}
    assert report.of("postgres", "public.sums") == {"generated-column": "warning"}
    assert report.of("postgres", "public.orders") == report.of("postgres", "public.private") == {}
    assert report.of("postgres", "slot ward") == {"inactive-slot": "serious"}
    assert report.of("postgres")["wal-keep-size"] == "warning"
    report = examine("--max-retained-wal", "2MB", "--topic", "ward.public.sums")
    assert report.of("postgres", "slot ward")["retained-wal"] == "warning"
    assert "primary-key" not in report.of("postgres")
    assert "twice" in report.problem("generated-column")

    request.addfinalizer(lambda: configure(sql, max_slot_wal_keep_size="-1"))
    configure(sql, max_slot_wal_keep_size="1MB")

    def is_lost():
        shop.trade()
        sql.execute("SELECT pg_switch_wal()")
        sql.execute("CHECKPOINT")
        return "is lost:" in examine("--topic", topic).problem("wal-status")

    wait_for("the slot to be lost", is_lost)
    sql.execute("SELECT pg_drop_replication_slot('ward')")
    assert examine("--topic", "ward.public.orders").of("postgres").keys() <= {"inactive-slot"}
    assert examine().of("postgres", "slot ward") == {}


def test_a_table_is_serious_just_if_postgresql_refuses_its_updates(postgres, new_shop, idle):
    sql = new_shop("identity").sql
    sql.execute("""
        CREATE TABLE plain (id int PRIMARY KEY);
        CREATE TABLE nothing (id int PRIMARY KEY);
        ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE TABLE deferred_whole (id int PRIMARY KEY DEFERRABLE);
        ALTER TABLE deferred_whole REPLICA IDENTITY FULL;
        CREATE TABLE indexed (id int PRIMARY KEY);
        CREATE UNIQUE INDEX kept ON indexed (id);
        ALTER TABLE indexed REPLICA IDENTITY USING INDEX kept;
        CREATE TABLE unindexed (id int PRIMARY KEY);
        CREATE UNIQUE INDEX gone ON unindexed (id);
        ALTER TABLE unindexed REPLICA IDENTITY USING INDEX gone;
        DROP INDEX gone;
        CREATE TABLE root (id int PRIMARY KEY) PARTITION BY LIST (id);
        ALTER TABLE root REPLICA IDENTITY NOTHING;
        CREATE TABLE sound_leaf PARTITION OF root FOR VALUES IN (1);
        CREATE TABLE branch PARTITION OF root DEFAULT PARTITION BY LIST (id);
        CREATE TABLE bad_leaf PARTITION OF branch DEFAULT;
        ALTER TABLE bad_leaf REPLICA IDENTITY NOTHING;
        CREATE TABLE appended (id int PRIMARY KEY DEFERRABLE);
        CREATE PUBLICATION inserts FOR TABLE appended WITH (publish = 'insert');
        CREATE PUBLICATION everything
            FOR TABLE plain, nothing, deferred, deferred_whole, indexed, unindexed, root
            WITH (publish_via_partition_root)""")
    report = Report(idle, "--postgres", postgres.url("identity"))
    causes = {
        "nothing": "NOTHING",
        "deferred": "DEFERRABLE",
        "unindexed": "index is gone",
        "bad_leaf": "partition of public.root",
    }
    for table, cause in causes.items():
        with pytest.raises(psycopg.Error, match="does not have a replica identity"):
            sql.execute(f"UPDATE {table} SET id = id")
        [finding] = [it for it in report.findings if f"public.{table}" in it["subjects"]]
        assert (finding["check"], finding["severity"]) == ("primary-key", "serious")
        assert cause in finding["problem"]
    for table in ("plain", "deferred_whole", "indexed", "sound_leaf"):
        sql.execute(f"INSERT INTO {table} VALUES (1); UPDATE {table} SET id = id")
        assert report.of("postgres", f"public.{table}") == {}
    sql.execute("UPDATE root SET id = id WHERE id = 1; UPDATE appended SET id = id")
    assert report.of("postgres", "public.root") == {}
    assert report.of("postgres", "public.appended") == {"skipped-truncates": "warning"}
    report = Report(idle, "--postgres", postgres.url("identity"), "--topic", "a.public.root")
    assert report.of("postgres", "public.bad_leaf") == {"primary-key": "serious"}
    assert report.of("postgres", "public.deferred") == {}


def test_postgresql_over_tls_with_a_password(idle, topic, tmp_path):
    with closing(Postgres(tmp_path / "postgres")) as server, server.connect("postgres") as sql:
        data = Path(sql.execute("SHOW data_directory").fetchone()[0])
        authority = trustme.CA()
        authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        both = authority.issue_cert(HOST).private_key_and_cert_chain_pem
        for name in ("server.crt", "server.key"):
            both.write_to_path(data / name)
            shutil.chown(data / name, data.stat().st_uid)
            (data / name).chmod(0o600)
        sql.execute("SET password_encryption = 'scram-sha-256'")
        sql.execute(f"CREATE ROLE visitor LOGIN PASSWORD '{PASSWORD}'")
        (data / "pg_hba.conf").write_text("hostssl all visitor all scram-sha-256\n")
        configure(sql, ssl="on")
        (tmp_path / "password").write_text(f"{PASSWORD}\r\n")
        url = f"postgresql://visitor@{HOST}:{server.port}/postgres"
        trusted = ("--postgres-ca", tmp_path / "ca.pem")

        def failure(*more, **environment):
            report = Report(
                idle, "--postgres", url, "--topic", topic, *more, environment=environment
            )
            assert ("postgres" in report.parts("checked")) == (not report.problem("unreachable"))
            return report.problem("unreachable")

        assert failure(*trusted, "--postgres-password-file", tmp_path / "password") == ""
        assert failure(*trusted, HEADGATE_POSTGRES_PASSWORD=PASSWORD) == ""
        assert "authentication failed" in failure(*trusted, HEADGATE_POSTGRES_PASSWORD="wrong")
        assert "certificate" in failure(HEADGATE_POSTGRES_PASSWORD=PASSWORD)


def test_a_part_that_is_down_is_a_finding_and_the_rest_is_checked(idle, tmp_path):
    file = tmp_path / "connector.json"
    file.write_text(json.dumps(DEBEZIUM | {"errors.tolerance": "all"}))
    ports = Ports()
    nowhere = f"{HOST}:{ports[0]}"
    done = doctor.run(
        idle,
        *("--kafka", nowhere, "--connector-file", file),
        *("--connect", f"http://me:{PASSWORD}@{nowhere}"),
        *("--postgres", f"postgresql://me:{PASSWORD}@{nowhere}/shop"),
        *("--mysql", f"mysql://me:{PASSWORD}@{nowhere}/shop"),
    )
    ports.release()
    assert done.returncode == 1
    for part in ("Kafka", "Connector", "PostgreSQL", "MySQL"):
        assert f"SERIOUS  {part} [unreachable]" in done.stdout
    assert "fix: Set errors.tolerance=none." in done.stdout
    assert PASSWORD not in done.stdout + done.stderr


def test_bad_input_exits_2_and_names_its_cause_but_no_password(idle, tmp_path):
    (tmp_path / "cut.json").write_text(f'{{"database.password": "{PASSWORD}",\n')
    (tmp_path / "other.json").write_text(f'{{"password": "{PASSWORD}"}}')
    for flag, value, cause in [
        ("--connector-file", tmp_path / "cut.json", "line 2"),
        ("--connector-file", tmp_path / "other.json", "connector.class"),
        ("--worker-file", tmp_path / "absent", "No such file"),
        ("--connect", f"me:{PASSWORD}@{HOST}:1", "--connect expects"),
        ("--postgres", f"postgresql://{HOST}:1/shop?{PASSWORD}=1", "--postgres expects"),
        ("--mysql", f"mysql://{HOST}:1/shop?{PASSWORD}=1", "--mysql expects"),
    ]:
        done = doctor.run(idle, flag, value)
        assert (done.returncode, done.stdout) == (2, "")
        assert cause in done.stderr
        assert PASSWORD not in done.stderr
