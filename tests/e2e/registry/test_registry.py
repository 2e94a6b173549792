"""Avro schemas come from the registry, whose outages are never held against an event."""

import pytest
from kio.schema.errors import ErrorCode

from harness.events import avro, avro_schema, framed, record
from harness.records import Record, originals
from rig.process import wait_for

ROW = avro_schema(id="int", note="string")


@pytest.fixture
def schema_id(registry, topic):
    return registry.register(f"{topic}-value", ROW)


def row(schema_id, number):
    return record(number, avro(schema_id, ROW, {"id": number, "note": "a note"}))


@pytest.mark.quick
def test_a_payload_must_fit_its_schema_exactly(kafka, gate, topic, raw, schema_id):
    whole = row(schema_id, 1)
    misfits = [record(2, whole.value[:-1]), record(3, whole.value + b"\0")]
    raw(gate, topic).produce([whole, *misfits])
    assert kafka.stored(topic) == [whole]
    letters = kafka.dead_letters(gate, topic)
    assert [(it.original, it["rule"]) for it in letters] == [
        (misfit, "payload-mismatch") for misfit in misfits
    ]


@pytest.mark.quick
def test_references_are_followed_to_any_depth(kafka, registry, gate, topic, raw):
    def reference(name):
        return [{"name": name, "subject": f"{topic}/{name}", "version": 1}]

    registry.register(f"{topic}/Country", avro_schema("Country", code="string"))
    address = avro_schema("Address", country="Country")
    registry.register(f"{topic}/Address", address, reference("Country"))
    customer = avro_schema("Customer", id="int", address="Address")
    schema_id = registry.register(f"{topic}-value", customer, reference("Address"))

    whole = record(1, framed(schema_id, b"\x02\x04NZ"))
    cut_short = record(2, framed(schema_id, b"\x02\x04N"))
    raw(gate, topic).produce([whole, cut_short])
    assert kafka.stored(topic) == [whole]
    assert [letter["rule"] for letter in kafka.dead_letters(gate, topic)] == ["payload-mismatch"]


def test_many_waiters_share_one_fetch(kafka, registry, gate, topic, raw, schema_id):
    producers = [raw(gate, topic) for _ in range(12)]
    with registry.down("silent"):
        for number, producer in enumerate(producers):
            producer.send(producer.batch([row(schema_id, number)]))
        wait_for("the fetch", lambda: registry.fetches(schema_id))
    assert {producer.answer().error_code for producer in producers} == {ErrorCode.none}
    producers[0].produce([row(schema_id, 12)])
    assert len(kafka.stored(topic)) == 13
    assert registry.fetches(schema_id) == 1


def test_an_id_is_unknown_only_once_the_registry_says_so_twice(kafka, registry, gate, topic, raw):
    stranger = row(987_654, 1)
    raw(gate, topic).produce([stranger])
    [letter] = kafka.dead_letters(gate, topic)
    assert (letter.original, letter["rule"]) == (stranger, "unknown-schema")
    assert registry.fetches(987_654) >= 2


def test_a_serialised_long_is_not_mistaken_for_an_avro_key(kafka, gate, topic, raw, schema_id):
    sent = [Record(number.to_bytes(8), row(schema_id, 1).value) for number in (0, 42, 2**55)]
    raw(gate, topic).produce(sent)
    assert kafka.stored(topic) == sent


@pytest.mark.parametrize("outage", ["503", "401", "hangs-up", "silent"])
def test_an_outage_gives_a_retriable_error_and_no_dead_letter(
    kafka, registry, new_gate, topic, raw, schema_id, outage
):
    with registry.down(outage):
        gate = new_gate(kafka, registry=registry.url)
        producer = raw(gate, topic, "idempotent")
        batch = producer.batch([row(schema_id, 1)])
        answer = producer.attempt(batch, timeout_s=2)
        assert answer.error_code == ErrorCode.not_enough_replicas
        assert "registry" in answer.error_message
        assert gate.probe("/readyz")[0] == 200
    producer.retry(batch)
    assert kafka.stored(topic) == [row(schema_id, 1)]
    assert kafka.dead_letters(gate, topic) == []


def test_a_known_schema_needs_no_registry(kafka, registry, gate, topic, raw, schema_id):
    producer = raw(gate, topic)
    producer.produce([row(schema_id, 1)])
    with registry.down("503"):
        producer.produce([row(schema_id, 2)])
    assert len(kafka.stored(topic)) == 2


def test_a_client_waits_an_outage_out(kafka, registry, gate, topic, client, background, schema_id):
    sent = [row(schema_id, number) for number in range(3)]
    client.open(gate.bootstrap, "idempotent")
    with registry.down("503"):
        delivery = background.submit(client.produce, topic, sent)
        wait_for("repeated fetches", lambda: registry.fetches(schema_id) >= 3)
        assert not delivery.done()
    delivery.result()
    assert kafka.stored(topic) == sent
    assert originals(kafka.dead_letters(gate, topic)) == []


def test_a_request_whose_client_has_hung_up_is_not_written(
    kafka, registry, new_gate, topic, raw, schema_id
):
    gate = new_gate(kafka, registry=registry.url)
    impatient = raw(gate, topic)
    with registry.down("silent"):
        impatient.send(impatient.batch([row(schema_id, 1)]))
        wait_for("the fetch", lambda: registry.fetches(schema_id))
        impatient.close()
    raw(gate, topic).produce([row(schema_id, 2)])
    gate.process.stop()
    assert kafka.stored(topic) == [row(schema_id, 2)]
