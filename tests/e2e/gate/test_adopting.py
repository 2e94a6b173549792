"""What docs/tasks/adopting.md promises about going from observing to enforcing, and back."""

from harness.events import MIB, bad, good, with_dropped_column
from harness.operator import Operator, unranked


def set_mode(gate, mode):
    gate.write_policy("tests", {"topics": ["test-*"], "mode": mode})
    gate.reload_policies()


def test_an_observed_change_holds_its_table_later_unless_approved(kafka, new_gate, name, raw):
    gate = new_gate(kafka, {"mode": "observe"})
    approved, forgotten = (kafka.create_topic(f"{name}-{n}") for n in (1, 2))
    observed, later = [good(1), with_dropped_column(2)], with_dropped_column(3)
    for topic in (approved, forgotten):
        raw(gate, topic).produce(observed)
    Operator(gate).approve(approved)
    set_mode(gate, "dead-letter")
    for topic in (approved, forgotten):
        raw(gate, topic).produce([later])
    assert kafka.stored(approved) == [*observed, later]
    assert kafka.stored(forgotten) == observed


def test_observing_still_chunks(kafka, new_gate, topic, raw):
    raw(new_gate(kafka, {"mode": "observe"}), topic).produce([good(1, 2 * MIB)])
    assert {record.is_chunk for record in kafka.stored(topic)} == {True}


def test_a_replay_under_observe_passes_broken_records_too(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    sent = [good(1), with_dropped_column(2), bad(3)]
    raw(gate, topic).produce(sent)
    set_mode(gate, "observe")
    assert Operator(gate).replay("--topic", topic)["replayed"] == 2
    assert unranked(kafka.stored(topic)) == sent
