"""The memory budget refuses what could never fit, and makes everything else wait its turn."""

import socket
import time
from concurrent import futures

import pytest
from kio.schema.errors import ErrorCode

from harness import burst, wire
from harness.driver import ClientError
from harness.events import KIB, MIB, compressible, good
from harness.relay import Spoil
from rig.process import PATIENCE_S, wait_for

# Of this, a frame may take 12 MiB and an inflated batch 9 MiB.
BUDGET = "32MiB"
# Enough of a frame for it to take its memory.
START = 16 * KIB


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
    roomy, other = new_gate(relay, {"format": "bytes"}), kafka.create_topic(f"{topic}.roomy")
    idle = gate.metric("headgate_memory_free_bytes")
    # Each is larger than the kernel's socket buffers, so sending ends only if headgate reads.
    sent = [good(number, 10 * MIB) for number in range(6)]
    producers, controls = [raw(gate, topic) for _ in sent], [raw(roomy, other) for _ in sent]

    def start_sending(senders):
        return [
            background.submit(sender.send, sender.batch([event]), timeout_s=300)
            for sender, event in zip(senders, sent, strict=True)
        ]

    with relay.fault(topic, Spoil.HOLD) as fault, relay.fault(other, Spoil.HOLD):
        sending = start_sending(producers)
        fault.wait_until_hit()
        # However slow the machine, a sidecar with room starts later and reads all six meanwhile.
        for control in start_sending(controls):
            control.result(PATIENCE_S)
        roomy.process.kill()
        assert sum(it.done() for it in sending) <= 2
        assert gate.metric("headgate_memory_free_bytes") <= idle - 10 * MIB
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


@pytest.mark.quick
def test_a_client_that_vanishes_in_mid_frame_returns_its_share(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, memory_budget=BUDGET)
    idle = gate.metric("headgate_memory_free_bytes")
    producer = raw(gate, topic)
    request = wire.produce_request({(topic, 0): producer.batch([good(1, 10 * MIB)])})
    producer.connection.socket.sendall(producer.connection.frame("produce", 11, **request)[:MIB])
    wait_for(
        "the share to be taken",
        lambda: gate.metric("headgate_memory_free_bytes") <= idle - 10 * MIB,
    )
    producer.close()
    wait_for("its return", lambda: gate.metric("headgate_memory_free_bytes") == idle)
    assert kafka.stored(topic) == []


def test_a_burst_into_a_paused_broker_resumes_with_nothing_lost(kafka, new_gate, topic):
    gate = new_gate(kafka, memory_budget=BUDGET)
    idle = gate.metric("headgate_memory_free_bytes")
    assert burst.offer(kafka, gate, topic, 32 * MIB) >= 320 * MIB
    wait_for("the budget to be returned", lambda: gate.metric("headgate_memory_free_bytes") == idle)


def wait_until_held(gate, at_least):
    def free():
        return gate.metric("headgate_memory_free_bytes", pool="requests")

    wait_for("the slow client's share to be taken", lambda: free() <= 12 * MIB - at_least)


def trickle(producer, frame, step_bytes):
    for start in range(0, len(frame), step_bytes):
        producer.connection.socket.sendall(frame[start : start + step_bytes])
        time.sleep(0.1)


def frame_of(producer, topic, event):
    request = wire.produce_request({(topic, 0): producer.batch([event])})
    return producer.connection.frame("produce", 11, **request)


@pytest.mark.parametrize("sent_bytes", [START, None], ids=["stalls", "trickles"])
def test_a_slow_producer_makes_way(kafka, new_gate, topic, raw, background, sent_bytes):
    gate = new_gate(kafka, memory_budget=BUDGET)
    slow, healthy = raw(gate, topic), raw(gate, topic, "idempotent")
    frame = frame_of(slow, topic, good(1, 12 * MIB - 4 * KIB))
    slow.connection.socket.sendall(frame[:START])
    wait_until_held(gate, 12 * MIB - 4 * KIB)
    background.submit(trickle, slow, frame[START:sent_bytes], KIB)
    healthy.retry(healthy.batch([good(2, 64 * KIB)]))
    wait_for("the log line", lambda: "while others wait for memory" in gate.log())
    with pytest.raises(ConnectionError):
        slow.answer()
    assert kafka.stored(topic) == [good(2, 64 * KIB)]


def test_a_slow_producer_that_hinders_nobody_takes_its_time(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, memory_budget=BUDGET)
    slow, healthy = raw(gate, topic), raw(gate, topic)
    frame = frame_of(slow, topic, good(1, 10 * MIB))
    slow.connection.socket.sendall(frame[:START])
    # From here headgate times the pace, over 3 s. The trickle lasts 4 s, or more on a slow machine.
    wait_until_held(gate, 10 * MIB)
    trickle(slow, frame[START : START + 40 * KIB], KIB)
    healthy.produce([good(2, 900 * KIB)])
    slow.connection.socket.sendall(frame[START + 40 * KIB :])
    assert slow.answer().error_code == ErrorCode.none
    assert "while others wait for memory" not in gate.log()
    assert kafka.records(topic) == [good(2, 900 * KIB), good(1, 10 * MIB)]


def test_a_consumer_that_does_not_read_makes_way(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, memory_budget=BUDGET)
    producer, deaf = raw(gate, topic, "idempotent"), raw(gate, topic).connection
    producer.retry(producer.batch([good(1, 9 * MIB)]))
    last_chunk = kafka.stored(topic)[-1].offset
    fetch = wire.fetch_request(deaf.metadata(topic).topics[0].topic_id, offset=last_chunk)
    deaf.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 * KIB)
    deaf.send("fetch", 13, **fetch)
    wait_until_held(gate, 9 * MIB)
    producer.retry(producer.batch([good(2, 9 * MIB)]))
    assert kafka.records(topic) == [good(1, 9 * MIB), good(2, 9 * MIB)]
    assert "while others wait for memory" in gate.log()
