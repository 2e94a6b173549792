"""Sequence numbers stay safe when records leave a batch or split, through faults and crashes."""

import itertools
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness.driver import MODES
from harness.events import MIB, bad, good, with_dropped_column
from harness.records import first_copies, originals
from harness.relay import Spoil

# Four chunks at the default limit, so at least four writes to the broker.
LARGE = good(2, 7 * MIB // 2)


@pytest.mark.parametrize("mode", MODES)
def test_records_after_a_split_and_a_crash_are_not_taken_for_duplicates(
    kafka, new_gate, topic, client, mode
):
    gate = new_gate(kafka)
    client.open(gate.bootstrap, mode)
    client.produce(topic, [LARGE])
    gate.crash_and_restart()
    later = [good(number) for number in range(3, 9)]
    for event in later:
        client.produce(topic, [event])
    assert kafka.records(topic) == [LARGE, *later]


@pytest.mark.parametrize("mode", ["plain", "idempotent"])
def test_a_crash_in_the_middle_of_a_split_loses_nothing(
    kafka, relay, new_gate, topic, client, background, mode
):
    gate = new_gate(relay)
    client.open(gate.bootstrap, mode)
    with relay.fault(topic, Spoil.HOLD_ACK, skip=2) as fault:
        delivery = background.submit(client.produce, topic, [good(1), LARGE, bad(3), good(4)])
        fault.wait_until_hit()
        gate.process.kill()
    gate.start()
    delivery.result()
    assert first_copies(kafka.records(topic)) == [good(1), LARGE, good(4)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(3)]


@pytest.mark.parametrize("mode", ["idempotent", "transactional"])
@pytest.mark.parametrize(
    "failure", [ErrorCode.not_enough_replicas, Spoil.DROP_ACK], ids=lambda failure: failure.name
)
@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
@pytest.mark.quick
def test_five_in_flight_with_the_second_failing_and_the_third_all_bad(
    kafka, relay, new_gate, topic, client, failure, mode
):
    gate = new_gate(relay)
    client.open(gate.bootstrap, mode, native={"batch.num.messages": 1})
    with relay.fault(topic, failure, skip=1, times=2) as fault:
        client.produce(topic, [good(1), good(2), bad(3), good(4), good(5)])
    assert fault.hits == 2
    assert kafka.stored(topic) == [good(1), good(2), good(4), good(5)]
    [letter] = kafka.dead_letters(gate, topic)
    assert (letter.original, letter["position"]) == (bad(3), "2")


def test_no_batch_is_acknowledged_before_an_earlier_one(kafka, relay, new_gate, topic, raw):
    gate = new_gate(relay)
    producer = raw(gate, topic, "idempotent")
    producer.produce([good(1)])
    batches = [producer.batch([event]) for event in (good(2), bad(3), good(4), good(5))]
    with relay.fault(topic, ErrorCode.not_enough_replicas):
        for batch in batches:
            producer.send(batch, timeout_s=2)
        assert [producer.answer().error_code.retriable for _ in batches] == [True] * 4
    assert kafka.dead_letters(gate, topic) == []
    for batch in batches:
        producer.retry(batch)
    assert kafka.stored(topic) == [good(1), good(2), good(4), good(5)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("spoil", [Spoil.DROP_ACK, Spoil.CUT], ids=lambda spoil: spoil.name)
def test_a_broken_connection_at_each_piece_of_a_split(
    kafka, relay, new_gate, name, raw, mode, spoil
):
    gate = new_gate(relay)
    for piece in itertools.count():
        topic = kafka.create_topic(f"{name}.{piece}")
        producer = raw(gate, topic, mode)
        if mode == "transactional":
            producer.begin()
        with relay.fault(topic, spoil, skip=piece, times=1) as fault:
            producer.retry(producer.batch([good(1), LARGE, bad(3), good(4)]))
        producer.retry(producer.batch([good(5)]))
        if mode == "transactional":
            assert producer.end(commit=True) == ErrorCode.none
        records = kafka.records(topic)
        # A plain producer's retry is a duplicate, as it is without headgate.
        records = first_copies(records) if mode == "plain" else records
        assert records == [good(1), LARGE, good(4), good(5)]
        assert originals(kafka.dead_letters(gate, topic)) == [bad(3)]
        if not fault.hits:
            break
    assert piece >= 4


@pytest.mark.parametrize("mode", ["idempotent", "transactional"])
def test_stock_clients_resume_a_split_after_a_dropped_ack(
    kafka, relay, new_gate, topic, client, mode
):
    client.open(new_gate(relay).bootstrap, mode)
    with relay.fault(topic, Spoil.DROP_ACK, skip=2, times=2) as fault:
        client.produce(topic, [good(1), LARGE, good(3)])
    assert fault.hits == 2
    assert kafka.records(topic) == [good(1), LARGE, good(3)]


@pytest.mark.parametrize("restart", [False, True], ids=["reload", "restart"])
@pytest.mark.parametrize(
    "modes", [("dead-letter", "observe"), ("observe", "dead-letter")], ids="-to-".join
)
def test_a_policy_change_between_a_try_and_its_retry(
    kafka, relay, new_gate, topic, raw, modes, restart
):
    before, after = modes
    gate = new_gate(relay, {"mode": before})
    producer = raw(gate, topic, "idempotent")
    producer.produce([good(1)])
    sent = [good(2), with_dropped_column(3), good(4)]
    outcome = {"observe": sent, "dead-letter": [good(2), good(4)]}
    batch = producer.batch(sent)
    with relay.fault(topic, Spoil.HOLD_ACK):
        assert producer.attempt(batch, timeout_s=3).error_code == ErrorCode.request_timed_out

    gate.write_policy("tests", {"topics": ["test-*"], "mode": after})
    gate.crash_and_restart() if restart else gate.reload_policies()
    producer.retry(batch)
    producer.retry(producer.batch([good(5)]))

    # A running sidecar keeps to its plan. A new one cannot know of it, and writes the batch again.
    again = outcome[after] if restart else []
    assert kafka.stored(topic) == [good(1), *outcome[before], *again, good(5)]
    deciding = after if restart else before
    letters = [with_dropped_column(3)] if deciding == "dead-letter" else []
    assert originals(kafka.dead_letters(gate, topic)) == letters


@pytest.mark.quick
def test_a_retry_of_any_of_the_last_five_batches_gets_its_first_answer(kafka, gate, topic, raw):
    producer = raw(gate, topic, "idempotent")
    contents = [[good(1), bad(2)], [LARGE], [bad(3)], [good(4)], [bad(5), good(6)]]
    batches = [producer.batch(records) for records in contents]
    offsets = [producer.retry(batch).base_offset for batch in batches]
    producer.reconnect()
    assert [producer.retry(batch).base_offset for batch in batches] == offsets
    assert kafka.records(topic) == [good(1), LARGE, good(4), good(6)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(2), bad(3), bad(5)]


@pytest.mark.quick
def test_a_retry_that_overtakes_its_first_try_is_written_once(kafka, relay, new_gate, topic, raw):
    gate = new_gate(relay)
    first, second = raw(gate, topic, "idempotent"), raw(gate, topic)
    batch = first.batch([good(1), LARGE, bad(3)])
    with relay.fault(topic, Spoil.HOLD, skip=1, times=1) as fault:
        first.send(batch)
        fault.wait_until_hit()
        second.send(batch)
    first.answer()
    second.answer()
    second.retry(batch)
    assert kafka.records(topic) == [good(1), LARGE]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(3)]


@pytest.mark.parametrize("written", [False, True], ids=["refused", "in-doubt"])
def test_other_content_under_an_abandoned_sequence_is_new_data(
    kafka, relay, new_gate, topic, raw, written
):
    producer = raw(new_gate(relay), topic, "idempotent")
    producer.produce([good(1)])
    with relay.fault(topic, Spoil.HOLD_ACK if written else ErrorCode.not_enough_replicas):
        assert producer.attempt(producer.batch([good(2)]), timeout_s=3).error_code.retriable
    producer.rewind(to=1)
    producer.retry(producer.batch([good(3)]))
    assert kafka.stored(topic) == [good(1), *[good(2)] * written, good(3)]


@pytest.mark.quick
@pytest.mark.parametrize("first_try", ["acknowledged", "in-doubt"])
@pytest.mark.parametrize("mode", ["idempotent", "transactional"])
@pytest.mark.parametrize(
    ("version", "later_ms"), [(11, [1, 1, 1]), (7, [1, 300, 70_000])], ids=["together", "apart"]
)
def test_a_retry_with_new_timestamps_is_written_once_and_other_records_are_not_taken_for_it(
    kafka, relay, new_gate, topic, raw, first_try, mode, version, later_ms
):
    gate = new_gate(relay)
    producer, sent = raw(gate, topic, mode), [good(1), bad(2), good(3)]
    producer.produce_version = version
    if mode == "transactional":
        producer.begin()

    def again(records):
        producer.rewind(to=0)
        later = zip(records, later_ms, strict=True)
        batch = [replace(it, timestamp=it.timestamp + ms) for it, ms in later]
        return producer.batch(batch, gzipped=True)

    with relay.fault(topic, Spoil.DROP_ACK, times=first_try == "in-doubt"):
        answer = producer.attempt(producer.batch(sent, gzipped=True))
    assert (answer.error_code == ErrorCode.none) == (first_try == "acknowledged")
    producer.retry(again(sent))
    others = [good(4), good(5), good(6)] if mode == "idempotent" else []
    if others:
        producer.retry(again(others))
    else:
        assert producer.end(commit=True) == ErrorCode.none
    assert [it.value for it in kafka.stored(topic)] == [
        it.value for it in (good(1), good(3), *others)
    ]
    assert len(kafka.dead_letters(gate, topic)) == 1


def test_a_batch_ahead_of_its_turn_waits_for_the_missing_one(kafka, gate, topic, raw):
    producer = raw(gate, topic, "idempotent")
    producer.produce([good(1)])
    missing, ahead = producer.batch([good(2)]), producer.batch([good(3)])
    assert producer.attempt(ahead, timeout_s=2).error_code == ErrorCode.not_enough_replicas
    producer.retry(missing)
    producer.retry(ahead)
    assert kafka.stored(topic) == [good(1), good(2), good(3)]


@pytest.mark.quick
def test_a_new_epoch_starts_afresh_and_fences_the_old(kafka, gate, topic, raw):
    producer = raw(gate, topic, "idempotent")
    producer.produce([good(1), bad(2)])
    stale = producer.batch([good(3)])
    producer.identity = replace(producer.identity, epoch=1)
    producer.rewind(to=0)
    producer.produce([good(4)])
    assert producer.attempt(stale).error_code == ErrorCode.invalid_producer_epoch
    assert kafka.stored(topic) == [good(1), good(4)]


def test_sequences_wrap_round(kafka, gate, topic, raw):
    producer = raw(gate, topic, "idempotent")
    producer.rewind(to=2**31 - 2)
    producer.produce([good(1), bad(2), good(3)])
    producer.rewind(to=1)
    producer.produce([good(4)])
    assert kafka.stored(topic) == [good(1), good(3), good(4)]
