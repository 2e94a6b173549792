"""Who may use the admin port, and how it answers a request that is wrong."""

import re
from types import SimpleNamespace
from unittest.mock import ANY

import httpx
import pytest

from harness.admin import Admin
from harness.events import bad
from harness.operator import Operator
from rig.ports import HOST
from rig.process import wait_for

OPERATOR, READER = "the-operators-token", "the-read-only-token"


def operations(admin):
    """Every documented method and path."""
    return [
        (method.upper(), re.sub("{.*?}", "x", path).removeprefix("/v1/"))
        for path, methods in admin.document["paths"].items()
        for method in methods
    ]


@pytest.mark.parametrize(
    ("flags", "environment", "cause"),
    [
        ({"admin": "0.0.0.0:0"}, {}, "is not on loopback, so it needs a token"),
        ({}, {"HEADGATE_ADMIN_TOKEN": "too-short"}, "at least 16"),
        ({}, {"HEADGATE_ADMIN_TOKEN": f"ada {OPERATOR}\n{READER}"}, "line 2: each of several"),
        ({"admin_user_header": "X-User"}, {}, "need each other"),
        ({"admin_user_header": "X-User", "admin_proxy": "::/0"}, {}, "let anyone name any user"),
        ({"admin_token_file": "missing"}, {}, "cannot read missing"),
        ({}, {"HEADGATE_ADMIN_TOKEN": READER, "HEADGATE_ADMIN_READ_TOKEN": READER}, "must differ"),
    ],
)
def test_an_admin_that_would_be_open_does_not_start(kafka, new_gate, flags, environment, cause):
    gate = new_gate(kafka, start=False, **flags)
    gate.launch(environment)
    assert gate.process.wait() == 2
    assert cause in gate.log()
    assert not any(token in gate.log() for token in environment.values())


@pytest.mark.quick
def test_each_token_gets_what_it_may_and_no_more(kafka, new_gate, topic, raw, tmp_path):
    (tmp_path / "token").write_text(f"{OPERATOR}\n")
    gate = new_gate(kafka, start=False, admin_token_file=tmp_path / "token")
    gate.launch({"HEADGATE_ADMIN_READ_TOKEN": READER})
    gate.wait_until_ready()
    raw(gate, topic).produce([bad(7)])
    assert [gate.probe(path)[0] for path in ("/healthz", "/metrics", "/")] == [200] * 3

    operator, reader = Admin(gate, OPERATOR), Admin(gate, READER)
    strangers = [Admin(gate), Admin(gate, OPERATOR[:-1])]
    assert len(operations(operator)) > 20
    for method, path in operations(operator):
        for stranger in strangers:
            stranger.call(method, path, 401)
        if method != "GET":
            reader.call(method, path, 403)

    [letter] = operator.get("dead-letters")["dead_letters"]
    assert "text 7" in str(letter["record"])
    hidden = letter | {"record": None, "event": None}
    assert reader.get("dead-letters")["dead_letters"] == [hidden]
    assert reader.get(f"dead-letters/{letter['id']}") == hidden | {"bound": ANY, "editable": None}
    for path in ("dead-letters", "dead-letters/groups"):
        reader.get(path, 403, key="key-7")
    for secret in (OPERATOR, READER, "text 7", "key-7"):
        assert secret not in gate.log() + str(hidden)


@pytest.mark.parametrize(
    "header",
    [{"Origin": "http://page.test"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "page.test"}],
    ids=lambda header: next(iter(header)),
)
def test_a_page_on_another_origin_cannot_use_the_api(gate, header):
    admin = Admin(gate)
    for method, path in operations(admin):
        admin.call(method, path, 403, headers=header)
    admin.call("GET", "status", headers={"Origin": gate.admin_url})
    page = httpx.get(gate.admin_url, trust_env=False, timeout=60)
    assert "frame-ancestors 'none'" in page.headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    ("method", "path", "request_", "status", "cause"),
    [
        ("GET", "nothing", {}, 404, "no such path"),
        ("PATCH", "policies/p", {}, 405, "other methods"),
        ("GET", "changes/0123", {}, 404, "no pending change `0123`"),
        ("GET", "jobs/0123", {}, 404, "no job"),
        ("GET", "topics/a%20b/policy", {}, 400, "a topic's name"),
        ("GET", "dead-letters/xyz", {}, 400, "32 hexadecimal digits"),
        ("GET", "dead-letters?topik=t", {}, 400, "unknown field `topik`"),
        ("GET", "dead-letters?rule=gone", {}, 400, "field-removed"),
        ("GET", "dead-letters?since=today", {}, 400, "a time in UTC"),
        ("GET", "audit?limit=0", {}, 400, "between 1 and 1000"),
        ("POST", "replays", {"content": "{}"}, 415, "application/json"),
        ("POST", "replays", {"json": {}}, 422, "missing field `select`"),
        ("POST", "replays", {"json": {"select": {"topik": "t"}}}, 422, "unknown field `topik`"),
        ("PUT", "policies/a%2Fb", {"content": "topics = ['t']"}, 400, "a policy's name"),
        ("PUT", "policies/p", {"content": b"\xff"}, 400, "UTF-8"),
        ("PUT", "policies/p", {"content": "a = " + "[" * 60_000}, 422, "not valid TOML"),
        ("PUT", "policies/p", {"content": "#" * 70_000}, 413, "64 KiB"),
        ("PUT", "policies/p", {"content": "#" * ((4 << 20) + 1)}, 413, "4 MiB"),
    ],
)
def test_a_wrong_request_gets_a_problem_that_names_the_cause(
    gate, method, path, request_, status, cause
):
    assert cause in Admin(gate).call(method, path, status, **request_)["detail"]


def test_the_api_says_why_while_kafka_is_away(new_gate):
    gate = new_gate(SimpleNamespace(bootstrap=None), start=False)
    # One of the sidecar's own ports, which stays closed until it has reached a broker.
    gate.flags["kafka"] = f"{HOST}:{gate.port + 1}"
    gate.launch()
    gate.process.wait_for("the reason", lambda: "no broker answers" in gate.probe("/readyz")[1])
    admin = Admin(gate)
    assert "no broker answers" in admin.get("status")["not_ready"]
    assert "no broker answers" in admin.get("topics", 503)["detail"]


def test_a_tokens_name_is_verified_and_nobody_else_can_act_under_it(kafka, new_gate, tmp_path):
    file, bos = tmp_path / "tokens", "the-token-of-bo-brown"
    file.write_text(f"\ufeff# Operators\r\ncy {OPERATOR}\r\n\r\nbo@shop.test {bos}\r\n")
    gate = new_gate(kafka, start=False, admin_token_file=file)
    gate.launch({"HEADGATE_ADMIN_READ_TOKEN": f"grafana {READER}"})
    gate.wait_until_ready()

    for token, name in ((OPERATOR, "cy"), (bos, "bo@shop.test"), (READER, "grafana")):
        assert Admin(gate, token).get("status")["caller"] == {"name": name, "verified": "token"}
    stored = Admin(gate, OPERATOR).put_policy("verified", 201, topics=["a"])
    assert stored["changed_by"] == "cy (127.0.0.1, verified by token)"

    file.write_text(f"{OPERATOR}\n")
    shared, given = Admin(gate, OPERATOR), {"name": "ada", "verified": None}
    wait_for("the new file", lambda: shared.get("status")["caller"] == given)
    Admin(gate, bos).get("status", 401)
    for imitation in ("Grafana", stored["changed_by"]):
        order = {"content": "topics = ['b']", "headers": {"From": imitation}}
        shared.call("PUT", "policies/imitated", 403, **order)
    shared.put_policy("unverified", 201, topics=["b"])
    trail = shared.get("audit")["entries"]
    assert [(it["policy"], it["verified"]) for it in trail] == [
        ("unverified", None),
        ("verified", "token"),
    ]
    assert not any(token in gate.log() for token in (OPERATOR, READER, bos))


@pytest.mark.parametrize(
    "words",
    [
        "changes approve 0",
        "changes reject 0",
        "changes withdraw 0",
        "replay",
        "dead-letters discard",
    ],
)
def test_a_command_cannot_claim_a_verified_name(gate, words):
    claim = ("--by", "cy (127.0.0.1, verified by token)")
    assert "can verify a name" in Operator(gate).run(*words.split(), *claim, code=2)


def test_only_a_trusted_proxy_can_name_the_user(kafka, new_gate):
    flags = {"admin_proxy": "127.0.0.2/31", "admin_user_header": "X-Forwarded-User"}
    gate = new_gate(kafka, start=False, admin_proxy_role="read-only", **flags)
    gate.launch({"HEADGATE_ADMIN_TOKEN": OPERATOR})
    gate.wait_until_ready()
    user, token = {"X-Forwarded-User": "bo", "From": "ada"}, {"Authorization": f"Bearer {OPERATOR}"}

    def call(source, headers, method="GET", path="status"):
        transport = httpx.HTTPTransport(local_address=source)
        with httpx.Client(transport=transport, headers=headers, timeout=60) as client:
            return client.request(method, f"{gate.admin_url}/v1/{path}", content="topics = ['t']")

    status = call("127.0.0.3", user).json()
    assert (status["role"], status["caller"]) == ("read-only", {"name": "bo", "verified": "proxy"})
    assert call("127.0.0.3", user, "PUT", "policies/p").status_code == 403
    stored = call("127.0.0.3", user | token, "PUT", "policies/p").json()
    assert stored["changed_by"] == "bo (127.0.0.3, verified by proxy)"
    assert call("127.0.0.3", {}).status_code == call(HOST, user).status_code == 401
    assert call(HOST, user | token).json()["caller"] == {"name": "ada", "verified": None}
