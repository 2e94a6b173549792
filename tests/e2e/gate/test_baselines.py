"""Baselines and pending changes live in Kafka, so they outlast a sidecar and bind all of them."""

import pytest
from kio.schema.errors import ErrorCode

from harness.events import bad, connect_json, good, record, with_added_column, with_dropped_column


def twin_of(gate, kafka, new_gate):
    return new_gate(kafka, state_topic=gate.state_topic, dead_letter_topic=gate.dead_letter_topic)


@pytest.mark.quick
def test_a_baseline_and_its_pending_change_survive_a_crash(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(1), with_dropped_column(2)])
    gate.crash_and_restart()
    raw(gate, topic).produce([with_dropped_column(3), good(4)])
    assert kafka.stored(topic) == [good(1), good(4)]
    before, after = kafka.dead_letters(gate, topic)
    assert (before["rule"], after["rule"]) == ("field-removed", "field-removed")
    assert before["change"] == after["change"]


def test_an_accepted_change_moves_the_baseline_for_good(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(1), with_added_column(2)])
    gate.crash_and_restart()
    # Additive to the first schema, but without the column that the second added.
    sideways = record(3, connect_json({"id": 3, "note": "n", "other": "o"}, other="string"))
    raw(gate, topic).produce([sideways])
    [letter] = kafka.dead_letters(gate, topic)
    assert letter["rule"] == "field-removed"
    assert "extra" in letter["reason"]


def test_history_under_an_older_accepted_schema_still_passes(kafka, gate, topic, raw):
    sent = [good(1), with_added_column(2), good(1), with_added_column(2)]
    producer = raw(gate, topic)
    for event in sent:
        producer.produce([event])
    assert kafka.stored(topic) == sent


def test_an_invalid_event_does_not_become_the_baseline(kafka, gate, topic, raw):
    producer = raw(gate, topic)
    producer.produce([bad(1)])
    producer.produce([with_dropped_column(2)])
    assert kafka.stored(topic) == [with_dropped_column(2)]


@pytest.mark.quick
def test_a_second_sidecar_is_bound_by_the_firsts_baseline(kafka, new_gate, topic, raw):
    first = new_gate(kafka)
    second = twin_of(first, kafka, new_gate)
    raw(first, topic).produce([good(1)])
    for gate in (second, first):
        raw(gate, topic).produce([with_dropped_column(2)])
    assert kafka.stored(topic) == [good(1)]
    by_second, by_first = kafka.dead_letters(first, topic)
    assert by_second["change"] == by_first["change"]


def test_sidecars_racing_for_a_first_baseline_agree_on_one(kafka, new_gate, name, raw):
    first = new_gate(kafka)
    gates = [first, twin_of(first, kafka, new_gate)]
    rivals = [good(1), record(2, connect_json({"id": 2, "note": 7}, note="int32"))]
    for race in range(10):
        topic = kafka.create_topic(f"{name}.{race}")
        producers = [raw(gate, topic) for gate in gates]
        for events in (rivals, rivals[::-1]):
            for producer, event in zip(producers, events, strict=True):
                producer.send(producer.batch([event]))
            assert [producer.answer().error_code for producer in producers] == [ErrorCode.none] * 2
        assert kafka.stored(topic) in ([rival, rival] for rival in rivals)


def test_no_record_passes_under_a_baseline_that_cannot_be_stored(
    kafka, relay, new_gate, topic, raw
):
    gate = new_gate(relay)
    producer = raw(gate, topic, "idempotent")
    batch = producer.batch([good(1)])
    with relay.fault(gate.state_topic, ErrorCode.not_enough_replicas):
        assert producer.attempt(batch, timeout_s=3).error_code.retriable
    producer.retry(batch)
    gate.crash_and_restart()
    raw(gate, topic).produce([with_dropped_column(2)])
    assert kafka.stored(topic) == [good(1)]


@pytest.mark.parametrize("mode", ["plain", "idempotent"])
def test_a_client_that_may_not_write_leaves_no_trace(kafka, new_gate, topic, raw, mode):
    kafka.make_read_only(topic, user="ANONYMOUS")
    gate = new_gate(kafka)
    for records in ([good(1)], [good(2), bad(3)], [bad(4)]):
        producer = raw(gate, topic, mode)
        answer = producer.attempt(producer.batch(records))
        assert answer.error_code == ErrorCode.topic_authorization_failed
    assert kafka.dead_letters(gate, topic) == []

    kafka.lift_restrictions(topic)
    raw(gate, topic, mode).produce([with_dropped_column(5)])
    assert kafka.stored(topic) == [with_dropped_column(5)]
