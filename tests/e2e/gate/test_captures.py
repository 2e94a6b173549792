"""Real Debezium events get exactly the verdicts in tests/captures, through the wire."""

from collections import defaultdict

import pytest

from harness import captures

CAPTURES = captures.with_verdicts(".avro.jsonl", ".schemas.jsonl", ".plain.jsonl")


def by_topic(kafka, registry, capture, prefix):
    """The capture's records under topics of this test's own, so that it starts from no state."""
    events = capture.events(registry)
    assert len(events) == capture.event_count
    topics = defaultdict(list)
    for topic, record in events:
        topics[f"{prefix}.{topic}"].append(record)
    return {kafka.create_topic(topic): records for topic, records in topics.items()}


@pytest.mark.parametrize("batching", ["one-batch", "one-by-one"])
@pytest.mark.parametrize("capture", CAPTURES, ids=lambda capture: capture.file)
def test_verdicts(kafka, registry, gate, name, raw, capture, batching):
    rule_by_line = {}
    for topic, records in by_topic(kafka, registry, capture, name).items():
        producer = raw(gate, topic, "idempotent")
        for batch in [records] if batching == "one-batch" else [[record] for record in records]:
            producer.produce(batch)
        letters = kafka.dead_letters(gate, topic)
        refused = [letter.original for letter in letters]
        assert sorted(kafka.stored(topic) + refused, key=captures.line_of) == records
        rule_by_line |= {captures.line_of(letter.original): letter["rule"] for letter in letters}
    assert rule_by_line == capture.rule_by_line


def test_an_expanded_outbox_passes_once_evolution_is_not_checked(
    kafka, registry, new_gate, name, raw
):
    gate = new_gate(kafka, policy={"evolution": "none"})
    capture = captures.Capture("outbox-expanded.schemas.jsonl", event_count=4, rule_by_line={})
    for topic, records in by_topic(kafka, registry, capture, name).items():
        raw(gate, topic).produce(records)
        assert kafka.stored(topic) == records
