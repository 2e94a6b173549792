"""Each hold, release, failed verify and forgotten backlog is one message for the whole pipeline."""

import json
from contextlib import ExitStack, closing

import pytest
import tomli_w

from harness.admin import Admin
from harness.doctor import gauge
from harness.events import bad, connect_json, good, record, with_dropped_column
from harness.operator import Operator
from harness.secured import Authority
from harness.tokens import serving
from harness.verifications import result
from harness.webhooks import Receiver
from rig.process import wait_for

CONSOLE = "https://headgate.example/shop"


@pytest.fixture
def receiver():
    with ExitStack() as receivers:
        yield lambda **options: receivers.enter_context(closing(Receiver(**options)))


@pytest.fixture
def pipeline(kafka, new_gate, tmp_path):
    """Starts sidecars on one state topic. The first has offered to send before the next starts."""

    def start(destinations, sidecars=1, policy=None, remind_after="1h"):
        file = tmp_path / "destinations.toml"
        file.write_text(tomli_w.dumps({name: it.settings for name, it in destinations.items()}))
        policy = {"owner": "Shop team", "notify": list(destinations)} | (policy or {})
        flags = {"destinations": file, "console_url": CONSOLE, "remind_after": remind_after}
        first = new_gate(kafka, policy, **flags)
        wait_for("its offer to send", lambda: live(kafka, first, b"sender/"))
        flags |= {"state_topic": first.state_topic, "dead_letter_topic": first.dead_letter_topic}
        return [first, *(new_gate(kafka, policy, **flags) for _ in range(sidecars - 1))]

    return start


def live(kafka, gate, kind):
    last = {it.key: it.value for it in kafka.stored(gate.state_topic, committed=False)}
    return [json.loads(value) for key, value in last.items() if value and key.startswith(kind)]


def wait_until_delivered(kafka, gate):
    def is_empty():
        return not any(it["queue"] for it in live(kafka, gate, b"messages/"))

    wait_for("no message to be queued", is_empty)


def test_a_hold_a_release_and_a_failed_verify_are_each_told_once_by_two_sidecars(
    kafka, pipeline, receiver, topic, raw
):
    hook, slack = receiver(), receiver(is_slack=True)
    owner = "<!channel> R&D <https://evil.example|here>"
    first, second = pipeline({"hook": hook, "slack": slack}, 2, {"owner": owner})
    raw(first, topic).produce([record(1, connect_json({"id": 1, "note": "private-row"}))])
    for gate in (second, first):
        raw(gate, topic).produce([record(2, connect_json({"id": 987654321}))])
    [change] = Operator(first).json("changes", "list")

    held = hook.message(1)["data"]
    link = f"{CONSOLE}/#/topics/{topic}?change={change['id']}"
    assert (held["topic"], held["policy"], held["owner"]) == (topic, "tests", owner)
    assert (held["changes"], held["url"]) == ([change["id"]], link)
    assert "note" in held["differences"][0]
    words, _, slacks_link = slack.message(1)["text"].rpartition("\n")
    assert slacks_link == f"<{link}|Open the console>"
    assert "&lt;!channel&gt; R&amp;D &lt;https" in words
    assert not set("<>") & set(words)

    wait_until_delivered(kafka, first)
    assert first.metric("headgate_messages_total", outcome="sent") == 2
    for gate in (first, second):
        gate.process.stop()
    Operator(first).release(topic)
    for gate in (second, first):
        gate.start()
    assert hook.message(2)["data"]["changes"] == [change["id"]]

    raw(kafka, first.state_topic).produce([result(topic, "different", missing=3)])
    assert hook.message(3)["data"]["differences"] == 3
    wait_until_delivered(kafka, first)
    for gate in (first, second):
        gate.crash_and_restart()
    raw(kafka, first.state_topic).produce([result(topic, "incomplete", 60, not_compared=1)])
    assert hook.message(4)["data"]["outcome"] == "incomplete"
    wait_until_delivered(kafka, first)
    assert hook.types() == ["topic.held", "topic.released", "verify.failed", "verify.failed"]
    assert len(slack.messages()) == 4
    sent = "".join(it.body for it in hook.attempts + slack.attempts)
    assert not [it for it in ("private-row", "987654321", "key-2") if it in sent]


def test_a_change_under_strict_order_is_one_hold_and_so_is_a_bad_record(
    kafka, pipeline, receiver, name, raw
):
    hook, topic = receiver(), kafka.create_topic(name, partitions=2)
    [gate] = pipeline({"hook": hook}, policy={"order": "strict"})
    producer, operator = raw(gate, topic), Operator(gate)
    producer.produce([good(1), with_dropped_column(2), with_dropped_column(3)])
    assert hook.message(1)["data"]["changes"]
    operator.release(topic)
    hook.message(2)

    producer.produce([bad(4), with_dropped_column(5)])
    held = hook.message(3)["data"]
    assert (held["changes"], held["partitions"]) == ([], [0])
    operator.run("dead-letters", "discard", "--topic", topic, "--rule=payload-mismatch", "--why=x")
    operator.replay("--topic", topic)
    hook.message(4)
    assert hook.types() == ["topic.held", "topic.released"] * 2


def test_letters_that_wait_after_a_decision_are_told_once_and_stay_in_the_metrics(
    kafka, pipeline, receiver, name, raw
):
    hook = receiver()
    gate, other = pipeline({"hook": hook}, 2, remind_after="1s")
    operator = Operator(gate)
    topics = {it: kafka.create_topic(f"{name}-{it}") for it in ("release", "approve", "reject")}
    for number, topic in enumerate(topics.values(), 1):
        raw(gate, topic).produce([good(1), with_dropped_column(2), with_dropped_column(3)])
        hook.message(number)

    def told(topic):
        return [it for it in hook.messages() if it["data"]["topic"] == topics[topic]]

    operator.approve(topics["approve"])
    [rejected] = operator.json("changes", "list", "--topic", topics["reject"])
    operator.run("changes", "reject", rejected["id"])
    hook.message(6)
    kinds = {it: [message["type"] for message in told(it)] for it in topics}
    assert kinds == {
        "release": ["topic.held"],
        "approve": ["topic.held", "topic.released", "dead_letters.waiting"],
        "reject": ["topic.held", "dead_letters.waiting"],
    }
    for decision in ("approve", "reject"):
        topic, data = topics[decision], told(decision)[-1]["data"]
        assert (data["count"], data["url"]) == (2, f"{CONSOLE}/#/dead-letters?topic={topic}")
        wait_for("the count", lambda t=topic: gauge(other, "waiting_dead_letters", topic=t) == 2)
        assert gauge(other, "waiting_dead_letters_age_seconds", topic=topic) > 0
        assert gauge(other, "held_seconds", topic=topic) is None

    operator.replay("--topic", topics["approve"])
    wait_for(
        "the series to end",
        lambda: gauge(other, "waiting_dead_letters", topic=topics["approve"]) is None,
    )
    assert len(hook.messages()) == 6


def test_nothing_is_told_of_a_release_that_left_no_letter_and_its_record_goes(
    kafka, pipeline, receiver, topic, raw
):
    hook = receiver()
    [gate] = pipeline({"hook": hook}, remind_after="2s")
    raw(gate, topic).produce([good(1), with_dropped_column(2)])
    hook.message(1)
    gate.process.stop()
    Operator(gate).release(topic)
    gate.start()
    wait_for("the topic's record to go", lambda: not live(kafka, gate, b"messages/"))
    assert hook.types() == ["topic.held", "topic.released"]


def test_a_destination_over_https_needs_a_certificate_that_the_system_trusts(
    kafka, pipeline, receiver, topic, raw, tmp_path, monkeypatch
):
    authorities = [Authority(tmp_path / it) for it in ("trusted", "other")]
    trusted, other = (receiver(tls=serving(it)) for it in authorities)
    monkeypatch.setenv("SSL_CERT_FILE", str(authorities[0].path))
    [gate] = pipeline({"trusted": trusted, "other": other})
    raw(kafka, gate.state_topic).produce([result(topic, "different", extra=1)])
    assert trusted.message(1)["data"]["url"] == f"{CONSOLE}/#/topics/{topic}"
    wait_for("the cause", lambda: "certificate" in gate.log().partition("cannot send")[2])
    assert not other.attempts


def test_under_observe_nothing_is_reported_as_held(kafka, pipeline, receiver, name, raw):
    hook = receiver()
    [gate] = pipeline({"hook": hook})
    observed, control = (kafka.create_topic(f"{name}-{it}") for it in ("observed", "control"))
    gate.write_policy("trial", {"topics": [observed], "mode": "observe", "notify": "hook"})
    gate.reload_policies()
    for topic in (observed, control):
        raw(gate, topic).produce([good(1), with_dropped_column(2)])
    assert hook.message(1)["data"]["topic"] == control
    wait_until_delivered(kafka, gate)
    assert len(hook.messages()) == 1
    held = [gauge(gate, "held_seconds", topic=it) is not None for it in (observed, control)]
    assert held == [False, True]


@pytest.mark.parametrize("mishap", ["killed while it retries", "paused before the hold"])
def test_another_sidecar_sends_what_the_sender_cannot(
    kafka, pipeline, receiver, topic, raw, mishap
):
    hook = receiver()
    sender, other = pipeline({"hook": hook}, 2)
    if mishap == "killed while it retries":
        hook.status = 503
        raw(other, topic).produce([good(1), with_dropped_column(2)])
        wait_for("a retry", lambda: sender.metric("headgate_messages_total", outcome="failed") > 1)
        sender.process.kill()
        hook.status = 200
        hook.message(1)
    else:
        with sender.process.paused():
            raw(other, topic).produce([good(1), with_dropped_column(2)])
            hook.message(1)
            # It counts as stopped by now, and a person must still see it.
            listed = Admin(other).get("sidecars")["sidecars"]
            assert [it["health"] for it in listed] == ["ready", "not-answering"]
    assert len({(it.headers["webhook-id"], it.body) for it in hook.attempts}) == 1
    Operator(other).release(topic)
    hook.message(2)
    wait_until_delivered(kafka, other)
    assert hook.types() == ["topic.held", "topic.released"]


def test_destinations_that_fail_hold_up_nothing_and_give_no_secret_away(
    kafka, pipeline, receiver, topic, raw
):
    all_of = {it: receiver() for it in ("a-hangs", "down", "gone", "moved", "well", "elsewhere")}
    hangs, down, gone, moved, well, elsewhere = all_of.values()
    hangs.answering.clear()
    gone.status, moved.status, moved.location = 410, 307, elsewhere.url
    down.settings["url"] = down.settings["url"].replace("http:", "https:")
    del all_of["elsewhere"]
    [gate] = pipeline(all_of, policy={"notify": [*all_of, "mistyped"]})
    producer, admin = raw(gate, topic), Admin(gate)
    producer.produce([good(1), with_dropped_column(2)])
    wait_for("the message that hangs", lambda: hangs.attempts)
    producer.produce([good(3)])
    Operator(gate).release(topic)
    assert well.message(2)["type"] == "topic.released"

    def counted(destination, outcome):
        return gate.metric("headgate_messages_total", destination=destination, outcome=outcome)

    wait_for("both to be dropped", lambda: counted("gone", "dropped") == 2)
    wait_for("retries", lambda: min(counted(it, "failed") for it in ("down", "moved")) > 1)
    assert not elsewhere.attempts
    assert gauge(gate, "undelivered_seconds", destination="down") > 0
    listed = admin.get("sidecars")
    waiting = {it["destination"]: it["count"] for it in listed["waiting_messages"]}
    assert waiting.items() >= {"down": 2, "moved": 2, "mistyped": 2}.items()
    unknown = [{"policy": "tests", "destination": "mistyped"}]
    assert listed["sidecars"][0]["unknown_destinations"] == unknown
    assert "names a destination that is not in --destinations" in gate.log()

    refusal = admin.put_policy("mine", 422, topics=["x"], notify=[elsewhere.settings["url"]])
    assert "--destinations" in refusal["mistakes"][0]["message"]
    stored = b"".join(it.value or b"" for it in kafka.stored(gate.state_topic)).decode()
    shown = stored + gate.log() + json.dumps([listed, refusal]) + gate.probe("/metrics")[1]
    secrets = [secret for it in (*all_of.values(), elsewhere) for secret in it.secrets]
    assert not [it for it in secrets if it in shown]

    gate.flags["destinations"].write_text(tomli_w.dumps({"Mistyped": elsewhere.settings}))
    elsewhere.message(2)
    assert elsewhere.types() == ["topic.held", "topic.released"]
