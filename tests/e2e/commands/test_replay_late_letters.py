"""A batch judged just before an approval can be dead-lettered just after a replay has begun."""

import json
from contextlib import ExitStack

import pytest

from harness.admin import Admin
from harness.events import good, with_dropped_column
from harness.operator import Operator, finish, unranked
from harness.relay import Spoil
from rig.process import wait_for


def by_command(gate):
    """Starts a replay, and returns a function that waits for its counts."""
    command = Operator(gate).start("replay", "--json")
    return lambda: json.loads(finish(command))


def by_admin(gate):
    admin = Admin(gate)
    job = admin.post("replays", 202, select={})
    return lambda: admin.finish(job)["progress"]


@pytest.mark.parametrize("start_replay", [by_command, by_admin])
def test_a_letter_written_during_a_replay_is_replayed_too(
    kafka, relay, new_gate, topic, raw, start_replay
):
    gate, early, late = new_gate(relay), with_dropped_column(2), with_dropped_column(3)
    producer = raw(gate, topic)
    producer.produce([good(1), early])
    with ExitStack() as holding_the_replay:
        with relay.fault(gate.dead_letter_topic, Spoil.HOLD) as letter_write:
            producer.send(producer.batch([late]))
            letter_write.wait_until_hit()
            Operator(gate).approve(topic)
            replay_write = holding_the_replay.enter_context(relay.fault(topic, Spoil.HOLD))
            counts = start_replay(gate)
            replay_write.wait_until_hit()
        # The letter lands even if the sidecar has stopped waiting for it.
        wait_for("the late letter", lambda: len(kafka.dead_letters(gate, topic)) == 2)
    assert counts()["replayed"] == 2
    assert unranked(kafka.records(topic)) == [good(1), early, late]
    assert Operator(gate).waiting() == 0
