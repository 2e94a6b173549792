"""The registry's logins, secrets that change under a running sidecar, and its topics' codec."""

import json
import socket
import ssl
from contextlib import closing, suppress
from pathlib import Path

import httpx
import pytest
from confluent_kafka.schema_registry import Schema, SchemaRegistryClient

from harness import wire
from harness.events import MIB, avro, avro_schema, bad, compressible, good, record
from harness.events import with_dropped_column as dropped
from harness.operator import Operator
from harness.records import originals
from harness.secured import Authority, deliver
from harness.tokens import JsonServer, Provider, SigningKey, serving
from rig.postgres import Postgres
from rig.process import PATIENCE_S, wait_for

SCHEMA = avro_schema(id="int")
CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


def event(schema_id):
    return record(schema_id, avro(schema_id, SCHEMA, {"id": 1}))


def after_reading(gate, folder, files, said="read a changed file", times=1):
    """Swaps a volume's files, and waits until the sidecar has said what it makes of them."""
    before = gate.log().count(said)
    deliver(folder, files)
    wait_for(said, lambda: gate.log().count(said) >= before + times)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path / "authority")


@pytest.fixture
def guarded(authority):
    """A registry that takes only clients with a certificate, and notes who makes each call."""

    def answer(request, _):
        subject = dict(it[0] for it in request.connection.getpeercert()["subject"])
        sent = (request.headers[it] for it in ("Authorization", "target-sr-cluster"))
        server.callers.append((subject["commonName"], *sent))
        return 200, {"schema": json.dumps(SCHEMA)}

    with closing(JsonServer(answer, serving(authority, asks_for_certificate=True))) as server:
        server.callers = []
        server.flags = {"registry": server.url, "registry_ca": authority.path}
        yield server


def test_the_registry_gets_a_certificate_and_a_token(
    kafka, new_gate, guarded, authority, topic, raw, tmp_path
):
    def files(name):
        return {"own.pem": authority.issue(name).read_text(), "token": f"\ufeff{name}-token\r\n"}

    anonymous = raw(new_gate(kafka, **guarded.flags), topic)
    assert anonymous.attempt(anonymous.batch([event(1)])).error_code.retriable
    assert guarded.callers == []

    deliver(volume := tmp_path / "volume", files("first"))
    login = {"registry_cert": volume / "own.pem", "registry_token_file": volume / "token"}
    gate = new_gate(kafka, **guarded.flags, **login, registry_headers="target-sr-cluster=lsrc-1")
    raw(gate, topic).produce([event(1)])
    assert set(guarded.callers) == {("first", "Bearer first-token", "lsrc-1")}

    after_reading(gate, volume, files("second"), times=2)
    raw(gate, topic).produce([event(2)])
    assert guarded.callers[-1] == ("second", "Bearer second-token", "lsrc-1")
    assert kafka.stored(topic) == [event(1), event(2)]

    for own in (None, "Bearer the-callers"):
        headers = {"Authorization": own} if own else {}
        url = f"http://{gate.flags['registry_listen']}/subjects"
        httpx.get(url, headers=headers, trust_env=False).raise_for_status()
        assert guarded.callers[-1] == ("second", own, None)

    # A command takes the sidecar's URL, and brings its own login.
    operator = Operator(gate, **guarded.flags | login | {"registry": None})
    assert '"id":1' in operator.run("tail", topic, "--from-beginning", "--exit").replace(" ", "")

    gate.process.kill()
    # An address of no interface, so that nothing is ever open beyond loopback.
    gate.flags["registry_listen"] = "192.0.2.1:9191"
    gate.launch()
    wait_for("headgate to refuse", lambda: not gate.process.running)
    assert "--lend-certificate" in gate.log().splitlines()[-1]


def test_the_registrys_token_can_come_from_a_provider(
    kafka, new_gate, guarded, authority, topic, raw
):
    with closing(Provider(SigningKey(), "a-secret")) as provider:
        login = {"registry_cert": authority.issue("own"), "registry_oidc": True}
        oidc = {"oidc_token_url": provider.url, "oidc_client_id": "headgate"}
        gate = new_gate(kafka, start=False, **guarded.flags, **login, **oidc)
        gate.launch({"HEADGATE_OIDC_CLIENT_SECRET": "a-secret"})
        gate.wait_until_ready()
        raw(gate, topic).produce([event(1)])
    [token] = provider.issued
    assert set(guarded.callers) == {("own", f"Bearer {token}", None)}


def test_the_built_in_registry_asks_for_its_password(kafka, new_gate, topic, raw, tmp_path):
    first, second = "first pass:w\u00f6rd", "second-password"
    deliver(volume := tmp_path / "volume", {"password": f"\ufeff{first}\r\n"})
    gate = new_gate(kafka, registry_listen_password_file=volume / "password")
    url = f"http://{gate.flags['registry_listen']}"

    def status(auth, method="GET", path="subjects"):
        return httpx.request(method, f"{url}/{path}", auth=auth, trust_env=False).status_code

    wrong = [None, ("headgate", ""), ("headgate", first[:-1]), ("other", first)]
    assert [status(it) for it in [("headgate", first), *wrong]] == [200] + [401] * 4
    assert status(None, "POST", "subjects/s/versions") == 401
    refusal = httpx.get(f"{url}/schemas/ids/1", trust_env=False)
    assert refusal.json()["error_code"] == 401
    assert refusal.headers["WWW-Authenticate"].startswith("Basic ")

    login = {"registry_user": "headgate", "registry_password_file": volume / "password"}
    other = new_gate(kafka, registry=url, **login)
    after_reading(gate, volume, {"password": second})
    wait_for("the other sidecar", lambda: "read a changed file" in other.log())
    assert status(("headgate", first)) == 401
    client = SchemaRegistryClient({"url": url, "basic.auth.user.info": f"headgate:{second}"})
    sent = event(client.register_schema("s", Schema(json.dumps(SCHEMA), "AVRO")))
    for sidecar in (gate, other):
        raw(sidecar, topic).produce([sent])
    assert kafka.stored(topic) == [sent, sent]

    after_reading(gate, volume, {"password": "\n"}, "the old value stays")
    assert [status(it) for it in [("headgate", second), ("headgate", ""), None]] == [200, 401, 401]


def test_the_ports_certificates_and_the_admins_token_follow_their_files(kafka, new_gate, tmp_path):
    old, new = (Authority(tmp_path / it) for it in ("old", "new"))

    def files(authority, token):
        own = authority.issue("sidecar").read_text().replace("\n", "\r\n")
        return {"own.pem": f"\ufeff{own}", "ca.pem": authority.path.read_text(), "token": token}

    def connect(port, authority, client):
        trust = ssl.create_default_context(cafile=authority.path)
        trust.load_cert_chain(client.issue("client"))
        host, number = gate.flags[port].split(":")
        plain = socket.create_connection((host, int(number)), PATIENCE_S)
        return trust.wrap_socket(plain, server_hostname=host)

    def kafka_client(authority, client):
        with wire.Connection(gate.bootstrap) as connection:
            pass
        connection.socket = connect("listen", authority, client)
        return connection

    def status(authority, token, path="v1/topics"):
        trust = ssl.create_default_context(cafile=authority.path)
        url, bearer = f"https://{gate.flags['admin']}/{path}", {"Authorization": f"Bearer {token}"}
        with suppress(httpx.TransportError):
            return httpx.get(url, headers=bearer, verify=trust, trust_env=False).status_code

    first, second = "the-first-admin-token", "the-second-admin-token"
    deliver(volume := tmp_path / "volume", files(old, first))
    tls = {"tls_cert": volume / "own.pem", "tls_client_ca": volume / "ca.pem"}
    gate = new_gate(kafka, start=False, admin_token_file=volume / "token", **tls)
    gate.launch()
    gate.process.wait_for("headgate is ready", lambda: status(old, first, "readyz") == 200)
    with kafka_client(old, old) as open_before:
        assert open_before.brokers()
        after_reading(gate, volume, files(new, second), times=4)
        assert open_before.brokers()

    def check_that_the_new_ones_serve():
        assert [status(new, second), status(new, first), status(old, second)] == [200, 401, None]
        connect("registry_listen", new, new).close()
        with kafka_client(new, new) as connection:
            assert connection.brokers()
        with kafka_client(new, old) as refused, pytest.raises((ssl.SSLError, ConnectionError)):
            refused.brokers()

    check_that_the_new_ones_serve()
    broken = files(old, "short") | {"own.pem": old.path.read_text()}
    after_reading(gate, volume, broken, "the old value stays", times=4)
    assert "no private key" in gate.log()
    check_that_the_new_ones_serve()


def test_the_databases_password_follows_its_file(kafka, new_gate, tmp_path):
    with closing(Postgres(tmp_path / "postgres")) as server, server.connect("postgres") as sql:
        sql.execute("CREATE ROLE watcher LOGIN PASSWORD 'the-right-one'")
        sql.execute("SELECT pg_create_physical_replication_slot('watched', true)")
        [rules] = sql.execute("SHOW hba_file").fetchone()
        Path(rules).write_text("host all all all scram-sha-256\n")
        sql.execute("SELECT pg_reload_conf()")
        deliver(volume := tmp_path / "volume", {"password": "a-wrong-one"})
        url = f"postgresql://watcher@127.0.0.1:{server.port}/postgres"
        gate = new_gate(kafka, postgres=url, postgres_password_file=volume / "password")
        wait_for("a refusal", lambda: "cannot read PostgreSQL's slots" in gate.log())
        deliver(volume, {"password": "the-right-one"})
        wait_for("the slot's metrics", lambda: '"watched"' in gate.probe("/metrics")[1])


def codecs(kafka, topic):
    with wire.Connection(kafka.bootstrap) as connection:
        answer = connection.call("fetch", 16, **wire.fetch_request(kafka.topic_id(topic)))
    stored, found = answer.responses[0].partitions[0].records, set()
    while stored:
        found.add(CODECS[stored[22] & 7])
        stored = stored[12 + int.from_bytes(stored[8:12]) :]
    return found - {"none"}


@pytest.mark.parametrize("codec", [None, *CODECS])
def test_headgates_own_topics_have_the_codec_that_is_set(kafka, new_gate, topic, raw, codec):
    flags = {"kafka_compression": codec} if codec else {}
    gate, large = new_gate(kafka, **flags), compressible(4, 3 * MIB)
    for sent in (good(1), bad(2, 50_000), dropped(3), large):
        raw(gate, topic).produce([sent])
    assert originals(kafka.dead_letters(gate, topic)) == [bad(2, 50_000), dropped(3)]
    operator = Operator(gate, **flags)
    operator.run("dead-letters", "discard", "--topic", topic, "--why", "a test's rows")
    assert operator.waiting() == 0

    assert codecs(kafka, gate.dead_letter_topic) == {codec or "lz4"} - {"none"}
    assert codecs(kafka, gate.state_topic) == {codec or "zstd"} - {"none"}
    assert codecs(kafka, topic) == (set() if codec == "none" else {"gzip"})
    assert kafka.records(topic) == [good(1), large]
