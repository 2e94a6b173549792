"""One id is another schema in each context, and a record is judged by that of its own."""

import json
from contextlib import closing

import pytest

from harness.events import avro, avro_schema, record
from harness.registry_contexts import RegistryWithContexts
from harness.registry_port import RegistryPort

ORDER = avro_schema("shop.Order", id="int", note="string")
STRANGER = avro_schema("bank.Payment", amount="float")


def order(schema_id, number):
    return record(number, avro(schema_id, ORDER, {"id": number, "note": "a note"}))


def beside(gate):
    return {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}


@pytest.mark.parametrize("way", ["port", "port-by-path", "direct"])
@pytest.mark.parametrize("strategy", ["record", "topic-record"])
def test_an_id_is_read_in_its_context_by_every_sidecar_and_after_a_restart(
    kafka, new_gate, topic, raw, strategy, way
):
    name = {"record": "shop.Order", "topic-record": f"{topic}-shop.Order"}[strategy]
    # What went through the port must be known with no help from the registry.
    with closing(RegistryWithContexts(lists=way == "direct")) as registry:
        gate = new_gate(kafka, registry=registry.url)
        other = new_gate(kafka, registry=registry.url, **beside(gate))
        for subject in ("payments-value", f":.us:{topic}-eu-bank.Payment"):
            assert RegistryPort(registry.url).register(subject, STRANGER) == 1
        if way == "port-by-path":
            path = ("contexts", ".eu", "subjects", name, "versions")
            RegistryPort(gate).call("POST", *path, json={"schema": json.dumps(ORDER)})
        else:
            port = RegistryPort(gate if way == "port" else registry.url)
            assert port.register(f":.eu:{name}", ORDER) == 1

        sent = [order(1, number) for number in range(2)]
        raw(other, topic).produce(sent[:1])
        gate.crash_and_restart()
        raw(gate, topic).produce(sent[1:])
        assert kafka.stored(topic) == sent


def test_topics_of_different_contexts_share_an_id(kafka, new_gate, name, raw):
    payment = record(1, avro(1, STRANGER, {"amount": 1.5}))
    refund = avro_schema("bank.Refund", is_full="boolean")
    sent = {
        "named": payment,
        "mirrored": payment,
        "orders": order(1, 1),
        "refunds": record(1, avro(1, refund, {"is_full": True})),
    }
    topics = {kind: kafka.create_topic(f"{name}-{kind}") for kind in sent}
    with closing(RegistryWithContexts(lists=True)) as registry:
        gate = new_gate(kafka, registry=registry.url)
        port = RegistryPort(gate)

        def send(*kinds):
            for kind in kinds:
                raw(gate, topics[kind]).produce([sent[kind]])

        port.register(f"{topics['named']}-value", STRANGER)
        send("mirrored")
        port.register(":.eu:shop.Order", ORDER)
        send("orders")
        port.register(":.us:bank.Refund", refund)
        send("refunds", "named")
        gate.crash_and_restart()
        send(*sent)
    for kind, event in sent.items():
        assert kafka.stored(topics[kind]) == [event, event], kind
