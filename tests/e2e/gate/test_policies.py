"""Policy files decide what is a violation, and what becomes of one."""

import signal

import pytest
from kio.schema.errors import ErrorCode

from harness.events import (
    MIB,
    bad,
    good,
    record,
    with_added_column,
    with_dropped_column,
    with_widened_id,
)

CHANGES = {
    "added": with_added_column(2),
    "dropped": with_dropped_column(2),
    "widened": with_widened_id(2),
    "mismatched": bad(2),
}


@pytest.mark.parametrize(
    ("policy", "refused"),
    [
        ({}, {"dropped", "widened", "mismatched"}),
        ({"allow": ["type-widened"]}, {"dropped", "mismatched"}),
        ({"evolution": "frozen"}, {"added", "dropped", "widened", "mismatched"}),
        ({"evolution": "none"}, {"mismatched"}),
        ({"format": "bytes"}, set()),
    ],
    ids=["additive", "allow", "frozen", "none", "bytes"],
)
def test_a_policy_refuses_just_what_it_forbids(kafka, new_gate, name, raw, policy, refused):
    gate = new_gate(kafka, policy)
    for change, event in CHANGES.items():
        topic = kafka.create_topic(f"{name}.{change}")
        raw(gate, topic).produce([good(1), event])
        letters = [(it.original, it["policy"]) for it in kafka.dead_letters(gate, topic)]
        if change in refused:
            assert (kafka.stored(topic), letters) == ([good(1)], [(event, "tests")])
        else:
            assert (kafka.stored(topic), letters) == ([good(1), event], [])


@pytest.mark.quick
def test_observe_mode_forwards_violations_and_counts_them(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, {"mode": "observe"})
    sent = [good(1), with_dropped_column(2), bad(3)]
    raw(gate, topic).produce(sent)
    assert kafka.stored(topic) == sent
    assert kafka.dead_letters(gate, topic) == []
    for rule in ("field-removed", "payload-mismatch"):
        labels = {"topic": topic, "verdict": "observed", "rule": rule}
        assert gate.metric("headgate_records_total", **labels) == 1


def test_block_mode_holds_the_whole_batch_back_retriably(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, {"mode": "block"})
    producer = raw(gate, topic, "idempotent")
    producer.produce([good(1)])
    answer = producer.attempt(producer.batch([good(2), with_dropped_column(3)]), timeout_s=5)
    assert answer.error_code == ErrorCode.not_enough_replicas
    assert "note" in answer.error_message
    assert kafka.stored(topic) == [good(1)]
    assert kafka.dead_letters(gate, topic) == []


def test_a_blocked_client_goes_on_once_the_policy_gives_way(
    kafka, new_gate, topic, client, background
):
    gate = new_gate(kafka, {"mode": "block"})
    sent = [good(1), with_widened_id(2), with_widened_id(3)]
    client.open(gate.bootstrap, "idempotent")
    delivery = background.submit(client.produce, topic, sent)
    gate.process.wait_for(
        "a block", lambda: gate.metric("headgate_records_total", topic=topic, verdict="blocked")
    )
    assert not delivery.done()
    gate.write_policy("tests", {"topics": ["test-*"], "mode": "block", "allow": ["type-widened"]})
    gate.reload_policies()
    delivery.result()
    assert kafka.stored(topic) == sent


def test_a_policy_covers_only_the_topics_it_names(kafka, new_gate, name, raw):
    gate = new_gate(kafka, start=False)
    gate.write_policy("blobs", {"topics": [f"{name}.blobs.*"], "format": "bytes"})
    gate.start()
    blob = record(1, b"\x89 not JSON")
    named, other = (kafka.create_topic(f"{name}.{end}") for end in ("blobs.images", "orders"))
    for topic in (named, other):
        raw(gate, topic).produce([blob])
    assert kafka.stored(named) == [blob]
    assert [letter["rule"] for letter in kafka.dead_letters(gate, other)] == ["unknown-format"]


def test_a_policy_can_insist_on_one_format(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, {"format": "connect-json"})
    raw(gate, topic).produce([record(1, b'{"id": 1}'), good(2)])
    assert kafka.stored(topic) == [good(2)]
    assert len(kafka.dead_letters(gate, topic)) == 1


@pytest.mark.parametrize("pattern", ["_{}", "connect-{}", "{}.schema-history.shop"])
def test_infrastructure_topics_pass_untouched(kafka, gate, name, raw, pattern):
    topic = kafka.create_topic(pattern.format(name))
    producer = raw(gate, topic, "idempotent")
    sent = [bad(1), record(2, b"\x89 not JSON")]
    producer.produce(sent)
    too_large = producer.attempt(producer.batch([good(3, 2 * MIB)]))
    assert too_large.error_code == ErrorCode.message_too_large
    assert kafka.stored(topic) == sent


@pytest.mark.quick
def test_a_mistake_in_a_policy_stops_the_start_and_is_named(kafka, new_gate):
    gate = new_gate(kafka, {"evoluton": "none"}, start=False)
    gate.launch()
    assert gate.process.wait() != 0
    assert "tests.toml" in gate.log()
    assert "evoluton" in gate.log()


def test_a_mistake_in_a_reloaded_policy_leaves_the_old_one_in_force(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, {"mode": "observe"})
    gate.write_policy("tests", {"topics": ["test-*"], "evoluton": "none"})
    gate.process.send(signal.SIGHUP)
    gate.process.wait_for("the complaint", lambda: "evoluton" in gate.log())
    raw(gate, topic).produce([bad(1)])
    assert kafka.stored(topic) == [bad(1)]
