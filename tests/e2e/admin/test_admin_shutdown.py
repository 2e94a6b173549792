"""A sidecar that is told to stop leaves no job's transaction open."""

import signal
from contextlib import suppress
from functools import partial

import pytest

from harness import wire
from harness.admin import Admin
from harness.events import good, with_dropped_column
from harness.operator import Operator, unranked
from harness.relay import Spoil
from rig.process import wait_for


def open_transactions(kafka, topic):
    """The ids of those that jobs on this topic have open."""
    with wire.Connection(kafka.bootstrap) as broker:
        listed = broker.call("list_transactions", 0, state_filters=["Ongoing"])
    ids = (it.transactional_id for it in listed.transaction_states)
    return [it for it in ids if it.endswith(f"/{topic}")]


@pytest.mark.parametrize("job", ["replays", "discards"])
def test_sigterm_waits_for_a_job_to_end_its_transaction(kafka, relay, new_gate, topic, raw, job):
    gate, letter = new_gate(relay), with_dropped_column(2)
    producer = raw(gate, topic)
    producer.produce([good(1), letter])
    producer.close()
    Operator(gate).approve(topic)
    # A discard writes only its mark, which goes to the state topic.
    order, written, replayed = {
        "replays": ({}, topic, [letter]),
        "discards": ({"why": "a test row"}, gate.state_topic, []),
    }[job]
    # The job's audit line goes there too, before its transaction.
    has_begun = partial(open_transactions, kafka, topic)
    with relay.fault(written, Spoil.HOLD_ACK, once=has_begun) as fault:
        Admin(gate).post(job, 202, select={}, **order)
        fault.wait_until_hit()
        assert len(open_transactions(kafka, topic)) == 1
        gate.process.send(signal.SIGTERM)
        wait_for("readiness to be withdrawn", lambda: gate.probe("/readyz")[0] != 200)
        # A sidecar that does not wait for its job must have the time to show it.
        with suppress(TimeoutError):
            wait_for("an early exit", lambda: not gate.process.running, timeout_s=1)
    assert gate.process.wait() == 0
    assert open_transactions(kafka, topic) == []
    assert unranked(kafka.records(topic)) == [good(1), *replayed]
