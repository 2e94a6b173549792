"""What an operator relies on: settings, probes, metrics, logs and a clean stop."""

import json
import signal

import pytest
from kio.schema.errors import ErrorCode

from harness.events import MIB, bad, compressible, connect_json, good, with_dropped_column
from harness.records import Record, originals
from harness.relay import Spoil
from rig.ports import HOST, Ports
from rig.process import wait_for


def test_headgates_topics_are_created_never_to_expire(kafka, new_gate):
    gate = new_gate(kafka)
    letters = kafka.config(gate.dead_letter_topic)
    assert letters["cleanup.policy"] == "delete"
    assert (letters["retention.ms"], letters["retention.bytes"]) == ("-1", "-1")
    assert kafka.config(gate.state_topic)["cleanup.policy"] == "compact"


@pytest.mark.parametrize(
    ("flag", "sound", "setting", "expiring", "mended"),
    [
        ("dead_letter_topic", {}, "retention.ms", 3_600_000, -1),
        ("dead_letter_topic", {"retention_ms": -1}, "retention.bytes", 1 << 30, -1),
        ("dead_letter_topic", {"retention_ms": -1}, "cleanup.policy", "compact", "delete"),
        ("state_topic", {}, "cleanup.policy", "compact,delete", "compact"),
    ],
)
def test_a_topic_that_would_expire_keeps_headgate_unready_until_mended(
    kafka, new_gate, name, flag, sound, setting, expiring, mended
):
    topic = kafka.create_topic(name, **sound, **{setting: expiring})
    gate = new_gate(kafka, start=False, **{flag: topic})
    gate.launch()
    gate.process.wait_for("the complaint", lambda: setting in gate.probe("/readyz")[1])
    status, reason = gate.probe("/readyz")
    assert status == 503
    assert topic in reason
    kafka.configure(topic, setting, mended)
    gate.wait_until_ready()


def test_without_kafka_headgate_is_alive_but_not_ready(kafka, new_gate):
    unused = Ports()
    gate = new_gate(kafka, start=False)
    gate.flags["kafka"] = f"{HOST}:{unused[0]}"
    gate.launch()
    gate.process.wait_for("/healthz", lambda: gate.probe("/healthz")[0] == 200)
    status, reason = gate.probe("/readyz")
    assert status == 503
    assert reason.strip()
    assert gate.process.stop() == 0


@pytest.mark.parametrize("highest", ["file", "variable", "flag"])
def test_a_flag_outranks_a_variable_and_a_variable_the_file(kafka, new_gate, name, highest):
    gate = new_gate(kafka, start=False)
    gate.flags["config"] = gate.home / "headgate.toml"
    gate.flags["config"].write_text(f'state-topic = "{name}.file"\n')
    gate.flags["state_topic"] = f"{name}.flag"
    if highest != "flag":
        del gate.flags["state_topic"]
    gate.launch({} if highest == "file" else {"HEADGATE_STATE_TOPIC": f"{name}.variable"})
    gate.wait_until_ready()
    created = [rank for rank in ("file", "variable", "flag") if kafka.config(f"{name}.{rank}")]
    assert created == [highest]


@pytest.mark.quick
def test_records_are_counted_by_topic_verdict_and_rule(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    producer = raw(gate, topic, "idempotent")
    small = [good(1), good(2), good(3), bad(4), bad(5), with_dropped_column(6)]
    batch = producer.batch([*small, good(7, 2 * MIB), compressible(8, 2 * MIB)])
    producer.retry(batch)
    producer.retry(batch)
    expected = {
        ("forwarded", ""): 3,
        ("dead-lettered", "payload-mismatch"): 2,
        ("dead-lettered", "field-removed"): 1,
        ("chunked", ""): 1,
        ("compressed", ""): 1,
    }
    counted = {
        (verdict, rule): gate.metric(
            "headgate_records_total", topic=topic, verdict=verdict, rule=rule
        )
        for verdict, rule in expected
    }
    assert counted == expected
    assert gate.metric("headgate_records_total", topic=topic) == 8


def test_logs_are_structured_and_no_row_data_leaks(kafka, new_gate, topic, raw):
    gate = new_gate(kafka, start=False, log_format="json")
    gate.launch({"RUST_LOG": "debug"})
    gate.wait_until_ready()
    values = [
        connect_json({"id": 1, "note": "s3cret"}),
        connect_json({"id": "s3cret", "note": "s3cret"}),
        connect_json({"id": 3, "extra": "s3cret"}),
        b'{"note": s3cret}',
        b"s3cret",
    ]
    headers = (("token", b"s3cret"),)
    raw(gate, topic).produce([Record(b"s3cret", value, headers) for value in values])
    letters = kafka.dead_letters(gate, topic)
    assert len(letters) == 4
    metrics = gate.probe("/metrics")[1]
    gate.process.stop()

    assert all(isinstance(json.loads(line), dict) for line in gate.log().splitlines())
    assert topic in gate.log()
    for text in (gate.log(), metrics, *(it["reason"] + it["path"] for it in letters)):
        assert "s3cret" not in text


@pytest.mark.quick
def test_sigterm_finishes_what_is_under_way(kafka, relay, new_gate, topic, raw):
    gate = new_gate(relay)
    producer, _idle = raw(gate, topic, "idempotent"), raw(gate, topic)
    with relay.fault(topic, Spoil.HOLD_ACK, skip=1, times=1) as fault:
        producer.send(producer.batch([good(1, 3 * MIB), bad(2)]))
        fault.wait_until_hit()
        gate.process.send(signal.SIGTERM)
        wait_for("readiness to be withdrawn", lambda: gate.probe("/readyz")[0] != 200)
    assert producer.answer().error_code == ErrorCode.none
    assert gate.process.wait() == 0
    assert kafka.records(topic) == [good(1, 3 * MIB)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(2)]


def test_an_orderly_restart_duplicates_nothing(kafka, new_gate, topic, client):
    gate = new_gate(kafka)
    sent = [good(number, 20_000) for number in range(300)]
    client.open(gate.bootstrap, "idempotent")
    client.produce(topic, sent[:1])
    client.send(topic, sent[1:])
    assert gate.process.stop() == 0
    gate.start()
    client.flush()
    assert kafka.stored(topic) == sent
