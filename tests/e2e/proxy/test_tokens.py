"""OAUTHBEARER and Amazon MSK's IAM tokens, on brokers that validate them."""

import base64
import os
import subprocess
import time
from contextlib import closing
from datetime import UTC, datetime
from unittest.mock import patch
from urllib.parse import parse_qs, urlsplit

import pytest
from botocore.auth import SigV4QueryAuth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from kio.schema.errors import ErrorCode

from harness import wire
from harness.events import bad, good, with_dropped_column
from harness.operator import Operator, unranked
from harness.records import originals
from harness.secured import deliver
from harness.tokens import Provider, SigningKey, TokenCluster, serving
from harness.topics import unique
from rig.headgate import BINARY
from rig.ports import HOST
from rig.process import wait_for

# With what a form's encoding would change.
SECRET = "se+cr%41t ~7c1f"
SHORT_LIFE_S = 6
REGION = "eu-west-1"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with closing(TokenCluster(tmp_path_factory.mktemp("tokens"))) as cluster:
        yield cluster


@pytest.fixture
def topic(cluster, name):
    return cluster.create_topic(name)


@pytest.fixture
def provider(cluster):
    with closing(Provider(cluster.key, SECRET, serving(cluster.authority))) as provider:
        yield provider


@pytest.fixture
def oauth(cluster):
    """Clients take the plain listener, and headgate one with TLS and tokens."""
    own = {"own_kafka": cluster.signed, "own_kafka_ca": cluster.authority.path}
    return own | {"kafka_sasl": "oauthbearer"}


@pytest.fixture
def oidc(cluster, provider, oauth, tmp_path):
    deliver(tmp_path / "oidc", {"secret": f"\ufeff{SECRET}\r\n"})
    return oauth | {
        "oidc_token_url": f"{provider.url}/token",
        "oidc_ca": cluster.authority.path,
        "oidc_client_id": "headgate",
        "oidc_client_secret_file": tmp_path / "oidc/secret",
    }


def token_file(tmp_path, token):
    (file := tmp_path / unique("token")).write_text(token)
    return file


def log_in(connection, token):
    connection.call("sasl_handshake", 1, mechanism="OAUTHBEARER")
    said = f"n,,\1auth=Bearer {token}\1\1".encode()
    return connection.call("sasl_authenticate", 2, auth_bytes=said)


def wait_until_expired(life_s):
    """Until a token that has been issued by now is refused."""
    time.sleep(life_s + 1)


def hold(cluster, gate, raw):
    """Has the sidecar use each of its own connections: for settings, state and dead letters."""
    topic = cluster.create_topic(unique("test-held"))
    producer, sent = raw(gate, topic), [good(1), with_dropped_column(2)]
    for event in sent:
        producer.retry(producer.batch([event]))
    assert set(originals(cluster.dead_letters(gate, topic))) == {sent[1]}
    gate.wait_until_ready()
    return topic


def release(cluster, operator, topic):
    assert operator.release(topic)["replayed"] == 1
    assert unranked(cluster.records(topic))[-1] == with_dropped_column(2)


def test_tokens_from_a_provider_are_renewed(cluster, new_gate, provider, oidc, raw, tmp_path):
    provider.life_s = SHORT_LIFE_S
    gate = new_gate(cluster, **oidc, oidc_scope="a b", oidc_audience="kafka", log_level="debug")
    hold(cluster, gate, raw)
    asked = {"grant_type": ["client_credentials"], "scope": ["a b"], "audience": ["kafka"]}
    assert provider.forms[0] == asked
    wait_until_expired(SHORT_LIFE_S)
    hold(cluster, gate, raw)

    provider.secret = "the-next-secret"
    wait_for("a warning", lambda: "401 Unauthorized: invalid_client" in gate.log())
    wait_for("the last token to expire", lambda: gate.probe("/readyz")[0] == 503)
    provider.life_s = 3600
    deliver(tmp_path / "oidc", {"secret": provider.secret})
    gate.wait_until_ready()
    topic, operator = hold(cluster, gate, raw), Operator(gate, **oidc)
    release(cluster, operator, topic)
    assert "key-2" in operator.run("tail", topic, "--from-beginning", "--exit")
    assert [it for it in (SECRET, provider.secret, *provider.issued) if it in gate.log()] == []


def test_a_token_file_is_read_again(cluster, new_gate, oauth, raw, tmp_path):
    first = cluster.key.token("headgate", -60)
    deliver(volume := tmp_path / "volume", {"token": first})
    flags = oauth | {"kafka_token_file": volume / "token"}
    gate = new_gate(cluster, start=False, **flags)
    gate.launch()
    wait_for("a reason", lambda: "the token expired at" in gate.probe("/readyz")[1])

    def renewed_until_ready():
        deliver(volume, {"token": f"\ufeff{cluster.key.token('headgate', SHORT_LIFE_S)}\r\n"})
        # A file is taken once it has stood still.
        time.sleep(2)
        return gate.probe("/readyz")[0] == 200

    wait_for("headgate to be ready", renewed_until_ready)
    deliver(volume, {"token": cluster.key.token("headgate")})
    wait_until_expired(SHORT_LIFE_S)
    deliver(volume, {"token": "Bearer half-written"})
    wait_for("a report", lambda: "the old value stays" in gate.log())
    topic = hold(cluster, gate, raw)
    assert "half-written" not in gate.log()
    own = oauth | {"kafka_token": cluster.key.token("ada")}
    release(cluster, Operator(gate, **own), topic)


def test_a_token_that_cannot_be_had_or_is_refused_is_named(
    cluster, new_gate, oauth, oidc, tmp_path
):
    stranger = token_file(tmp_path, SigningKey().token("headgate"))
    known = oauth | {"kafka_token_file": token_file(tmp_path, cluster.key.token("headgate"))}
    mistakes = {
        "invalid_token": oauth | {"kafka_token_file": stranger},
        "invalid_client": oidc | {"oidc_client_secret_file": token_file(tmp_path, "mistyped")},
        "UnknownIssuer": {name: it for name, it in oidc.items() if name != "oidc_ca"},
        "needs --kafka-tls": known | {"kafka": cluster.asking},
        "--own-kafka-tls": {name: it for name, it in known.items() if name != "own_kafka_ca"},
    }
    for cause, flags in mistakes.items():
        gate = new_gate(cluster, start=False)
        gate.flags |= flags
        gate.launch()
        wait_for("a reason", lambda gate=gate: "no broker" in gate.probe("/readyz")[1])
        assert cause in gate.probe("/readyz")[1]
        gate.close()


def test_a_clients_own_token_passes_through(cluster, new_gate, topic, tmp_path):
    own = token_file(tmp_path, cluster.key.token("headgate"))
    gate = new_gate(cluster, start=False, kafka_sasl="oauthbearer", kafka_token_file=own)
    gate.flags |= {"kafka": cluster.signed, "kafka_ca": cluster.authority.path}
    gate.start()
    with wire.Connection(gate.bootstrap) as stranger:
        assert b"invalid_token" in log_in(stranger, SigningKey().token("app")).auth_bytes
    with wire.Connection(gate.bootstrap) as renewing, wire.Connection(gate.bootstrap) as idle:
        for connection in (renewing, idle):
            answer = log_in(connection, cluster.key.token("app", SHORT_LIFE_S))
            assert 0 < answer.session_lifetime.total_seconds() <= SHORT_LIFE_S
        wait_until_expired(SHORT_LIFE_S)
        assert log_in(renewing, cluster.key.token("app")).error_code == ErrorCode.none
        assert renewing.metadata(topic).topics[0].error_code == ErrorCode.none
        with pytest.raises(ConnectionError):
            idle.metadata(topic)


def test_extensions_go_with_every_login(cluster, new_gate, oidc, provider, raw):
    cluster.is_valid, cluster.extensions = lambda token: token in provider.issued, []
    extensions = "logicalCluster=lkc-1,identityPoolId=pool-1,pool-2"
    flags = oidc | {"own_kafka": cluster.asking, "kafka_sasl_extensions": extensions}
    gate = new_gate(cluster, **flags)
    release(cluster, Operator(gate, **flags), hold(cluster, gate, raw))
    assert set(cluster.extensions) == {"{identityPoolId=pool-1,pool-2, logicalCluster=lkc-1}"}


def is_as_aws_signs_it(token, keys):
    """Whether botocore makes the same URL at the token's own time, which must be about now."""
    url = urlsplit(base64.urlsafe_b64decode(token + "=" * (-len(token) % 4)).decode())
    query = parse_qs(url.query)
    signed_at = datetime.strptime(query["X-Amz-Date"][0], "%Y%m%dT%H%M%S%z")
    action = {"Action": "kafka-cluster:Connect"}
    request = AWSRequest("GET", f"https://kafka.{REGION}.amazonaws.com/", params=action)
    with patch("botocore.auth.get_current_datetime", return_value=signed_at):
        SigV4QueryAuth(keys, "kafka-cluster", REGION, expires=900).add_auth(request)
    expected = urlsplit(request.url)
    return (
        "=" not in token
        and query.pop("User-Agent")[0].startswith("headgate/")
        and (url[:3], query) == (expected[:3], parse_qs(expected.query))
        and abs((datetime.now(UTC) - signed_at).total_seconds()) < 900
    )


@pytest.fixture
def aws_keys(monkeypatch):
    """Sets keys outright, and leaves no other source of credentials."""
    for name in [it for it in os.environ if it.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("AWS_REGION", REGION)

    def use(keys):
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys.access_key)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys.secret_key)
        if keys.token:
            monkeypatch.setenv("AWS_SESSION_TOKEN", keys.token)

    return use


@pytest.mark.parametrize("session", [None, "IQoJb3/+ x~*=="], ids=["lasting", "temporary"])
def test_an_iam_token_is_what_aws_would_sign(cluster, new_gate, oauth, raw, aws_keys, session):
    keys = Credentials("AKIDEXAMPLE", "a/made+up/secret", session)
    cluster.is_valid = lambda token: is_as_aws_signs_it(token, keys)
    flags = oauth | {"own_kafka": cluster.asking, "kafka_sasl": "aws-msk-iam"}
    aws_keys(keys)
    gate = new_gate(cluster, **flags)
    release(cluster, Operator(gate, **flags), hold(cluster, gate, raw))

    aws_keys(Credentials(keys.access_key, "another/secret", session))
    assert "invalid_token" in Operator(gate, **flags).run("changes", "list", code=2)


@pytest.fixture
def on_two_listeners(cluster, new_gate, oauth, tmp_path):
    own = token_file(tmp_path, cluster.key.token("headgate"))
    return new_gate(cluster, **oauth, kafka_token_file=own)


def test_a_brokers_port_leads_there_again_after_a_restart(cluster, on_two_listeners, name):
    gate, topic = on_two_listeners, cluster.create_topic(name, replicas=[[2]])
    with wire.Connection(gate.bootstrap) as seed:
        leader = seed.brokers()[2]
    gate.crash_and_restart()

    def produce(connection):
        request = wire.produce_request({(topic, 0): wire.batch([good(1)])})
        answer = connection.call("produce", 9, **request)
        return answer.responses[0].partition_responses[0].error_code

    with wire.Connection(leader) as stand_in:
        assert produce(stand_in) == ErrorCode.not_leader_or_follower
        assert stand_in.brokers()[2] == leader
        assert stand_in.socket.recv(1) == b""
    with wire.Connection(leader) as connection:
        assert produce(connection) == ErrorCode.none
    assert cluster.stored(topic) == [good(1)]


@pytest.mark.parametrize("client", ["java", "librdkafka"], indirect=True)
def test_a_client_on_another_listener_goes_on_after_a_restart(
    cluster, on_two_listeners, name, client
):
    gate, topic = on_two_listeners, cluster.create_topic(name, replicas=[[2]])
    client.open(gate.bootstrap, "idempotent")
    client.produce(topic, [good(1)])
    gate.crash_and_restart()
    client.produce(topic, [bad(2), good(3)])
    assert cluster.stored(topic) == [good(1), good(3)]
    assert set(originals(cluster.dead_letters(gate, topic))) == {bad(2)}


def test_settings_that_do_not_go_together_are_named(tmp_path):
    secret = token_file(tmp_path, "a-secret")
    oauth, url = ["--kafka-sasl", "OAUTHBEARER"], f"http://{HOST}:1"
    keys = {"AWS_ACCESS_KEY_ID": "AKIDEXAMPLE", "AWS_SECRET_ACCESS_KEY": "made-up"}
    secure, own = ["--registry", f"https://{HOST}:1"], ["--own-kafka", f"{HOST}:1"]
    mistakes = {
        "oauthbearer needs --kafka-token-file": oauth,
        "take no --kafka-user": [*oauth, "--kafka-user", "me"],
        "need --kafka-sasl oauthbearer": ["--kafka-token-file", secret],
        "OIDC needs all": [*oauth, "--oidc-token-url", url],
        "need --registry-oidc": ["--oidc-token-url", url],
        "--oidc-token-url expects": [*oauth, "--oidc-token-url", "issuer.test/token"],
        "has only letters": [*oauth, "--kafka-sasl-extensions", "logical_cluster=1"],
        "aws-msk-iam needs --kafka-tls": ["--kafka-sasl", "AWS_MSK_IAM"],
        "needs AWS_REGION": ["--kafka-sasl", "aws-msk-iam", "--kafka-tls"],
        "need --own-kafka": ["--own-kafka-tls"],
        "--own-kafka-tls turns off": [*own, "--own-kafka-tls=no", "--own-kafka-ca", secret],
        "--own-kafka-key needs --own-kafka-cert": [*own, "--own-kafka-key", secret],
        "starts with https": ["--registry", url, "--registry-cert", secret],
        "--registry-user goes with": [*secure, "--registry-user", "me"],
        "takes one login": [*secure, "--registry-token-file", secret, "--registry-oidc"],
        "no flag takes a secret": [*secure, "--registry-headers", "Authorization=Bearer x"],
        "need --registry;": ["--registry-token-file", secret],
        "only the built-in": [*secure, "--registry-listen-password-file", secret],
    }
    for cause, flags in mistakes.items():
        done = subprocess.run(
            [BINARY, "run", "--kafka", f"{HOST}:1", *flags],
            env=keys | {"AWS_EC2_METADATA_DISABLED": "true", "HOME": tmp_path},
            capture_output=True,
            text=True,
            cwd=tmp_path,
            timeout=60,
        )
        assert (done.returncode, cause in done.stderr) == (2, True), (cause, done.stderr)
