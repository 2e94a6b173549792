"""A large record gets through although each request runs out of time before it is written."""

import socket
import threading
from collections import Counter
from contextlib import closing, contextmanager, suppress

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.driver import MODES
from harness.events import KIB, MIB, bad, good
from harness.records import first_copies, originals
from harness.relay import Spoil, serve
from rig import s3 as seaweedfs
from rig.process import wait_for


def chunks(kafka, topic):
    """How often each chunk is stored, by group and index."""
    stored = (it for it in kafka.stored(topic, committed=False) if it.is_chunk)
    return Counter(
        (it.header("headgate.chunk.group"), it.header("headgate.chunk.index")) for it in stored
    )


@contextmanager
def quota(kafka, client_id, bytes_per_second):
    def alter(remove):
        entry = {
            "entity": [{"entity_type": "client-id", "entity_name": client_id}],
            "ops": [{"key": "producer_byte_rate", "value": bytes_per_second, "remove": remove}],
        }
        with wire.Connection(kafka.bootstrap) as connection:
            answer = connection.call("alter_client_quotas", 1, entries=[entry])
        assert answer.entries[0].error_code == ErrorCode.none

    alter(remove=False)
    kafka.create_topic(f"{client_id}.after-the-quota")
    try:
        yield
    finally:
        alter(remove=True)


@pytest.mark.parametrize("mode", ["plain", "transactional"])
@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_a_record_gets_through_a_quota_as_one_group_of_chunks(kafka, new_gate, name, client, mode):
    topic, gate = kafka.create_topic(name, max_message_bytes=100 * KIB), new_gate(kafka)
    # A broker lets ten seconds' worth through at once, and the rest takes about five more.
    sent = [good(1), good(2, 3 * MIB), good(3)]
    native = {
        "client.id": name,
        "request.timeout.ms": 2000,
        "max.in.flight.requests.per.connection": 1,
    }
    with quota(kafka, name, 200.0 * KIB):
        client.open(gate.bootstrap, mode, native=native)
        client.produce(topic, sent)
    assert "the broker throttles this client" in gate.log()
    assert first_copies(kafka.records(topic)) == sent
    assert len({group for group, _ in chunks(kafka, topic)}) == 1


@pytest.mark.parametrize("mode", MODES)
def test_each_retry_on_a_slow_link_goes_on_where_the_last_one_stopped(
    kafka, relay, new_gate, name, raw, mode
):
    topic, gate = kafka.create_topic(name, max_message_bytes=100 * KIB), new_gate(relay)
    producer, large = raw(gate, topic, mode), good(2, 450 * KIB)
    if mode == "transactional":
        producer.begin()
    batch = producer.batch([good(1), large, bad(3), good(4)])
    # An attempt gets two of the seven writes acknowledged, so starting over would never end.
    errors = []
    while len(errors) < 10 and ErrorCode.none not in errors:
        with relay.fault(topic, Spoil.HOLD_ACK, skip=2):
            errors.append(producer.attempt(batch, timeout_s=1).error_code)
        producer.reconnect()
    assert errors[0] == ErrorCode.request_timed_out
    assert errors[-1] == ErrorCode.none
    if mode == "transactional":
        assert producer.end(commit=True) == ErrorCode.none
    records = kafka.records(topic)
    assert records.count(large) == 1
    if mode == "plain":
        # Its writes in doubt are repeated, and timing decides which those are.
        records = first_copies(records)
    else:
        assert max(chunks(kafka, topic).values()) == 1
    assert records == [good(1), large, good(4)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(3)]
    assert len({group for group, _ in chunks(kafka, topic)}) == 1


@contextmanager
def held_uploads(endpoint):
    """A way to the store on which a body of a megabyte or more waits until it is let through."""
    host, port = endpoint.removeprefix("http://").split(":")
    let_through = threading.Event()

    def answer(store, client):
        with suppress(OSError):
            while data := store.recv(MIB):
                client.sendall(data)

    def talk(client):
        with socket.create_connection((host, int(port))) as store:
            threading.Thread(target=answer, args=(store, client), daemon=True).start()
            sent = 0
            while data := client.recv(MIB):
                if (sent := sent + len(data)) >= MIB:
                    let_through.wait()
                store.sendall(data)

    with serve((host, 0), talk) as server:
        yield f"http://{host}:{server.server_address[1]}", let_through
        server.shutdown()


def test_an_upload_that_outlasts_its_request_serves_the_retry(kafka, new_gate, name, raw, tmp_path):
    if not (weed := seaweedfs.program()):
        pytest.skip("needs SeaweedFS's `weed` on the PATH, or micromamba to install it")
    topic = kafka.create_topic(name, cleanup_policy="compact")
    (tmp_path / "s3").mkdir()
    with (
        closing(seaweedfs.S3(tmp_path / "s3", weed)) as s3,
        held_uploads(s3.environment["AWS_ENDPOINT"]) as (endpoint, let_through),
    ):
        gate = new_gate(kafka, start=False, store=f"s3://{seaweedfs.BUCKET}/bodies")
        gate.launch(s3.environment | {"AWS_ENDPOINT": endpoint})
        gate.wait_until_ready()
        producer = raw(gate, topic)
        batch = producer.batch([good(1, 3 * MIB)])

        def is_under_way():
            return "still taking" in producer.attempt(batch, timeout_s=2).error_message

        wait_for("an upload", is_under_way)
        assert is_under_way()
        let_through.set()
        producer.retry(batch)
        [pointer] = kafka.stored(topic)
        assert s3.names(f"bodies/{topic}") == {pointer.header("headgate.claim.id")}


def test_a_stop_between_the_attempts_at_a_record_aborts_nothing(kafka, relay, new_gate, topic, raw):
    gate, large = new_gate(relay), good(1, 3 * MIB)
    producer = raw(gate, topic, "transactional")
    producer.begin()
    batch = producer.batch([large])
    with relay.fault(topic, ErrorCode.not_enough_replicas, skip=2):
        assert producer.attempt(batch).error_code == ErrorCode.request_timed_out
    gate.process.stop()
    gate.start()
    producer.retry(batch)
    assert producer.end(commit=True) == ErrorCode.none
    assert kafka.records(topic) == [large]
