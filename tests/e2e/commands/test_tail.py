"""`headgate tail` prints whole, decoded events."""

import json
from dataclasses import replace

import pytest

from harness.events import MIB, avro, avro_schema, good, noise, record
from harness.operator import run
from harness.registry_port import RegistryPort


@pytest.mark.parametrize("oversize", ["chunk", "claim-check"])
@pytest.mark.quick
def test_every_kind_of_record_is_printed_whole_and_decoded(
    kafka, new_gate, topic, raw, tmp_path, oversize
):
    gate = new_gate(kafka, {"oversize": oversize, "mode": "observe"}, store=tmp_path)
    schema = avro_schema(id="int", note="string")
    registration = {"schema": json.dumps(schema)}
    answer = RegistryPort(gate).call("POST", "subjects", "s", "versions", json=registration)
    row = {"id": 3, "note": "\x1b[2J\x9b"}
    sent = [
        good(1, 3 * MIB),
        replace(record(2, None), key=b"\xff\xfe"),
        record(3, avro(answer.json()["id"], schema, row)),
    ]
    raw(gate, topic).produce(sent)

    output = run(gate, "tail", topic, "--from-beginning", "--exit", store=tmp_path)
    assert output.isascii()
    assert "\x1b" not in output
    lines = [json.loads(line) for line in output.splitlines()]
    assert [(line["key"], line["value"]) for line in lines] == [
        ("key-1", {"id": 1, "note": noise(1, 3 * MIB)}),
        ({"base64": "//4="}, None),
        ("key-3", row),
    ]
    assert lines[0]["headers"] == [["trace", "a"], ["trace", "1"], ["empty", None]]
    assert lines[0]["offset"] == lines[1]["offset"] - 1


def test_it_stops_after_a_count_and_names_a_missing_topic(gate, topic, raw):
    raw(gate, topic).produce([good(1), good(2)])
    assert len(run(gate, "tail", topic, "--from-beginning", "--count=1").splitlines()) == 1
    assert run(gate, "tail", topic, "--exit") == ""
    assert "no topic `absent`" in run(gate, "tail", "absent", status=2)
