"""docs/reference/formats.md is enough to read chunks and claim checks without headgate."""

import json
from dataclasses import replace

import pytest

from clients import reader
from harness.events import MIB, good, noise
from rig.downloads import CHECKOUT

VECTORS = json.loads(
    (CHECKOUT / "docs/reference/formats.md").read_text().split("```")[1].removeprefix("json")
)


def from_vector(record):
    value = (
        bytes.fromhex(record["value_hex"]) if "value_hex" in record else record["value"].encode()
    )
    return record["key"].encode(), value, [(name, it.encode()) for name, it in record["headers"]]


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
def test_the_reader_agrees_with_the_pages_vectors(vector):
    stored = map(from_vector, vector["stored"])
    read = reader.whole("orders", stored, lambda name: vector["objects"][name].encode())
    assert list(read) == [from_vector(vector["original"])]


@pytest.mark.parametrize("oversize", ["chunk", "claim-check"])
def test_the_reader_restores_what_headgate_stored(kafka, new_gate, topic, raw, tmp_path, oversize):
    gate = new_gate(kafka, {"oversize": oversize}, store=tmp_path)
    bulky_header = replace(good(3), headers=(("bulk", noise(3, 2 * MIB).encode()), ("null", None)))
    sent = [good(1), good(2, 3 * MIB), bulky_header, good(4)]
    raw(gate, topic).produce(sent)

    def plain(records):
        return [(record.key, record.value, list(record.headers)) for record in records]

    stored = plain(kafka.stored(topic))
    assert stored != plain(sent)
    read = reader.whole(topic, stored, lambda name: (tmp_path / name).read_bytes())
    assert list(read) == plain(sent)
