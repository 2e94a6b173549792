"""TLS, SASL and ACLs, on a broker with SASL_SSL and the standard authorizer."""

import json
import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, closing, suppress

import httpx
import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.admin import Admin
from harness.events import MIB, avro, avro_schema, bad, good, record, with_dropped_column
from harness.operator import Operator, unranked
from harness.records import originals
from harness.secured import PASSWORD, PLAIN_PASSWORD, SESSION_MS, Authority, SecuredCluster, deliver
from harness.state_topic import edits
from harness.topics import unique
from rig.headgate import BINARY
from rig.ports import HOST
from rig.process import wait_for

configurable = pytest.mark.parametrize("client", ["java", "librdkafka"], indirect=True)
only_librdkafka = pytest.mark.parametrize("client", ["librdkafka"], indirect=True)


@pytest.fixture(scope="module")
def secured(tmp_path_factory):
    with closing(SecuredCluster(tmp_path_factory.mktemp("secured"))) as cluster:
        for prefix in ("sidecar-*", "test-*"):
            cluster.allow("headgate", "Topic", prefix, "All")
        cluster.allow("headgate", "Group", "headgate", "Describe")
        cluster.allow("app", "Topic", "test-*", "Read", "Write")
        cluster.allow("app", "Group", "test-*", "Read")
        cluster.allow("reader", "Topic", "test-*", "Read")
        yield cluster


@pytest.fixture
def topic(secured, name):
    return secured.create_topic(name)


@pytest.fixture
def own_login(secured, tmp_path):
    def flags(mechanism="scram-sha-512", user="headgate", password=None):
        file = tmp_path / unique("password")
        password = password or (PLAIN_PASSWORD if mechanism == "plain" else PASSWORD)
        file.write_text(f"\ufeff{password}\r\n\r\n")
        login = {"kafka_sasl": mechanism, "kafka_user": user, "kafka_password_file": file}
        return {"kafka": secured.sasl_ssl, "kafka_ca": secured.authority.path, **login}

    return flags


@pytest.fixture
def sidecar(secured, new_gate):
    def make(flags, start=True, **more):
        gate = new_gate(secured, start=False)
        gate.flags |= flags | more | {"log_level": "debug"}
        gate.start() if start else gate.launch()
        return gate

    return make


def login(client, mechanism="PLAIN", user="app", password=None):
    password = password or (PLAIN_PASSWORD if mechanism == "PLAIN" else PASSWORD)
    settings = {"security.protocol": "SASL_PLAINTEXT", "sasl.mechanism": mechanism}
    module, options = "scram.Scram", f'username="{user}" password="{password}"'
    plain = {"sasl.username": user, "sasl.password": password}
    if mechanism == "PLAIN":
        module = "plain.Plain"
    if mechanism == "OAUTHBEARER":
        module, options = "oauthbearer.OAuthBearer", f'unsecuredLoginStringClaim_sub="{user}"'
        plain = {
            "enable.sasl.oauthbearer.unsecure.jwt": True,
            "sasl.oauthbearer.config": f"principal={user}",
        }
    jaas = f"org.apache.kafka.common.security.{module}LoginModule required {options};"
    return settings | ({"sasl.jaas.config": jaas} if client.client == "java" else plain)


def state_keys(secured, gate):
    return [it.key for it in edits(secured, gate)]


@configurable
@pytest.mark.parametrize(
    ("mechanism", "own"),
    [
        ("PLAIN", "scram-sha-256"),
        ("SCRAM-SHA-256", "scram-sha-512"),
        ("SCRAM-SHA-512", "plain"),
        ("OAUTHBEARER", "plain"),
    ],
)
def test_a_client_and_headgate_each_log_in_as_themselves(
    secured, sidecar, own_login, topic, client, mechanism, own
):
    gate, large = sidecar(own_login(own)), good(3, 3 * MIB)
    client.open(gate.bootstrap, "idempotent", native=login(client, mechanism))
    client.produce(topic, [good(1), bad(2), large])
    assert originals(secured.dead_letters(gate, topic)) == [bad(2)]
    client.join(gate.bootstrap, topic, topic, native=login(client, mechanism))
    assert client.poll(2) == [good(1), large]
    assert PASSWORD not in gate.log()
    assert PLAIN_PASSWORD not in gate.log()


def authenticate(connection, user="app"):
    connection.call("sasl_handshake", 1, mechanism="PLAIN")
    said = f"\0{user}\0{PLAIN_PASSWORD}".encode()
    return connection.call("sasl_authenticate", 2, auth_bytes=said)


def until_a_session_has_ended(gate):
    """Yields until the broker drops a new connection that logs in only once, and then once more."""
    with wire.Connection(gate.bootstrap) as witness, suppress(ConnectionError):
        authenticate(witness)
        while witness.brokers():
            yield
    yield


@configurable
def test_a_connection_outlives_its_session(secured, sidecar, own_login, topic, client):
    gate, sent = sidecar(own_login(), kafka=secured.brief), []
    client.open(gate.bootstrap, "idempotent", native=login(client, "SCRAM-SHA-512"))
    client.produce(topic, [good(0)])
    for _ in until_a_session_has_ended(gate):
        sent.append(len(sent) + 1)
        client.produce(topic, [good(sent[-1]), bad(sent[-1])])
    assert secured.stored(topic) == [good(number) for number in [0, *sent]]
    assert set(originals(secured.dead_letters(gate, topic))) == set(map(bad, sent))


def test_authenticating_again_keeps_the_same_connection(secured, sidecar, own_login, topic):
    gate = sidecar(own_login(), kafka=secured.brief)
    with wire.Connection(gate.bootstrap) as connection:

        def log_in_and_ask():
            assert authenticate(connection).session_lifetime.total_seconds() * 1000 == SESSION_MS
            assert connection.metadata(topic).topics[0].error_code == ErrorCode.none

        log_in_and_ask()
        for _ in until_a_session_has_ended(gate):
            # Kafka drops a connection that logs in again within a second. Any longer will do.
            time.sleep(1.1)
            log_in_and_ask()


@pytest.mark.parametrize("user", [None, "reader"])
def test_a_client_that_may_not_write_leaves_no_trace(
    secured, sidecar, own_login, name, tmp_path, user
):
    topic = secured.create_topic(name, cleanup_policy="compact")
    (store := tmp_path / "store").mkdir()
    gate = sidecar(own_login(), store=store)
    before = state_keys(secured, gate)
    for records in ([good(1)], [bad(2)], [good(3, 3 * MIB)]):
        with wire.Connection(gate.bootstrap) as connection:
            if user:
                authenticate(connection, user)
            request = wire.produce_request({(topic, 0): wire.batch(records)}, -1, 60, None)
            answer = connection.call("produce", 11, **request).responses[0]
            code = answer.partition_responses[0].error_code
            assert code == ErrorCode.topic_authorization_failed if user else code.retriable
    assert secured.stored(topic) == secured.stored(gate.dead_letter_topic) == []
    assert state_keys(secured, gate) == before
    assert list(store.iterdir()) == []


@only_librdkafka
def test_the_documented_acls_are_enough(secured, new_gate, own_login, name, client, tmp_path):
    topic = secured.create_topic(name, max_message_bytes=100_000)
    (store := tmp_path / "store").mkdir()
    gate, flags = new_gate(secured, start=False, store=store), own_login(user="least")
    gate.flags |= flags
    names = {"headgate.state": gate.state_topic, "headgate.dead-letters": gate.dead_letter_topic}
    names["headgate.state.in-use"] = f"{gate.state_topic}.in-use"

    def allow(purpose):
        secured.allow_as_documented("least", purpose, names | {"DATA": topic})

    allow("The sidecar")
    gate.launch()
    wait_for("a refusal to create", lambda: "cannot be created" in gate.probe("/readyz")[1])
    allow("Creating its topics")
    gate.wait_until_ready()
    client.open(gate.bootstrap, "idempotent", native=login(client))
    sent = [good(1, MIB), with_dropped_column(2), bad(3)]
    client.produce(topic, sent)

    allow("Operating")
    operator, admin = Operator(gate, **flags), Admin(gate)
    assert operator.waiting() == 2
    admin.wait_for_flow(topic, "held", 2)
    assert "key-1" in operator.run("tail", topic, "--from-beginning", "--exit")
    operator.run("sweep")
    operator.approve(topic)
    assert admin.get("audit")["entries"][0]["action"] == "change-approved"
    assert "AuthorizationFailed" in operator.run("replay", "--topic", topic, code=2)

    allow("Replay")
    assert operator.replay(code=1)["replayed"] == 1
    assert unranked(secured.records(topic)) == sent[:2]
    operator.run("dead-letters", "discard", "--topic", topic, "--why", "a test row")

    assert "cannot be trimmed" in operator.run("dead-letters", "erase", code=2)

    allow("Trimming")
    assert "--leave-segments" in operator.run("dead-letters", "erase", code=2)
    operator.run("dead-letters", "trim")
    assert secured.stored(gate.dead_letter_topic) == []

    allow("Erasing")
    client.produce(topic, [bad(4), bad(5)])
    operator.run("dead-letters", "discard", "--key", "key-5", "--why", "a test row")
    assert operator.json("dead-letters", "erase")["erased"] == 1
    assert [it.key for it in secured.stored(gate.dead_letter_topic)] == [b"key-4"]
    assert "authorization" not in gate.log().split(" ready")[-1].lower()


def test_a_wrong_way_in_is_named(secured, sidecar, own_login, tmp_path):
    def without(*names):
        return {name: value for name, value in own_login().items() if name not in names}

    stranger = Authority(tmp_path / "stranger")
    mistakes = {
        "invalid credentials": own_login(password="mistyped-3e9a"),
        "invalid peer certificate": own_login() | {"kafka_ca": stranger.path},
        "UnknownIssuer": without("kafka_ca") | {"kafka_tls": "yes"},
        "not valid for name": own_login() | {"kafka": secured.sasl_ssl.replace(HOST, "localhost")},
        "--kafka-tls": without("kafka_ca"),
        "--kafka-sasl": without("kafka_sasl", "kafka_user", "kafka_password_file"),
        "takes no SASL": without("kafka_ca") | {"kafka": secured.bootstrap},
        "--kafka-cert": {"kafka": secured.ssl, "kafka_ca": secured.authority.path},
    }
    for cause, flags in mistakes.items():
        gate = sidecar(flags, start=False)
        wait_for("a reason", lambda gate=gate: "no broker" in gate.probe("/readyz")[1])
        assert cause in gate.probe("/readyz")[1]
        assert "mistyped-3e9a" not in gate.log()
        gate.close()


def test_a_certificate_is_lent_only_on_loopback_or_when_told(secured, sidecar, topic, raw):
    flags = {"kafka": secured.ssl, "kafka_ca": secured.authority.path}
    gate = sidecar(flags, kafka_cert=secured.authority.issue("headgate"))
    raw(gate, topic).produce([good(1), bad(2)])
    assert originals(secured.dead_letters(gate, topic)) == [bad(2)]

    gate.process.kill()
    # An address of no interface, so that nothing is ever open beyond loopback.
    gate.flags["listen"] = "192.0.2.1:9192"
    for more, said in (({}, "--lend-certificate"), ({"lend_certificate": True}, "cannot listen")):
        gate.flags |= more
        gate.launch()
        wait_for("headgate to refuse", lambda: not gate.process.running)
        assert said in gate.log().splitlines()[-1]


def hold(secured, gate, producer, topic):
    """Has the sidecar use each of its own connections: for settings, state and dead letters."""
    for event in (good(1), with_dropped_column(2)):
        producer.retry(producer.batch([event]))
    assert set(originals(secured.dead_letters(gate, topic))) == {with_dropped_column(2)}
    gate.wait_until_ready()


@pytest.fixture
def new_user(secured):
    def make():
        user = unique("user")
        for prefix in ("sidecar-*", "test-*"):
            secured.allow(user, "Topic", prefix, "All")
        secured.allow(user, "Group", "headgate", "Describe")
        return user

    return make


def test_a_new_password_is_used_with_no_restart(secured, sidecar, new_user, topic, raw, tmp_path):
    user, volume = new_user(), tmp_path / "volume"
    secured.set_password(user, "the-first")
    deliver(volume, {"password": "the-first"})
    own = {"own_kafka": secured.brief, "own_kafka_ca": secured.authority.path}
    login = {"kafka_sasl": "scram-sha-512", "kafka_user": user}
    gate = sidecar(own | login, kafka_password_file=volume / "password")
    secured.set_password(user, "the-second")
    wait_for("the sessions to end", lambda: gate.probe("/readyz")[0] == 503)
    deliver(volume, {"password": "the-second"})
    hold(secured, gate, raw(gate, topic), topic)


def test_a_new_certificate_is_used_with_no_restart(
    secured, sidecar, new_user, topic, raw, tmp_path
):
    old, new, volume = new_user(), new_user(), tmp_path / "volume"
    deliver(volume, {"own.pem": secured.authority.issue(old).read_text()})
    own = {"own_kafka": secured.ssl, "own_kafka_ca": secured.authority.path}
    gate = sidecar(own := own | {"own_kafka_cert": volume / "own.pem"})
    followed = secured.create_topic(unique("test-followed"))
    tail = Operator(gate, **own).start("tail", followed, "--from-beginning")
    raw(secured, followed).produce([good(1)])
    assert "key-1" in tail.stdout.readline()

    deliver(volume, {"own.pem": secured.authority.path.read_text()})
    assert "no private key" in tail.stderr.readline()
    wait_for("a report", lambda: "no private key" in gate.log())
    deliver(volume, {"own.pem": secured.authority.issue(new).read_text()})
    wait_for("the new certificate", lambda: "read a changed file" in gate.log())
    # A command says nothing of a good file, so this gives it time to look.
    time.sleep(2)
    for prefix in ("sidecar-*", "test-*"):
        secured.allow(old, "Topic", prefix, "All", permission="deny")
    hold(secured, gate, raw(gate, topic), topic)
    raw(secured, followed).produce([good(2)])
    assert "key-2" in tail.stdout.readline()
    tail.kill()
    assert tail.communicate()[0] == ""


@configurable
def test_clients_reach_headgate_over_tls(secured, sidecar, own_login, topic, client):
    ca, own = secured.authority.path, secured.authority.issue("client")
    certificate = secured.authority.issue("sidecar")
    gate = sidecar(own_login(), tls_cert=certificate, tls_on="clients", tls_client_ca=ca)
    if client.client == "java":
        stores = {"ssl.truststore.location": ca, "ssl.keystore.location": own}
        stores |= {"ssl.truststore.type": "PEM", "ssl.keystore.type": "PEM"}
    else:
        stores = {"ssl.ca.location": ca, "ssl.certificate.location": own, "ssl.key.location": own}
    native = login(client) | {key: str(value) for key, value in stores.items()}
    native["security.protocol"] = "SASL_SSL"
    sent = [good(1), good(2, 5 * MIB), good(3)]
    client.open(gate.bootstrap, "idempotent", native=native)
    client.produce(topic, [*sent, bad(4)])
    client.join(gate.bootstrap, topic, topic, native=native)
    assert client.poll(3) == sent


def test_the_http_ports_take_tls_and_one_sidecar_trusts_another(kafka, new_gate, raw, tmp_path):
    authority, topic = Authority(tmp_path / "authority"), kafka.create_topic(unique("test"))
    certificate = authority.issue("sidecar")
    outside = new_gate(kafka, start=False, tls_cert=certificate)
    outside.launch()
    environment = {f"HEADGATE_{key.upper()}": str(it) for key, it in outside.flags.items()}

    def health(*arguments):
        return subprocess.run([BINARY, "health", *arguments], env=environment).returncode

    wait_for("the health check to pass", lambda: health() == 0)
    assert outside.probe("/readyz")[0] == 0
    trust = ssl.create_default_context(cafile=authority.path)
    url, schema = f"https://{outside.flags['registry_listen']}", avro_schema(id="int")
    with httpx.Client(verify=trust, trust_env=False) as http:
        assert http.get(f"https://{outside.flags['admin']}/v1/topics").status_code == 200
        answer = http.post(f"{url}/subjects/s/versions", json={"schema": json.dumps(schema)})
    event = record(1, avro(answer.json()["id"], schema, {"id": 1}))

    doubter = raw(new_gate(kafka, registry=url), topic)
    assert "certificate" in doubter.attempt(doubter.batch([event])).error_message
    raw(new_gate(kafka, registry=url, registry_ca=authority.path), topic).produce([event])
    assert kafka.stored(topic) == [event]

    outside.process.kill()
    assert health("--live") == 1
    outside.flags["tls_client_ca"] = authority.path
    outside.launch()
    wait_for("the health check to pass", lambda: health() == 0)
    with pytest.raises(httpx.TransportError):
        httpx.get(f"{url}/subjects", verify=trust, trust_env=False)
    trust.load_cert_chain(authority.issue("client"))
    assert httpx.get(f"{url}/subjects", verify=trust, trust_env=False).json() == ["s"]


def test_health_tells_running_from_ready(kafka, new_gate):
    gate = new_gate(kafka, start=False)
    gate.flags["kafka"] = gate.flags["registry_listen"]
    gate.launch()
    command = [BINARY, "health", "--admin", gate.flags["admin"]]
    wait_for("headgate to run", lambda: subprocess.run([*command, "--live"]).returncode == 0)
    assert subprocess.run(command).returncode == 1


def test_a_mistake_in_a_file_is_named_and_no_key_is_shown(tmp_path):
    authority = Authority(tmp_path / "authority")
    own, other = authority.issue("own"), authority.issue("other")
    (cut := tmp_path / "cut.pem").write_text(own.read_text().replace("\n", "\n!", 1))
    (lines := tmp_path / "lines").write_text("one\ntwo\n")
    mistakes = {
        "no certificate in PEM": ["--kafka-ca", lines],
        "no private key": ["--kafka-cert", authority.path],
        "--tls-key": ["--tls-cert", own, "--tls-key", cut],
        "does not belong": ["--tls-cert", own, "--tls-key", other],
        "needs --kafka-cert": ["--kafka-key", own],
        "--tls-on needs": ["--tls-on", "admin"],
        "--tls-client-ca needs": ["--tls-client-ca", authority.path],
        "SASL needs all": ["--kafka-sasl", "PLAIN", "--kafka-user", "headgate"],
        "one line": ["--kafka-password-file", lines],
    }
    for cause, flags in mistakes.items():
        command = [BINARY, "run", "--kafka", f"{HOST}:1", *flags]
        done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=60)
        assert (done.returncode, cause in done.stderr) == (2, True), done.stderr
        assert own.read_text().splitlines()[1] not in done.stderr


def test_connections_past_the_limit_are_closed_until_one_ends(kafka, new_gate):
    gate = new_gate(kafka, max_connections=3)
    with ExitStack() as held:
        for _ in range(3):
            assert held.enter_context(wire.Connection(gate.bootstrap)).brokers()
        with socket.create_connection((HOST, gate.port), timeout=60) as extra:
            assert extra.recv(1) == b""
        assert "--max-connections" in gate.log()
    wait_for("the connections to end", lambda: gate.metric("headgate_connections") == 0)
    with wire.Connection(gate.bootstrap) as connection:
        assert connection.brokers()
