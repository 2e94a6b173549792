"""Pipelined traffic of good, bad and large records, under a seeded run of faults."""

import itertools
import random
import threading

import pytest
from kio.schema.errors import ErrorCode

from harness.events import KIB, bad, good
from harness.records import first_copies, originals
from harness.relay import Spoil

PARTITIONS = 3
FAULTS = [
    Spoil.CUT,
    Spoil.DROP_ACK,
    ErrorCode.not_enough_replicas,
    ErrorCode.not_leader_or_follower,
    ErrorCode.request_timed_out,
]
SMALL_BATCHES = {
    "java": {"batch.size": 2 * KIB, "reconnect.backoff.max.ms": 200, "retry.backoff.max.ms": 200},
    "librdkafka": {"batch.num.messages": 2, "reconnect.backoff.max.ms": 200},
}


def traffic(client, topic, dice, enough):
    """Produces until `enough` is set, and returns the good and the bad records."""
    sent = {good: [], bad: []}
    numbers = itertools.count()
    while not enough.is_set():
        burst = []
        for number in itertools.islice(numbers, 40):
            kind, size = dice.choices([(good, 20), (bad, 20), (good, 150 * KIB)], [14, 5, 1])[0]
            burst.append(kind(number, size, partition=dice.randrange(PARTITIONS)))
            sent[kind].append(burst[-1])
        client.produce(topic, burst)
    return sent[good], sent[bad]


def by_partition(records):
    return sorted(records, key=lambda record: record.partition)


@pytest.mark.parametrize(
    ("mode", "crashes"), [("idempotent", False), ("transactional", False), ("idempotent", True)]
)
def test_nothing_is_lost_or_reordered(
    kafka, relay, new_gate, name, client, background, mode, crashes
):
    topic = kafka.create_topic(name, PARTITIONS, max_message_bytes=50 * KIB)
    gate = new_gate(relay)
    client.open(gate.bootstrap, mode, native=SMALL_BATCHES.get(client.client))
    enough = threading.Event()
    sending = background.submit(traffic, client, topic, random.Random(1), enough)
    dice = random.Random(2)
    try:
        for step in range(12):
            crash = crashes and step % 3 == 2
            victim = dice.choice([topic, topic, gate.dead_letter_topic])
            action = Spoil.HOLD_ACK if crash else dice.choice(FAULTS)
            with relay.fault(victim, action, skip=dice.randrange(6), times=1) as fault:
                gate.process.wait_for("the fault", lambda fault=fault: fault.hits or sending.done())
                if crash:
                    gate.crash_and_restart()
    finally:
        enough.set()
    kept, refused = sending.result()

    # Only a crash may repeat what had not been acknowledged.
    distinct = first_copies if crashes else list
    assert distinct(kafka.records(topic)) == by_partition(kept)
    letters = originals(kafka.dead_letters(gate, topic))
    assert by_partition(distinct(letters)) == by_partition(refused)
