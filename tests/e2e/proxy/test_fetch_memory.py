"""Consumers that compete for the memory for responses all get their records."""

import threading
from dataclasses import replace

import pytest

from harness import wire
from harness.events import MIB, good
from rig.process import PATIENCE_S, wait_for


@pytest.mark.quick
def test_a_fetch_that_needs_its_topics_name_does_not_queue_behind_another(
    kafka, relay, new_gate, name, raw, background
):
    # Responses get 5 MiB of this budget, which is room for one of these batches and not for two.
    gate = new_gate(relay, memory_budget="32MiB")
    topic = kafka.create_topic(name, max_message_bytes=4 * MIB)
    raw(kafka, topic).produce([good(1, 3 * MIB)])
    with wire.Connection(kafka.bootstrap) as broker:
        topic_id = broker.metadata(topic).topics[0].topic_id
    asked, may_answer = threading.Event(), threading.Event()

    def late_and_large(described):
        """An answer for a thousand partitions is too large to be read without reserving memory."""
        asked.set()
        may_answer.wait(PATIENCE_S)
        many = (replace(described.partitions[0], partition_index=it) for it in range(1000))
        return replace(described, partitions=tuple(many))

    def fetch():
        with wire.Connection(gate.bootstrap) as consumer:
            answer = consumer.call("fetch", 13, **wire.fetch_request(topic_id))
        return answer.responses[0].partitions[0].records

    def is_pool_taken():
        return gate.metric("headgate_memory_free_bytes", pool="responses") == 0

    with relay.editing_metadata(topic, late_and_large, times=1):
        first = background.submit(fetch)
        assert asked.wait(PATIENCE_S)
        second = background.submit(fetch)
        wait_for("the second fetch to wait or end", lambda: is_pool_taken() or second.done())
        may_answer.set()
        stored = kafka.first_batch(topic)
        assert [first.result() == stored, second.result() == stored] == [True, True]
