"""Under `order = "strict"`, a partition is always a prefix of what was sent to it."""

import json
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness.events import MIB, bad, good, record
from harness.operator import Operator, finish, unranked
from harness.releases import held, start_release

STRICT = {"order": "strict"}


def rules(kafka, gate, topic):
    return [letter["rule"] for letter in kafka.dead_letters(gate, topic)]


@pytest.mark.quick
def test_a_hold_lasts_across_restarts_and_sidecars(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, STRICT)
    shared = {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}
    sibling = raw(new_gate(kafka, STRICT, **shared), topic)
    sent = [good(0), good(1), held(2), record(2, None), held(3), held(4), held(5)]
    sibling.produce(sent[:1])
    raw(gate, topic).produce(sent[1:3])
    sibling.produce(sent[3:5])
    gate.crash_and_restart()
    raw(gate, topic).produce([record(4, None), sent[5]])
    sent.insert(5, record(4, None))
    assert kafka.records(topic) == sent[:2]
    assert rules(kafka, gate, topic) == ["field-removed", "queued"] * 2 + ["field-removed"]

    finish(start_release(gate, topic))
    sibling.produce(sent[-1:])
    assert unranked(kafka.records(topic)) == sent


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
def test_a_discard_releases_the_queue_up_to_the_next_letter(kafka, new_gate, name, client):
    gate, topic = new_gate(kafka, STRICT), kafka.create_topic(name, partitions=2)
    operator, beside = Operator(gate), good(9, partition=1)
    client.open(gate.bootstrap, "idempotent")
    client.produce(topic, [good(0), bad(1), good(2), bad(3), good(4)])
    client.produce(topic, [beside])
    assert kafka.records(topic) == [good(0), beside]
    assert gate.metric("headgate_held_seconds", topic=topic) > 0
    assert operator.replay(code=1) == {"left": {"payload-mismatch": 1, "queued": 3}}
    first, _, _, last = (letter["id"] for letter in operator.show())
    assert operator.replay(last, code=1) == {"left": {"queued": 1}}

    done = operator.json("dead-letters", "discard", first, "--why", "junk")
    assert (done["discarded"], done["replayed"]) == (1, 1)
    client.produce(topic, [good(5), good(6)])
    assert unranked(kafka.records(topic)) == [good(0), good(2), beside]

    assert operator.json("dead-letters", "discard", last, "--why", "named")["discarded"] == 1
    done = operator.json("dead-letters", "discard", "--all", "--why", "junk")
    assert (done["discarded"], done["replayed"]) == (1, 2)
    client.produce(topic, [good(7)])
    assert gate.metric("headgate_held_seconds", topic=topic) == 0
    assert unranked(kafka.records(topic)) == [*map(good, (0, 2, 5, 6, 7)), beside]


def test_a_corrected_letter_takes_its_place_in_front_of_the_queue(
    kafka, new_gate, topic, raw, tmp_path
):
    gate = new_gate(kafka, STRICT)
    producer, operator = raw(gate, topic), Operator(gate)
    producer.produce([good(0), bad(1), good(2)])
    exported = operator.run("dead-letters", "export", "--rule", "payload-mismatch")
    assert '"text 1"' in exported.replace("\\", "")
    corrected = exported.replace('\\"text 1\\"', "1").replace('"text 1"', "1")
    (tmp_path / "corrected.jsonl").write_text(corrected)
    summary = operator.replay("--file", tmp_path / "corrected.jsonl")
    assert summary == {"replayed": 2, "released": [topic]}
    producer.produce([good(3)])
    values = [json.loads(it.value) for it in kafka.records(topic)]
    assert values == [json.loads(good(number).value) for number in range(4)]


def test_nothing_passes_a_record_that_its_topic_cannot_take(kafka, new_gate, name, raw):
    gate, topic = new_gate(kafka, STRICT), kafka.create_topic(name, cleanup_policy="compact")
    producer, operator = raw(gate, topic, "idempotent"), Operator(gate)
    for number, unfit in [(0, good(1, 2 * MIB)), (10, replace(good(11), key=None))]:
        before = unranked(kafka.records(topic))
        producer.produce([good(number), unfit, good(number + 2)])
        producer.produce([good(number + 3)])
        assert unranked(kafka.records(topic)) == [*before, good(number)]
        assert operator.json("dead-letters", "discard", "--all", "--why", "unfit")["replayed"] == 2
    queued = ["queued"] * 2
    assert rules(kafka, gate, topic) == ["oversize", *queued, "broker-refused", *queued]


def test_a_letter_is_not_acknowledged_until_its_hold_is_stored(kafka, relay, new_gate, topic, raw):
    gate = new_gate(relay, STRICT)
    producer = raw(gate, topic, "idempotent")
    producer.produce([good(0)])
    batch = producer.batch([bad(1)])
    with relay.fault(gate.state_topic, ErrorCode.not_enough_replicas):
        assert producer.attempt(batch, timeout_s=2).error_code == ErrorCode.request_timed_out
    producer.retry(batch)
    producer.produce([good(2)])
    assert kafka.records(topic) == [good(0)]


def test_plain_approval_keeps_the_queue_until_the_replay(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, STRICT)
    producer, operator = raw(gate, topic), Operator(gate)
    producer.produce([good(0), held(1)])
    operator.approve(topic)
    producer.produce([held(2)])
    assert kafka.records(topic) == [good(0)]
    assert operator.replay("--rule", "field-removed", "--dry-run") == {"replayed": 2}
    assert operator.replay("--rule", "field-removed") == {"replayed": 2, "released": [topic]}
    producer.produce([held(3)])
    assert unranked(kafka.records(topic)) == [good(0), held(1), held(2), held(3)]


def test_a_queue_stops_growing_once_the_policy_no_longer_asks_for_it(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, STRICT)
    producer = raw(gate, topic)
    producer.produce([good(0), bad(1), good(2)])
    gate.write_policy("tests", {"topics": ["test-*"]})
    gate.reload_policies()
    producer.produce([good(3)])
    assert Operator(gate).replay("--rule", "queued") == {"replayed": 1}
    assert unranked(kafka.records(topic)) == [good(0), good(3), good(2)]
