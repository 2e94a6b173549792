"""Adapted records on the wire: producers, retries, sizes, order, replay, and who is told."""

import json
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness.admin import Admin
from harness.driver import MODES
from harness.events import MIB, avro, avro_schema, connect_json, good, noise, record
from harness.meaning import ADAPTED, is_adapted, read, without_value
from harness.operator import Operator, unranked
from harness.records import first_copies, originals
from harness.registry_port import RegistryPort, outside_registry
from harness.relay import Spoil
from rig.process import wait_for

ADAPT = {"mode": "adapt"}
TOO_LARGE = 5_000_000_000


def widened(number, id_=None, size=20, partition=0):
    """As `good`, after `id` has become a bigint."""
    row = {"id": number if id_ is None else id_, "note": noise(number, size)}
    return record(number, connect_json(row, id="int64"), partition)


def as_consumers_see(records):
    """Each record with its JSON parsed, and without headgate's own header."""
    return [(without_value(it), it.value and json.loads(it.value)) for it in unranked(records)]


def assert_are(records, *expected):
    assert as_consumers_see(records) == as_consumers_see(expected)


@pytest.mark.parametrize(("mode", "codec"), list(zip(MODES, ["lz4", "none", "zstd"], strict=True)))
def test_consumers_get_the_old_schema_from_every_producer(
    kafka, new_gate, name, client, mode, codec
):
    gate, topic = new_gate(kafka, ADAPT), kafka.create_topic(name, partitions=2)
    client.open(gate.bootstrap, mode, codec)
    client.produce(topic, [good(1)])
    misfit, tombstone = widened(3, TOO_LARGE), record(4, None)
    client.produce(topic, [widened(2), misfit, tombstone, widened(5, partition=1), widened(6)])
    stored = sorted(kafka.stored(topic), key=lambda it: it.partition)
    assert_are(stored, good(1), good(2), tombstone, good(6), good(5, partition=1))

    [letter] = kafka.dead_letters(gate, topic)
    assert (letter.original, letter["rule"], letter["path"]) == (misfit, "type-widened", "id")
    assert "`id`" in letter["reason"]
    label = (ADAPTED, letter["change"].encode())
    assert [it.headers[3:] for it in stored] == [(), (label,), (), (label,), (label,)]


@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_an_aborted_transaction_leaves_nothing_adapted(kafka, new_gate, topic, client):
    client.open(new_gate(kafka, ADAPT).bootstrap, "transactional")
    client.produce(topic, [good(1)])
    client.begin()
    client.send(topic, [widened(2)])
    client.flush()
    client.abort()
    client.produce(topic, [widened(3)])
    assert_are(kafka.stored(topic), good(1), good(3))


@pytest.mark.quick
@pytest.mark.parametrize("meanwhile", ["nothing", "approval", "rejection", "dead-letter mode"])
def test_a_retry_writes_the_same_records_whatever_was_decided_meanwhile(
    kafka, relay, new_gate, topic, raw, meanwhile
):
    gate = new_gate(relay, ADAPT)
    producer, operator = raw(gate, topic, "idempotent"), Operator(gate, kafka=kafka.bootstrap)
    producer.produce([good(1), widened(2)])
    [change] = operator.json("changes", "list")
    batch = producer.batch(
        [widened(3), widened(4, size=3 * MIB), widened(5, TOO_LARGE), widened(6)]
    )
    with relay.fault(topic, ErrorCode.not_enough_replicas, skip=2):
        assert producer.attempt(batch, timeout_s=2).error_code.retriable
    if meanwhile in ("approval", "rejection"):
        operator.run("changes", {"approval": "approve"}.get(meanwhile, "reject"), change["id"])
        wait_for("the sidecar", lambda: Admin(gate).get(f"topics/{topic}")["flow"] != "adapting")
    elif meanwhile != "nothing":
        gate.write_policy("tests", {"topics": [topic]})
        gate.reload_policies()
    producer.retry(batch)
    producer.retry(batch)
    assert_are(kafka.records(topic), good(1), good(2), good(3), good(4, 3 * MIB), good(6))
    assert originals(kafka.dead_letters(gate, topic)) == [widened(5, TOO_LARGE)]


@pytest.mark.parametrize("mode", ["plain", "idempotent"])
@pytest.mark.parametrize("size", [20, 3 * MIB])
def test_a_crash_before_the_acknowledgement_loses_nothing(
    kafka, relay, new_gate, topic, client, background, mode, size
):
    gate = new_gate(relay, ADAPT)
    client.open(gate.bootstrap, mode)
    client.produce(topic, [good(1)])
    with relay.fault(topic, Spoil.HOLD_ACK, skip=int(size > MIB)) as fault:
        delivery = background.submit(client.produce, topic, [widened(2, size=size), widened(3)])
        fault.wait_until_hit()
        gate.process.kill()
    gate.start()
    delivery.result()
    assert_are(first_copies(kafka.records(topic)), good(1), good(2, size), good(3))
    assert kafka.dead_letters(gate, topic) == []


@pytest.mark.parametrize("cleanup", ["delete", "compact"])
@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
def test_a_large_record_is_adapted_and_then_chunked_or_stored(
    kafka, new_gate, name, client, tmp_path, cleanup
):
    gate = new_gate(kafka, ADAPT, store=tmp_path)
    topic = kafka.create_topic(name, cleanup_policy=cleanup)
    client.open(gate.bootstrap, "idempotent")
    client.produce(topic, [good(1), widened(2, size=3 * MIB), widened(3, TOO_LARGE, 3 * MIB)])
    assert max(len(it.value) for it in kafka.stored(topic)) < 2 * MIB
    client.assign(gate.bootstrap, topic)
    _, large = both = client.poll(2)
    assert_are(both, good(1), good(2, 3 * MIB))
    assert is_adapted(large)
    assert Operator(gate).release(topic)["replayed"] == 1
    assert unranked(client.poll(1)) == [widened(3, TOO_LARGE, 3 * MIB)]


def test_a_record_that_adapting_takes_past_the_limit_still_gets_through(kafka, new_gate, name, raw):
    gate, topic = new_gate(kafka, ADAPT), kafka.create_topic(name, max_message_bytes=20_100)
    producer = raw(gate, topic, "idempotent")
    producer.produce([good(0)])
    sizes = range(19_700, 19_900, 4)
    for size in sizes:
        producer.produce([widened(size, size=size)])
    assert_are(kafka.records(topic)[1:], *(good(it, it) for it in sizes))
    assert 0 < gate.metric("headgate_records_total", verdict="compressed") < len(sizes)


@pytest.mark.quick
def test_under_strict_order_a_misfit_holds_what_follows_until_it_is_dealt_with(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka, {**ADAPT, "order": "strict"})
    producer, operator = raw(gate, topic, "idempotent"), Operator(gate)
    producer.produce([good(1), widened(2), widened(3, TOO_LARGE), widened(4)])
    producer.produce([widened(5)])
    assert_are(kafka.stored(topic), good(1), good(2))
    letters = kafka.dead_letters(gate, topic)
    assert originals(letters) == [widened(3, TOO_LARGE), widened(4), widened(5)]
    assert [it["rule"] for it in letters] == ["type-widened", "queued", "queued"]

    discard = ["dead-letters", "discard", "--rule", "type-widened", "--why", "a test row"]
    assert operator.json(*discard)["replayed"] == 2
    producer.produce([widened(6)])
    assert_are(kafka.stored(topic), good(1), good(2), good(4), good(5), good(6))


@pytest.mark.quick
def test_a_held_table_is_freed_by_the_policy_and_a_replay_with_no_approval(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(1), widened(2), widened(3, TOO_LARGE), widened(4, size=2 * MIB)])
    report = Admin(gate).post(f"topics/{topic}/dry-run", policy=f"topics=['{topic}']\nmode='adapt'")
    assert [report["dead_letters"][it] for it in ("passed", "adapted", "refused")] == [2, 2, 1]

    gate.write_policy("adapt", {"topics": [topic], **ADAPT})
    gate.reload_policies()
    summary = Operator(gate).replay("--topic", topic, code=1)
    assert (summary["replayed"], sum(summary["left"].values())) == (2, 1)
    assert_are(kafka.records(topic), good(1), good(2), good(4, 2 * MIB))
    assert [is_adapted(it) for it in kafka.records(topic)] == [False, True, True]


def test_the_state_and_the_counts_are_shown_everywhere_and_outlast_a_restart(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka, ADAPT)
    shared = {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}
    other, operator = new_gate(kafka, ADAPT, **shared), Operator(gate)
    raw(gate, topic).produce([good(1), widened(2), widened(3)])
    raw(other, topic).produce([widened(4), widened(5, TOO_LARGE)])
    assert gate.metric("headgate_records_total", topic=topic, verdict="adapted") == 2
    wait_for("the gauge", lambda: gate.metric("headgate_adapting_seconds", topic=topic) > 0)
    assert gate.metric("headgate_held_seconds", topic=topic) == 0

    def counts(it):
        return it["adapted_events"], it["refused_events"]

    wait_for("both counts", lambda: counts(*operator.json("changes", "list")) == (3, 1))
    gate.crash_and_restart()
    raw(gate, topic).produce([widened(6)])
    wait_for("the next count", lambda: counts(*operator.json("changes", "list")) == (4, 1))
    [change] = operator.json("changes", "list")
    [line] = operator.run("changes", "list").splitlines()[1:]
    assert all(it in line for it in ("adapting", change["since"], "4 adapted, 1 refused"))
    assert counts(Admin(gate).wait_for_flow(topic, "adapting", 1)) == (4, 1)


@pytest.mark.quick
def test_an_approval_needs_no_replay(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, ADAPT)
    producer, operator = raw(gate, topic, "idempotent"), Operator(gate)
    producer.produce([good(1), widened(2)])
    said = operator.run("changes", "approve", "--topic", topic)
    assert "replay" not in said.replace(topic, "")
    Admin(gate).wait_for_flow(topic, "flowing", 0)
    producer.produce([widened(3), widened(4, TOO_LARGE)])
    assert_are(kafka.stored(topic)[:2], good(1), good(2))
    assert kafka.stored(topic)[2:] == [widened(3), widened(4, TOO_LARGE)]
    wait_for("the gauge", lambda: gate.metric("headgate_adapting_seconds", topic=topic) == 0)


def test_a_client_cannot_pass_a_record_off_as_adapted(kafka, new_gate, topic, raw):
    forged = ((ADAPTED, b"0123456789ab"),)
    sent = [replace(it, headers=forged) for it in (good(1), widened(2))]
    raw(new_gate(kafka, ADAPT), topic).produce(sent)
    names = [[name for name, _ in it.headers] for it in kafka.stored(topic)]
    assert names == [["headgate.client.adapted"], ["headgate.client.adapted", ADAPTED]]


def test_a_registry_that_refuses_the_written_schema_holds_the_events_until_it_takes_it(
    kafka, new_gate, topic, raw, tmp_path
):
    old = avro_schema(id="int")
    new = avro_schema(id="long", qty="int")
    with outside_registry(kafka, tmp_path / "outside") as outside:
        gate = new_gate(kafka, {"mode": "adapt"}, registry=outside.url)
        port, subject, producer = RegistryPort(gate), f"{topic}-value", raw(gate, topic)
        producer.produce([record(1, avro(port.register(subject, old), old, {"id": 1}))])
        event = record(2, avro(port.register(subject, new), new, {"id": 2, "qty": 7}))
        outside.call("PUT", "mode", subject, json={"mode": "READONLY"}).raise_for_status()
        producer.produce([event])
        [letter] = kafka.dead_letters(gate, topic)
        assert f"cannot be registered under `{subject}`" in letter["reason"]

        outside.call("PUT", "mode", subject, json={"mode": "READWRITE"}).raise_for_status()
        assert Operator(gate).replay("--topic", topic)["replayed"] == 1
        written = read(kafka.stored(topic)[1].value, outside)
        assert written.after == {"id": 2, "qty": 7}
        columns = {name: (it.type, it.is_optional) for name, it in written.columns.items()}
        assert columns == {"id": ("int", False), "qty": ("int", True)}
        assert outside.versions(subject) == [1, 2]
