"""A state or dead-letter topic that is gone makes sidecars unready until a person sees to it."""

import pytest

from harness.admin import Admin
from harness.events import avro_schema, bad, good, with_dropped_column
from harness.operator import Operator
from harness.registry_port import RegistryPort
from harness.state_topic import beside
from rig.process import wait_for

COMPACT = {"cleanup_policy": "compact"}
KEEP = {"retention_ms": -1}


def wait_until_unready(gate, *words):
    def says_so():
        status, reason = gate.probe("/readyz")
        return status == 503 and all(word in reason for word in words)

    gate.process.wait_for(f"it is unready with {words}", says_so)


def schema(number):
    return avro_schema(f"Row{number}", id="int")


def lost_by_the_doctor(gate):
    findings = Operator(gate).json("doctor", code=1)["findings"]
    return [name for it in findings if it["check"] == "lost-topic" for name in it["subjects"]]


def accept(gate):
    return Operator(gate).json("state", "accept-loss", "--why", "no backup")


@pytest.mark.parametrize("how", ["deleted", "made anew", "deleted with the dead letters"])
def test_a_state_that_is_lost_while_sidecars_are_stopped_is_never_taken_for_a_new_one(
    kafka, new_gate, how
):
    gate = new_gate(kafka)
    given = [RegistryPort(gate).register("a-value", schema(0))]
    assert gate.process.stop() == 0
    kafka.delete_topic(gate.state_topic)
    if how == "made anew":
        kafka.create_topic(gate.state_topic, **COMPACT)
    if how == "deleted with the dead letters":
        kafka.delete_topic(gate.dead_letter_topic)

    gate.launch()
    wait_until_unready(gate, gate.state_topic, "state import", "state accept-loss")
    assert RegistryPort(gate).offer("b-value", schema(1)).status_code >= 500
    assert "state accept-loss" in Operator(gate).run("changes", "list", code=2)
    assert lost_by_the_doctor(gate) == [gate.state_topic]
    assert kafka.stored(gate.state_topic) == []

    accepted = accept(gate)
    assert accepted["topics"] == [gate.state_topic]
    gate.wait_until_ready()
    assert (
        RegistryPort(gate).register("b-value", schema(1)) == accepted["next_schema_id"] > given[0]
    )
    assert accept(gate)["topics"] == []
    [line] = [it for it in Admin(gate).get("audit")["entries"] if it["action"] == "loss-accepted"]
    assert (line["by"], line["why"]) == ("ada", "no backup")


def test_dead_letters_show_the_loss_where_there_is_no_in_use_topic(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    raw(gate, topic).produce([bad(1)])
    assert gate.process.stop() == 0
    kafka.delete_topic(gate.state_topic)
    kafka.delete_topic(f"{gate.state_topic}.in-use")
    gate.launch()
    wait_until_unready(gate, "is new although the dead-letter topic is not")
    accept(gate)
    gate.wait_until_ready()
    assert Operator(gate).waiting() == 1


def test_no_schema_id_is_given_twice_however_often_the_state_is_replaced_under_running_sidecars(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    other = new_gate(kafka, **beside(gate))
    producer, port, given = raw(gate, topic), RegistryPort(gate), []
    producer.produce([good(0)])
    for loss in range(2):
        given += [port.register(f"s{loss}-{n}", schema(10 * loss + n)) for n in range(10)]
        kafka.delete_topic(gate.state_topic)
        kafka.create_topic(gate.state_topic, **COMPACT)
        # Sent before the sidecar has noticed. It must not be answered, since it would be gone.
        assert port.offer("unnoticed", schema(99)).status_code >= 500
        for it in (gate, other):
            wait_until_unready(it, "made anew", "state import")
        if loss == 0:
            # What needs no state record still flows.
            producer.produce([good(1)])
        accept(gate)
        for it in (gate, other):
            it.wait_until_ready()
        assert RegistryPort(other).get("subjects") == []
    given.append(RegistryPort(other).register("last", schema(98)))
    assert given == sorted(set(given))
    gate.crash_and_restart()
    assert port.get("subjects") == ["last"]
    assert kafka.stored(topic) == [good(0), good(1)]


@pytest.mark.parametrize("is_made_anew", [False, True], ids=["deleted", "made anew"])
@pytest.mark.parametrize("is_running", [True, False], ids=["running", "stopped"])
def test_a_lost_dead_letter_topic_is_said_loudly_by_sidecars_and_commands(
    kafka, new_gate, topic, raw, is_running, is_made_anew
):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(0), with_dropped_column(1)])
    Operator(gate).approve(topic)
    if not is_running:
        gate.process.kill()
    kafka.delete_topic(gate.dead_letter_topic)
    if is_made_anew:
        kafka.create_topic(gate.dead_letter_topic, **KEEP)
    if not is_running:
        gate.launch()
    wait_until_unready(gate, gate.dead_letter_topic, "dead letters", "state accept-loss")
    for command in (["replay"], ["dead-letters", "list"], ["dead-letters", "trim"]):
        assert "state accept-loss" in Operator(gate).run(*command, code=2)
    assert lost_by_the_doctor(gate) == [gate.dead_letter_topic]

    producer = raw(gate, topic)
    producer.produce([with_dropped_column(2)])
    refused = producer.batch([bad(3)])
    assert producer.attempt(refused, timeout_s=2).error_code.retriable
    assert kafka.stored(gate.dead_letter_topic) == []

    assert accept(gate) == {
        "version": 1,
        "topics": [gate.dead_letter_topic],
        "next_schema_id": None,
    }
    gate.wait_until_ready()
    producer.retry(refused)
    wait_for("the letter to be listed", lambda: Operator(gate).waiting() == 1)
    assert kafka.stored(topic) == [good(0), with_dropped_column(2)]


def test_schema_ids_skip_ahead_in_a_copy_whose_original_went_on(kafka, new_gate, raw):
    gate = new_gate(kafka)
    first = RegistryPort(gate).register("a", schema(0))
    copy = new_gate(kafka, start=False, dead_letter_topic=gate.dead_letter_topic)
    raw(kafka, kafka.create_topic(copy.state_topic, **COMPACT)).produce(
        kafka.stored(gate.state_topic)
    )
    later = RegistryPort(gate).register("b", schema(1))
    copy.start()
    assert RegistryPort(copy).register("a", schema(0)) == first
    assert RegistryPort(copy).register("c", schema(2)) > later


def test_an_earlier_releases_state_is_no_loss_though_the_in_use_topic_was_made_by_hand(
    kafka, new_gate, raw
):
    gate, upgraded = new_gate(kafka), new_gate(kafka, start=False)
    first = RegistryPort(gate).register("a", schema(0))
    released = [
        it for it in kafka.stored(gate.state_topic) if it.key.startswith((b"broker/", b"registry/"))
    ]
    raw(kafka, kafka.create_topic(upgraded.state_topic, **COMPACT)).produce(released)
    kafka.create_topic(f"{upgraded.state_topic}.in-use", **COMPACT)
    upgraded.start()
    assert RegistryPort(upgraded).register("a", schema(0)) == first
    assert RegistryPort(upgraded).register("b", schema(1)) > first + 1
