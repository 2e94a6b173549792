"""Another tool sends headgate's own records again, with all of their headers."""

from dataclasses import replace

import pytest

from harness.events import MIB, bad, good, with_dropped_column
from harness.operator import Operator

OWN = (("trace", b"a"), ("headgate.rule", b"mine"), ("trace", b"b"), ("empty", None))
KEPT = (("trace", b"a"), ("headgate.client.rule", b"mine"), ("trace", b"b"), ("empty", None))


def resend(kafka, producer, source, times=5):
    """The header names after each round trip of the last record that `source` has."""
    rounds = []
    for _ in range(times):
        producer.produce(kafka.stored(source)[-1:])
        headers = kafka.stored(source)[-1].headers
        assert headers[: len(KEPT)] == KEPT
        rounds.append(sorted(name for name, _ in headers))
    return rounds


@pytest.mark.parametrize("size", [20, 2 * MIB], ids=["whole", "last-chunk"])
def test_a_dead_letter_that_is_resent_five_times_does_not_grow(kafka, gate, topic, raw, size):
    producer = raw(gate, topic)
    producer.produce([replace(bad(1, size), headers=OWN)])
    first, *later = resend(kafka, producer, gate.dead_letter_topic)
    assert later == [first] * 4
    *_, previous, last = kafka.dead_letters(gate, topic)
    assert last["client.id"] == previous["id"]


@pytest.mark.parametrize("oversize", ["chunk", "claim-check"])
def test_a_large_record_that_takes_its_stand_ins_headers_along_does_not_grow(
    kafka, new_gate, topic, raw, tmp_path, oversize
):
    (store := tmp_path / "store").mkdir()
    producer = raw(new_gate(kafka, {"oversize": oversize}, store=store), topic)
    headers, rounds = OWN, []
    for _ in range(6):
        producer.produce([replace(good(1, 2 * MIB), headers=headers)])
        headers = kafka.stored(topic)[-1].headers
        rounds.append(sorted(name for name, _ in headers))
    assert rounds[2:] == [rounds[1]] * 4
    assert headers[: len(KEPT)] == KEPT


def test_a_replayed_copy_that_is_resent_and_replayed_again_does_not_grow(
    kafka, new_gate, name, raw
):
    gate, event, rounds = new_gate(kafka), replace(with_dropped_column(2), headers=OWN), []
    for number in range(4):
        topic = kafka.create_topic(f"{name}-{number}")
        raw(gate, topic).produce([good(1), event])
        Operator(gate).release(topic)
        event = kafka.stored(topic)[-1]
        rounds.append([name for name, _ in event.headers])
    assert rounds[2:] == [rounds[1]] * 2
    assert event.headers[: len(KEPT)] == KEPT
