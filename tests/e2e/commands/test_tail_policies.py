"""`headgate tail` decodes a topic by the policy that its sidecars use."""

import json

from harness.admin import Admin
from harness.events import avro, avro_schema, record
from harness.operator import Operator
from harness.registry_port import RegistryPort


def test_a_stored_policys_framing_outranks_a_files(kafka, new_gate, topic, raw):
    gate, schema = new_gate(kafka, {"framing": "confluent"}), avro_schema(id="int", note="string")
    Admin(gate).put_policy("apicurio", 201, topics=[topic], framing="apicurio-2")
    row, schema_id = {"id": 1, "note": "n"}, RegistryPort(gate).register(f"{topic}-value", schema)
    # Apicurio 2 gives the id eight bytes, where Confluent gives it four.
    event = record(1, bytes(4) + avro(schema_id, schema, row))
    raw(gate, topic).produce([event])
    assert kafka.stored(topic) == [event]
    printed = Operator(gate).run("tail", topic, "--from-beginning", "--exit")
    assert json.loads(printed)["value"] == row
