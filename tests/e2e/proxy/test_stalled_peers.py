"""Clients that stall keep nothing from the others, and a broker that is down fills no log."""

import json
import socket
import struct
from contextlib import ExitStack, closing, suppress

from harness import wire
from harness.events import KIB, MIB, good
from harness.topics import Cluster
from rig.ports import HOST
from rig.process import PATIENCE_S, wait_for


def connections(stack, gate, count):
    address = (HOST, gate.port)
    return [
        stack.enter_context(socket.create_connection(address, PATIENCE_S)) for _ in range(count)
    ]


def start_of_a_huge_produce(more_bytes=0):
    return struct.pack(">ihh", 100 * MIB, 0, 9) + bytes(more_bytes)


def test_a_frame_that_is_only_announced_takes_no_memory(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    free = gate.metric("headgate_memory_free_bytes", pool="requests")
    with ExitStack() as stack:
        for client in connections(stack, gate, 20):
            client.sendall(start_of_a_huge_produce())
        raw(gate, topic).produce([good(1, 2 * MIB)])
        wait_for(
            "all memory to be free",
            lambda: gate.metric("headgate_memory_free_bytes", pool="requests") == free,
        )
        assert gate.metric("headgate_connections") > 20


def test_frames_that_stop_after_their_start_are_given_up_for_one_that_waits(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    free = gate.metric("headgate_memory_free_bytes", pool="requests")
    with ExitStack() as stack:
        clients = connections(stack, gate, 6)
        for client in clients:
            client.sendall(start_of_a_huge_produce(32 * KIB))
        wait_for(
            "a frame to take memory",
            lambda: gate.metric("headgate_memory_free_bytes", pool="requests") < free,
        )
        raw(gate, topic).produce([good(1, 2 * MIB)])
        assert "disconnecting a client" in gate.log()


def test_silent_connections_make_a_full_sidecar_unready_and_then_give_way(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka, max_connections=8)
    with ExitStack() as stack:
        idle = stack.enter_context(wire.Connection(gate.bootstrap))
        idle.brokers()
        silent = connections(stack, gate, 7)
        silent[0].sendall(start_of_a_huge_produce())
        status, reason = wait_for(
            "it to fill", lambda: (it := gate.probe("/readyz"))[0] > 200 and it
        )
        assert (status, "--max-connections" in reason) == (503, True)
        assert [it.recv(1) for it in silent] == [b""] * 7
        gate.wait_until_ready()
        raw(gate, topic).produce([good(1)])
        assert idle.brokers()


def test_an_outage_of_the_broker_is_a_few_lines_that_count_the_rest(new_gate, tmp_path):
    with closing(Cluster(tmp_path / "kafka")) as kafka:
        gate = new_gate(kafka, log_format="json")
        before = len(gate.log().splitlines())

    def has_counted_many():
        # Clients go on trying, and so do the scrapes.
        with suppress(OSError), wire.Connection(gate.bootstrap) as client:
            client.brokers()
        gate.probe("/metrics")
        return sum(counts()) > 200 and "not ready" in gate.log()

    def counts():
        return [json.loads(it).get("count", 0) for it in gate.log().split("\n")[before:-1]]

    wait_for("many lines to be left out", has_counted_many)
    assert gate.probe("/readyz")[0] == 503
    assert len(counts()) < 40, gate.log()
