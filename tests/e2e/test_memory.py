"""The memory budget refuses what could never fit, and makes everything else wait its turn."""

from concurrent import futures

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.driver import ClientError
from harness.events import MIB, compressible, good
from harness.relay import Spoil
from rig.process import wait_for

# Of this, a frame may take 14 MiB and an inflated batch 10 MiB.
BUDGET = "32MiB"


@pytest.mark.parametrize("gzipped", [False, True], ids=["frame", "inflated-batch"])
def test_what_could_never_fit_is_refused_by_name(kafka, new_gate, topic, raw, gzipped):
    gate = new_gate(kafka, memory_budget=BUDGET)
    producer = raw(gate, topic)
    assert "--memory-budget" not in gate.log()
    answer = producer.attempt(producer.batch([compressible(1, 40 * MIB)], gzipped))
    assert answer.error_code == ErrorCode.message_too_large
    wait_for("the log line", lambda: "--memory-budget" in gate.log())
    producer.produce([good(2)])
    assert kafka.stored(topic) == [good(2)]
    assert kafka.dead_letters(gate, topic) == []


@pytest.mark.parametrize("mode", ["plain", "idempotent"])
def test_a_client_gives_up_on_the_refused_record_alone(kafka, new_gate, topic, client, mode):
    client.open(new_gate(kafka, memory_budget=BUDGET).bootstrap, mode)
    client.produce(topic, [good(1)])
    with pytest.raises(ClientError, match=r"(?i)too.?large"):
        client.produce(topic, [good(2, 16 * MIB)])
    client.produce(topic, [good(3)])
    assert kafka.stored(topic) == [good(1), good(3)]


def test_a_full_budget_stops_reading_sockets(kafka, relay, new_gate, topic, raw, background):
    gate = new_gate(relay, {"format": "bytes"}, memory_budget=BUDGET)
    idle = gate.metric("headgate_memory_free_bytes")
    # Each is larger than the kernel's socket buffers, so sending ends only if headgate reads.
    sent = [good(number, 12 * MIB) for number in range(6)]
    producers = [raw(gate, topic) for _ in sent]
    batches = [producer.batch([event]) for producer, event in zip(producers, sent, strict=True)]
    with relay.fault(topic, Spoil.HOLD) as fault:
        sending = [
            background.submit(producer.send, batch, timeout_s=300)
            for producer, batch in zip(producers, batches, strict=True)
        ]
        fault.wait_until_hit()
        read, _ = futures.wait(sending, timeout=2)
        assert len(read) <= 2
        assert gate.metric("headgate_memory_free_bytes") <= idle - 12 * MIB
        assert gate.probe("/healthz")[0] == 200
    futures.wait(sending)
    assert {producer.answer().error_code for producer in producers} == {ErrorCode.none}
    assert sorted(kafka.records(topic), key=lambda record: record.key) == sent
    wait_for("the budget to be returned", lambda: gate.metric("headgate_memory_free_bytes") == idle)


def test_many_inflating_batches_do_not_deadlock(kafka, new_gate, topic, raw, background):
    gate = new_gate(kafka, memory_budget=BUDGET)
    sent = [good(number, 5 * MIB) for number in range(8)]
    producers = [raw(gate, topic, "idempotent") for _ in sent]
    deliveries = [
        background.submit(producer.retry, producer.batch([event], gzipped=True))
        for producer, event in zip(producers, sent, strict=True)
    ]
    for delivery in deliveries:
        delivery.result()
    assert sorted(kafka.records(topic), key=lambda record: record.key) == sent


def test_a_client_that_vanishes_in_mid_frame_returns_its_share(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, memory_budget=BUDGET)
    idle = gate.metric("headgate_memory_free_bytes")
    producer = raw(gate, topic)
    request = wire.produce_request({(topic, 0): producer.batch([good(1, 12 * MIB)])})
    producer.connection.socket.sendall(producer.connection.frame("produce", 11, **request)[:MIB])
    wait_for(
        "the share to be taken",
        lambda: gate.metric("headgate_memory_free_bytes") <= idle - 12 * MIB,
    )
    producer.close()
    wait_for("its return", lambda: gate.metric("headgate_memory_free_bytes") == idle)
    assert kafka.stored(topic) == []
