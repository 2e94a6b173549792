"""A replay fits a large record to its topic as the proxy does."""

import pytest

from harness.admin import Admin
from harness.events import KIB, MIB, connect_json, good, noise, record
from harness.operator import Operator, unranked

LIMIT = 64 * KIB


@pytest.mark.parametrize("by", ["command", "admin"])
@pytest.mark.parametrize("setting", ["chunk_bytes", "max_message_bytes"])
def test_a_replays_chunks_keep_to_the_configured_size(kafka, new_gate, topic, raw, setting, by):
    gate = new_gate(kafka, **{setting: LIMIT})
    # Its schema lacks a column, so it waits for an approval.
    letter = record(2, connect_json({"id": 2, "extra": noise(2, 2 * MIB)}))
    operator = Operator(gate, **{setting: LIMIT})
    raw(gate, topic).produce([good(1), letter])
    operator.approve(topic)
    if by == "command":
        operator.replay()
    else:
        admin = Admin(gate)
        admin.finish(admin.post("replays", 202, select={}))
    assert unranked(kafka.records(topic)) == [good(1), letter]
    largest = max(len(it.value) for it in kafka.stored(topic))
    assert LIMIT // 2 < largest < LIMIT
