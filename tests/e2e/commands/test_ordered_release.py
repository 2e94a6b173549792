"""`changes approve --replay` drains a backlog before it opens the topic, so nothing overtakes."""

import json
import signal
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness.admin import Admin
from harness.events import bad, connect_json, good, record
from harness.operator import Operator, finish, unranked
from harness.relay import Spoil
from harness.releases import held, pause_record, start_release, state_records, writing
from rig.process import wait_for


def release(gate, topic, code=0):
    return json.loads(finish(start_release(gate, topic), code))


@pytest.mark.parametrize(
    ("client", "mode", "order"),
    [
        ("java", "idempotent", "key"),
        ("java", "transactional", "strict"),
        pytest.param("librdkafka", "plain", "strict", marks=pytest.mark.quick),
        ("librdkafka", "transactional", "key"),
        pytest.param("franz-go", "idempotent", "strict", marks=pytest.mark.go),
    ],
    indirect=["client"],
)
def test_each_partition_holds_what_was_sent_once_and_in_order(
    kafka, new_gate, name, client, mode, order
):
    gate, topic = new_gate(kafka, {"order": order}), kafka.create_topic(name, partitions=3)
    client.open(gate.bootstrap, mode)
    sent = [good(0)]
    client.produce(topic, sent)
    with writing(client, topic, sent, partitions=3):
        wait_for("a backlog", lambda: len(sent) > 100)
        done, released_at = release(gate, topic), len(sent)
        wait_for("live events", lambda: len(sent) > released_at + 30)
    assert [change["status"] for change in done["changes"]] == ["approved"]
    assert (done["replay"]["released"], done["replay"]["rewritten"]) == ([topic], 0)
    assert unranked(kafka.records(topic)) == sorted(sent, key=lambda it: it.partition)
    assert Operator(gate).waiting() == 0


def test_a_killed_release_is_finished_by_running_it_again(kafka, relay, new_gate, topic, raw):
    gate = new_gate(relay)
    producer, operator = raw(gate, topic), Operator(gate)
    producer.produce([good(0), held(1)])
    with relay.fault(topic, Spoil.HOLD_ACK) as write, start_release(gate, topic) as killed:
        write.wait_until_hit()
        killed.kill()

    producer.produce([held(2)])
    assert operator.waiting() == 2
    [change] = operator.json("changes", "list")
    assert (change["status"], change["releasing"]) == ("waiting", True)
    assert "finish its release" in operator.run("changes", "reject", change["id"], code=2)

    for replayed in (2, 0):
        done = operator.json("changes", "approve", "--replay", change["id"])
        assert done["replay"]["replayed"] == replayed
    producer.produce([held(3)])
    assert unranked(kafka.records(topic)) == [good(0), held(1), held(2), held(3)]


def test_a_pause_whose_release_has_died_ends_by_itself(kafka, gate, topic, raw):
    producer = raw(gate, topic, "idempotent")
    producer.produce([good(0), held(1)])
    raw(kafka, gate.state_topic).produce([pause_record(topic)])
    wait_for("the report", lambda: topic in str(state_records(kafka, gate, "paused")))
    batch = producer.batch([held(2)])
    answer = producer.attempt(batch, timeout_s=0.5)
    assert answer.error_code == ErrorCode.not_enough_replicas
    assert "paused the topic" in answer.error_message
    raw(gate, topic).produce([good(3)])
    producer.retry(batch)
    assert (kafka.records(topic), len(kafka.dead_letters(gate, topic))) == ([good(0), good(3)], 2)


@pytest.mark.parametrize("order", ["key", "strict"])
def test_what_a_slow_sidecar_leaves_behind_is_replayed_before_the_end(
    kafka, relay, new_gate, topic, raw, order
):
    gate = new_gate(relay, {"order": order})
    producer = raw(gate, topic)
    producer.produce([good(0), held(1)])
    with relay.fault(gate.dead_letter_topic, Spoil.HOLD) as letter_write:
        with relay.fault(topic, Spoil.HOLD) as drain:
            command = start_release(gate, topic)
            drain.wait_until_hit()
            producer.send(producer.batch([held(2)]))
            letter_write.wait_until_hit()
        wait_for("the topic to open", lambda: state_records(kafka, gate, "decision"))
        command.send_signal(signal.SIGSTOP)
    assert producer.answer().error_code == ErrorCode.none
    if order == "strict":
        producer.produce([held(3)])
    command.send_signal(signal.SIGCONT)
    finish(command)
    expected = [good(0), held(1), held(2), *[held(3)] * (order == "strict")]
    assert unranked(kafka.records(topic)) == expected
    assert Operator(gate).waiting() == 0


def test_a_transaction_with_held_events_may_end_before_the_topic_opens(kafka, gate, topic, raw):
    producer = raw(gate, topic, "transactional")
    producer.begin()
    producer.produce([good(0), held(1)])
    command = start_release(gate, topic)
    wait_for("a pause", lambda: topic in str(state_records(kafka, gate, "pause")))
    producer.produce([held(2)])
    assert producer.end(commit=True) == ErrorCode.none
    assert json.loads(finish(command))["replay"]["replayed"] == 2
    assert unranked(kafka.records(topic)) == [good(0), held(1), held(2)]


def test_a_change_that_builds_on_the_approved_one_is_judged_against_it(kafka, gate, topic, raw):
    added = record(2, connect_json({"id": 2, "extra": "e"}))
    retyped = record(3, connect_json({"id": 3, "extra": 3}, extra="int32"))
    raw(gate, topic).produce([good(0), held(1), added, bad(9), retyped])
    operator = Operator(gate)
    first, _, last = operator.json("changes", "list", "--topic", topic)

    done = operator.json("changes", "approve", "--replay", first["id"], code=1)["replay"]
    assert [(it["cause"], it["count"]) for it in done["left"]] == [
        ("payload-mismatch", 1),
        ("type-changed", 1),
    ]
    assert [it["id"] for it in operator.json("changes", "list", "--topic", topic)] == [last["id"]]
    assert release(gate, topic, code=1)["replay"]["replayed"] == 1
    assert unranked(kafka.records(topic)) == [good(0), held(1), added, retyped]
    assert operator.waiting("--topic", topic, "--rule", "payload-mismatch") == 1


def test_the_admin_releases_changes_of_one_topic(kafka, gate, topic, name, raw):
    other = kafka.create_topic(f"{name}-other")
    keyless = [replace(it, key=None) for it in (good(0), held(1), held(2))]
    for each in (topic, other):
        raw(gate, each).produce(keyless)
    admin = Admin(gate)
    ids = [admin.get("changes", topic=each)["changes"][0]["id"] for each in (topic, other)]
    assert "one topic" in admin.post("releases", 400, changes=ids)["detail"]
    assert "at least one" in admin.post("releases", 400, changes=[])["detail"]
    admin.post("releases", 404, changes=["none"])

    job = admin.finish(admin.post("releases", 202, changes=ids[:1]))
    assert (job["kind"], job["state"], job["select"]["topic"]) == ("release", "done", topic)
    assert (job["progress"]["replayed"], job["progress"]["released"]) == (2, [topic])
    assert unranked(kafka.records(topic)) == keyless
    assert kafka.records(other) == keyless[:1]
    acts = [it["action"] for it in admin.get("audit")["entries"] if it["topic"] == topic]
    assert acts == ["change-approved", "dead-letters-replayed", "release-begun"]
