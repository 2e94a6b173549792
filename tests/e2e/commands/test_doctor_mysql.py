"""`headgate doctor` on real MySQL and MariaDB, with each finding beside what Debezium then does."""

import json
import re
from contextlib import contextmanager

import httpx
import pytest
import trustme

from harness import doctor
from harness.doctor import Report
from harness.shop import payload
from rig.mysql import Mysql, program
from rig.ports import HOST
from rig.process import wait_for

PASSWORD = "hunter2 @/#é"
ENCODED = "hunter2%20%40%2F%23%C3%A9"
HISTORY = "schema.history.internal.kafka.topic"
ONLY_CAPTURED = "schema.history.internal.store.only.captured.tables.ddl"
MYSQL_ONLY = pytest.mark.parametrize("kind", ["mysql"])
BOTH = pytest.mark.parametrize("kind", ["mysql", "mariadb"])


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    """A folder with `ca.pem`, the `server.pem` that it signed, and another's `other.pem`."""
    home, ca = tmp_path_factory.mktemp("tls"), trustme.CA()
    ca.cert_pem.write_to_path(home / "ca.pem")
    ca.issue_cert(HOST).private_key_and_cert_chain_pem.write_to_path(home / "server.pem")
    trustme.CA().cert_pem.write_to_path(home / "other.pem")
    return home


@pytest.fixture(scope="module")
def _servers(tmp_path_factory, authority):
    """This file's own, since its tests change global settings and remove binlogs."""
    started = {}
    tls = [f"--ssl-{it}={authority / 'server.pem'}" for it in ("cert", "key")]

    def server(kind):
        if kind != "mariadb" and not program():
            pytest.skip("needs micromamba, which installs MySQL")
        if kind not in started:
            own = {"no_gtids": ["--gtid-mode=OFF"], "no_binlog": ["--skip-log-bin"]}.get(kind, tls)
            home = tmp_path_factory.mktemp(kind) / "server"
            started[kind] = Mysql(home, own, mariadb=kind in ("mariadb", "no_binlog"))
        return started[kind]

    yield server
    for each in started.values():
        each.close()


@pytest.fixture
def server(_servers, kind):
    return _servers(kind)


@pytest.fixture
def idle(kafka, new_gate):
    return new_gate(kafka, start=False)


@contextmanager
def globally(sql, **variables):
    before = {name: sql.execute(f"SELECT @@global.{name}").fetchone()[0] for name in variables}
    try:
        for name, value in variables.items():
            sql.execute(f"SET GLOBAL {name} = %s", [value])
        yield
    finally:
        for name, value in before.items():
            sql.execute(f"SET GLOBAL {name} = %s", [value])


def call(connect, method, path, body=None):
    url = f"{connect.url}/connectors/{path}"
    return httpx.request(method, url, json=body, trust_env=False, timeout=100).raise_for_status()


def events(kafka, connect, connector, table, until):
    """The payloads in a topic of a connector whose name is its prefix, once one fits `until`."""

    def arrived():
        topics = call(connect, "GET", f"{connector}/topics").json()[connector]["topics"]
        records = kafka.records(f"{connector}.{table}") if f"{connector}.{table}" in topics else []
        payloads = [payload(it) for it in records if it.value]
        return any(until in json.dumps(it) for it in payloads) and payloads

    return wait_for(f"{until} in {table}", arrived)


@BOTH
def test_each_setting_of_the_binlog_gives_its_finding_alone(server, idle, kind):
    def examine():
        return Report(idle, "--mysql", server.url(""))

    report = examine()
    assert report.of("mysql") == {}
    assert "lag and shadow tables" in report.remarks("unchecked")
    assert "postgres" not in report.parts("unchecked")
    cases = [
        ("binlog_format", "MIXED", {"binlog-format": "serious"}),
        ("binlog_row_image", "MINIMAL", {"binlog-row-image": "serious"}),
        ("binlog_row_image", "NOBLOB", {"binlog-row-image": "warning"}),
        ("binlog_expire_logs_seconds", 3600, {"binlog-expiry": "warning"}),
        ("binlog_expire_logs_seconds", 3 * 86_400, {}),
        ("binlog_expire_logs_seconds", 0, {}),
    ] + {
        "mysql": [
            ("binlog_row_value_options", "PARTIAL_JSON", {"partial-json": "serious"}),
            ("gtid_mode", "ON_PERMISSIVE", {"gtid-mode": "warning"}),
        ],
        "mariadb": [("log_bin_compress", 1, {"binlog-compression": "serious"})],
    }[kind]
    with server.connect("mysql") as sql:
        for name, value, expected in cases:
            with globally(sql, **{name: value}):
                assert examine().of("mysql") == expected, name


@pytest.mark.parametrize("kind", ["no_binlog"])
def test_a_server_with_no_binlog(server, idle):
    assert Report(idle, "--mysql", server.url("")).of("mysql") == {"binlog": "serious"}


@BOTH
def test_each_way_to_log_in(server, idle, authority, kind, tmp_path):
    def failure(url, *more, **environment):
        done = doctor.run(idle, "--json", "--mysql", url, *more, environment=environment)
        assert "hunter2" not in done.stdout + done.stderr
        assert "panicked" not in done.stderr
        report = json.loads(done.stdout)
        problems = [it["problem"] for it in report["findings"] if it["part"] == "mysql"]
        assert any(it["part"] == "mysql" for it in report["checked"]) == (not problems)
        return "".join(problems)

    place = f"{HOST}:{server.port}"
    method = "WITH caching_sha2_password BY" if kind == "mysql" else "BY"
    (tmp_path / "password").write_text(f"{PASSWORD}\r\n", "utf-8-sig")
    with server.connect("mysql") as sql:
        sql.execute(f"CREATE USER plain@'{HOST}' IDENTIFIED {method} %s", [PASSWORD])
        sql.execute(f"CREATE USER secure@'{HOST}' IDENTIFIED {method} %s REQUIRE SSL", [PASSWORD])
        for url, more, environment in [
            (f"mysql://plain:{ENCODED}@{place}", (), {}),
            (f"jdbc:mariadb://{place}/?user=plain&password={ENCODED}&useSSL=false", (), {}),
            (f"mysql://plain@{place}", ("--mysql-password-file", tmp_path / "password"), {}),
            (f"mysql://plain:stale@{place}", (), {"HEADGATE_MYSQL_PASSWORD": PASSWORD}),
        ]:
            # The first login after this sends the password itself, and the second only a proof.
            sql.execute("FLUSH PRIVILEGES")
            assert [failure(url, *more, **environment) for _ in range(2)] == ["", ""]
    assert "Access denied" in failure(f"mysql://plain:hunter2@{place}")
    assert "Access denied" in failure(f"mysql://plain:{ENCODED}@{place}/mysql")
    assert "needs TLS" in failure(f"mysql://plain:{'hunter2' * 60}@{place}")

    secure, trusted = f"mysql://secure:{ENCODED}@{place}", ("--mysql-ca", authority / "ca.pem")
    assert failure(secure, *trusted) == ""
    assert failure(f"{secure}?ssl-mode=REQUIRED", SSL_CERT_FILE=str(authority / "ca.pem")) == ""
    assert "Access denied" in failure(secure)
    assert "certificate" in failure(f"{secure}?ssl-mode=REQUIRED")
    assert "certificate" in failure(secure, "--mysql-ca", authority / "other.pem")
    unnamed = secure.replace(HOST, "localhost")
    assert "hostname mismatch" in failure(unnamed, *trusted)
    assert failure(f"{unnamed}?ssl-mode=VERIFY_CA", *trusted) == ""
    wrong = ("--mysql-ca", authority / "other.pem")
    assert "certificate" in failure(f"{unnamed}?ssl-mode=VERIFY_CA", *wrong)


@pytest.mark.parametrize("kind", ["mysql", "mariadb", "no_gtids"])
def test_a_stopped_connector_lags_and_then_loses_its_place(
    kafka, server, connect, new_shop, idle, kind
):
    name = f"lag_{kind}"
    shop = new_shop(name, server)
    sql = shop.sql

    def examine(url=None):
        return Report(idle, "--connect", connect.url, "--mysql", url or server.url(name))

    def offsets():
        return call(connect, "GET", f"{name}/offsets").json()["offsets"]

    def follows():
        shop.trade()
        return any(it["offset"]["file"] == server.binlog_position()[0] for it in offsets())

    connect.capture(server, name, {"errors.max.retries": "0"})
    events(kafka, connect, name, f"{name}.orders", "teapot")
    sql.execute("FLUSH BINARY LOGS")
    wait_for("an offset in the new binlog", follows)

    def purged_all_before():
        sql.execute("PURGE BINARY LOGS TO %s", [server.binlog_position()[0]])
        return len(sql.execute("SHOW BINARY LOGS").fetchall()) == 1

    wait_for("the binlogs that it has read to go", purged_all_before)
    report = examine()
    assert report.of("mysql") == ({"gtid-mode": "warning"} if kind == "no_gtids" else {})
    assert re.search(f"{name}, which (is at most|has read all)", report.remarks("checked"))
    assert f"the schema history in schema-history.{name}" in report.remarks("checked")
    assert "schema-history" not in report.of("kafka")
    assert report.parts("unchecked") <= {"kafka", "connector"}
    assert "max-request-size" in report.of("connector", name)

    call(connect, "PUT", f"{name}/stop")
    wait_for("the task to stop", lambda: not connect.task(name))
    shop.trade()
    sql.execute("FLUSH BINARY LOGS")
    assert examine().of("mysql", name) == {}
    sql.execute(f"CREATE USER visitor@'{HOST}'")
    visitor = server.url("").replace("//root@", "//visitor@")
    with globally(sql, binlog_expire_logs_seconds=2):
        wait_for("a lag", lambda: examine().of("mysql", name) == {"binlog-lag": "serious"})
        report = examine(visitor)
        assert report.of("mysql", name) == {}
        assert "REPLICATION CLIENT" in report.remarks("unchecked")
        assert "grant SELECT" in report.remarks("unchecked")
        sql.execute(f"GRANT REPLICATION CLIENT ON *.* TO visitor@'{HOST}'")
        assert examine(visitor).of("mysql", name) == {"binlog-lag": "serious"}

        def expired():
            sql.execute("FLUSH BINARY LOGS")
            return examine(visitor).of("mysql", name) == {"binlog-position": "serious"}

        wait_for("the binlog to expire", expired)
    call(connect, "PUT", f"{name}/resume")
    wait_for("Debezium to fail too", lambda: connect.task(name).get("state") == "FAILED")

    kafka.delete_topic(f"schema-history.{name}")
    wait_for("the history to be gone", lambda: "is gone" in examine().problem("schema-history"))


def test_the_schema_history_topic(kafka, idle, name, tmp_path):
    expected, files = {}, []
    for index, (settings, severity) in enumerate(
        [
            ({"retention_ms": -1}, None),
            ({"retention_ms": 2**63 - 1}, None),
            ({"retention_ms": 7 * 86_400_000}, "serious"),
            ({"retention_ms": -1, "retention_bytes": 1 << 30}, "serious"),
            ({"retention_ms": -1, "cleanup_policy": "compact"}, "serious"),
            ({"retention_ms": -1, "partitions": 3}, "warning"),
            (None, None),
        ]
    ):
        topic = f"{name}.{index}"
        if settings:
            kafka.create_topic(topic, **settings)
        expected[topic] = {"schema-history": severity} if severity else {}
        connector = {"connector.class": "MySqlConnector", "topic.prefix": "a", HISTORY: topic}
        (tmp_path / topic).write_text(json.dumps(connector))
        files += ["--connector-file", tmp_path / topic]
    report = Report(idle, *files)
    assert {topic: report.of("kafka", topic) for topic in expected} == expected
    assert f"{name}.6, whose topic is yet to be made" in report.remarks("unchecked")
    assert report.parts("unchecked") & {"mysql", "postgres"} == {"mysql"}


@MYSQL_ONLY
def test_shadow_tables_and_a_history_that_lacks_them(kafka, server, connect, new_shop, idle):
    sql = new_shop("ghost", server).sql

    def examine(name):
        only = ("--connect", connect.url, "--connector", name)
        return Report(idle, *only, "--mysql", server.url("ghost"))

    def shadows(name):
        found = [it for it in examine(name).findings if it["check"] == "shadow-table"]
        return {subject.removeprefix("ghost.") for it in found for subject in it["subjects"]}

    def capture(name, settings):
        settings |= {"topic.prefix": name, "errors.max.retries": "0"}
        connect.capture(server, "ghost", settings, name)
        events(kafka, connect, name, "ghost.orders", "teapot")

    sql.execute("CREATE TABLE _whats_new (id int); CREATE TABLE orders_old (id int)")
    capture("all", {})
    capture("forgets", {"table.include.list": r"ghost\.orders", ONLY_CAPTURED: "true"})
    assert shadows("all") == shadows("forgets") == set()
    made = {"_orders_gho", "_orders_ghc", "__customers_new", "_orders_20270115080000_del"}
    for table in made:
        sql.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, item text, note text)")
    assert (shadows("all"), shadows("forgets")) == (made, {"_orders_gho"})
    [fix] = [it["fix"] for it in examine("all").findings if it["check"] == "shadow-table"]
    capture("mended", {"table.exclude.list": re.search(r"add (\S+) to", fix)[1]})
    assert shadows("mended") == set()

    sql.execute("INSERT INTO _orders_gho VALUES (1, 'copied', NULL)")
    sql.execute("INSERT INTO orders (item) VALUES ('meanwhile')")
    for name in ("forgets", "mended"):
        events(kafka, connect, name, "ghost.orders", "meanwhile")
        connect.restart_task(name)
    sql.execute("RENAME TABLE orders TO _orders_del, _orders_gho TO orders")
    sql.execute(f"DROP TABLE _orders_del, {', '.join(made - {'_orders_gho'})}")
    sql.execute("INSERT INTO orders VALUES (2, 'swapped', NULL)")
    for name in ("all", "mended"):
        events(kafka, connect, name, "ghost.orders", "swapped")
    wait_for("the other to fail", lambda: connect.task("forgets").get("state") == "FAILED", 15)
    assert (shadows("all"), shadows("mended")) == ({"_orders_gho"}, set())

    kafka.expire("schema-history.all", 2)
    assert "lost 2 records" in examine("all").problem("schema-history")


@MYSQL_ONLY
def test_nulls_and_truncates_are_found_just_where_they_are_lost(
    kafka, server, connect, new_shop, idle
):
    sql = new_shop("nulls", server).sql
    sql.execute("ALTER TABLE orders ADD note varchar(9) DEFAULT 'none yet'")
    sql.execute("UPDATE orders SET note = NULL")
    whole = {
        "skipped.operations": "none",
        "value.converter": "org.apache.kafka.connect.json.JsonConverter",
        "value.converter.replace.null.with.default": "false",
    }
    flat = whole | {
        "transforms": "flat",
        "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
    }
    marked = flat | {"transforms.flat.delete.tombstone.handling.mode": "rewrite"}
    mended = marked | {"transforms.flat.replace.null.with.default": "false"}
    cut = mended | {
        "transforms": "flat, cut",
        "transforms.cut.type": "org.apache.kafka.connect.transforms.ReplaceField$Value",
        "transforms.cut.exclude": "attachment",
    }
    # Connect ignores a converter's setting where the converter's class is not.
    usual = {"value.converter.replace.null.with.default": "false"}
    connectors = {
        "usual": usual,
        "whole": whole,
        "flat": flat,
        "marked": marked,
        "mended": mended,
        "cut": cut,
    }
    for name, settings in connectors.items():
        connect.capture(server, "nulls", settings | {"topic.prefix": f"n{name}"}, f"n{name}")
    report = Report(idle, "--connect", connect.url, "--worker-file", connect.properties)
    defaulted = set()
    for name in connectors:
        first, *_ = events(kafka, connect, f"n{name}", "nulls.orders", "teapot")
        if first.get("after", first)["note"]:
            defaulted.add(name)
        assert ("null-as-default" in report.of("connector", f"n{name}")) == (name in defaulted)
    assert defaulted == {"usual", "marked", "cut"}
    assert "nusual: whether NULL" in Report(idle, "--connect", connect.url).remarks("unchecked")

    sql.execute("TRUNCATE TABLE orders; INSERT INTO orders (item) VALUES ('afterwards')")
    for name, is_skipped in {"nusual": True, "nwhole": False}.items():
        seen = events(kafka, connect, name, "nulls.orders", "afterwards")
        assert all(it["op"] != "t" for it in seen) == is_skipped
        assert ("skipped-truncates" in report.of("connector", name)) == is_skipped
