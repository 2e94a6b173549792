"""Real Debezium events get exactly the verdicts in tests/captures, through the wire."""

from collections import defaultdict

import pytest

from harness import captures
from harness.operator import changes

CAPTURES = captures.with_verdicts(".jsonl")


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


def test_tables_in_plain_json_share_a_topic_under_several_types(
    kafka, registry, new_gate, name, raw
):
    gate = new_gate(kafka, policy={"several-types": True})
    capture = captures.Capture("field/several_tables.plain.jsonl", event_count=2, rule_by_line={})
    [(topic, records)] = by_topic(kafka, registry, capture, name).items()
    raw(gate, topic).produce(records)
    assert kafka.stored(topic) == records


def test_documents_that_say_nothing_of_mongodb_are_freed_by_the_policy_that_their_reason_names(
    kafka, registry, new_gate, name, raw
):
    gate = new_gate(kafka)
    file = "field/mongodb_flattened_no_headers.schemas.jsonl"
    [(topic, records)] = by_topic(kafka, registry, captures.Capture(file, 4, {}), name).items()
    raw(gate, topic).produce(records)
    [letter, _] = kafka.dead_letters(gate, topic)
    assert 'evolution = "none"' in letter["reason"]
    gate.write_policy("documents", {"topics": [topic], "evolution": "none"})
    gate.reload_policies()
    raw(gate, topic).produce(records[1:2])
    assert changes(gate, "list", "--topic", topic) == []


def test_an_expanded_outbox_passes_once_evolution_is_not_checked(
    kafka, registry, new_gate, name, raw
):
    gate = new_gate(kafka, policy={"evolution": "none"})
    capture = captures.Capture("outbox-expanded.schemas.jsonl", event_count=4, rule_by_line={})
    for topic, records in by_topic(kafka, registry, capture, name).items():
        raw(gate, topic).produce(records)
        assert kafka.stored(topic) == records
