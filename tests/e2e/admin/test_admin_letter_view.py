"""One dead letter through the admin API: decoded, with its fault's place, and corrected."""

import json
from dataclasses import replace
from decimal import Decimal

import pytest

from harness.admin import Admin
from harness.events import KIB, avro, avro_schema, bad, framed, good, noise, record
from harness.operator import Operator, unranked

DECIMAL = {
    "type": "bytes",
    "name": "org.apache.kafka.connect.data.Decimal",
    "parameters": {"scale": "2"},
}
TAG = {"type": "struct", "fields": [{"field": "rank", "type": "int32"}]}
COLUMNS = {
    "price": (DECIMAL, "BNI="),
    "born": ({"type": "int32", "name": "io.debezium.time.Date"}, 1),
    "photo": ({"type": "bytes"}, "AeII"),
    "note": ({"type": "string"}, "n"),
    "tags": ({"type": "array", "items": TAG}, [{"rank": 1}]),
    **{f"c{number}": ({"type": "int32"}, number) for number in range(6, 61)},
}


def struct(fields, **more):
    return {"type": "struct", "fields": fields, **more}


def envelope(number, key=None, without=None, **values):
    """An insert into a table of sixty columns, in Connect JSON."""
    columns = {name: it for name, it in COLUMNS.items() if name != without}
    fields = [{"field": name, **kind} for name, (kind, _) in columns.items()]
    rows = [struct(fields, field=it, optional=True) for it in ("before", "after")]
    schema = struct([*rows, struct([], field="source"), {"field": "op", "type": "string"}])
    row = {name: value for name, (_, value) in columns.items()} | values
    payload = {"before": None, "after": row, "source": {}, "op": "c"}
    key = {"schema": struct([{"field": "c6", "type": "int32"}]), "payload": {"c6": key or number}}
    value = json.dumps({"schema": schema, "payload": payload}).encode()
    return replace(record(number, value), key=json.dumps(key).encode())


@pytest.fixture
def admin(gate):
    return Admin(gate)


@pytest.fixture
def refused(admin, gate, topic, raw):
    """Sends records, and opens the dead letter of the last."""

    def send(*records):
        for it in records:
            raw(gate, topic).produce([it])
        page = admin.get("dead-letters", topic=topic, order="newest", limit=1)
        return admin.get(f"dead-letters/{page['dead_letters'][0]['id']}")

    return send


def place(letter):
    fault = letter["event"]["fault"]
    return fault["side"], fault["path"], fault["missing"], fault["found"]


def test_the_fault_is_placed_in_the_key_a_far_column_or_a_nested_field(gate, topic, refused):
    letter = refused(envelope(1), envelope(2, c54="x"))
    assert place(letter) == ("value", ["after", "c54"], None, "x")
    event = letter["event"]
    assert (event["operation"], event["row"]) == ("insert", ["after"])
    row = event["value"]["json"]["after"]
    assert [row[it] for it in ("price", "born", "photo")] == ["12.34", "1970-01-02", r"\x01e208"]

    assert place(refused(envelope(3, key="three"))) == ("key", ["c6"], None, "three")
    nested = refused(envelope(4, tags=[{"rank": 1}, {"rank": 2}, {"rank": "top"}, {"rank": 4}]))
    assert place(nested) == ("value", ["after", "tags", 2, "rank"], None, "top")
    assert place(refused(envelope(5, without="c54"))) == ("value", ["after"], "c54", None)
    cut_short = refused(replace(envelope(6), value=b'{"schema": '))
    assert place(cut_short) == ("value", [], None, None)
    assert cut_short["event"]["value"] == {"text": '{"schema": '}

    shown = Operator(gate).run("dead-letters", "show", "--topic", topic).splitlines()
    assert [line.strip() for line in shown if "<--" in line] == [
        '"c54": "x"  <-- here',
        '"c6": "three"  <-- here',
        '"rank": "top"  <-- here',
        '"after": {  <-- no `c54` here',
    ]


def test_a_cloud_events_row_is_decoded_by_the_schema_inside_it(refused):
    def cloud_event(**values):
        data = json.loads(envelope(1, **values).value)
        name = "io.debezium.connector.postgresql.Data"
        data["schema"] |= {"name": name, "fields": data["schema"]["fields"][:2]}
        data["payload"] = {"before": None, "after": data["payload"]["after"]}
        event = {"specversion": "1.0", "type": "io.debezium.x", "iodebeziumop": "c", "data": data}
        return record(1, json.dumps(event).encode())

    letter = refused(cloud_event(), cloud_event(c54="x"))
    assert place(letter) == ("value", ["data", "payload", "after", "c54"], None, "x")
    assert letter["event"]["value"]["json"]["data"]["payload"]["after"]["price"] == "12.34"


def in_format(kind, registry, topic):
    """An accepted value, and one with a large `note` that has lost its column `old`."""
    subject, note = f"{topic}-value", noise(1, 303 * KIB)
    match kind:
        case "connect-json":
            return envelope(1).value, envelope(2, without="c54", note=note).value
        case "plain-json":
            rows = [{"note": "n", "old": 1}, {"note": note}]
            events = [{"before": None, "after": it, "source": {}, "op": "c"} for it in rows]
            return [json.dumps(it).encode() for it in events]
        case "avro":
            price = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
            row = {"price": Decimal("12.34"), "note": note, "old": 1}
            schemas = [avro_schema(price=price, note="string", **it) for it in ({"old": "int"}, {})]
            return [avro(registry.register(subject, it), it, row) for it in schemas]
        case "protobuf":
            texts = [
                f"syntax = 'proto3'; message Row {{ string note = 1; {more} }}"
                for more in ("int32 old = 2;", "")
            ]
            ids = [registry.register(subject, it, schemaType="PROTOBUF") for it in texts]
            size = len(note)
            length = bytes([size & 127 | 128, size >> 7 & 127 | 128, size >> 14])
            return [framed(it, b"\0\x0a" + length + note.encode()) for it in ids]
        case _:
            columns = {"note": {"type": "string"}, "old": {"type": "integer"}}
            schema = {"type": "object", "properties": columns}
            schema_id = registry.register(subject, schema, schemaType="JSON")
            rows = [{"note": note, "old": it} for it in (1, "x")]
            return [framed(schema_id, json.dumps(it).encode()) for it in rows]


@pytest.mark.parametrize("kind", ["connect-json", "plain-json", "avro", "protobuf", "json-schema"])
def test_a_large_letter_is_shown_whole_in_every_format(admin, registry, topic, refused, kind):
    accepted, large = in_format(kind, registry, topic)
    letter = refused(record(1, accepted), record(2, large))
    event = letter["event"]
    row = event["value"]["json"]
    for step in event["row"]:
        row = row[step]
    assert (event["is_whole"], row["note"]) == (True, noise(1, 303 * KIB))
    if kind in ("connect-json", "avro"):
        assert row["price"] == "12.34"
    _, path, missing, _ = place(letter)
    assert (missing or path[-1]) in ("old", "c54")
    [listed] = admin.get("dead-letters", topic=topic)["dead_letters"]
    assert (listed["event"]["is_whole"], listed["event"]["key"]) == (False, {"text": "key-2"})


def test_a_correction_takes_its_letters_place_and_one_that_does_not_fit_says_why(
    kafka, admin, topic, refused
):
    letter = refused(envelope(1), envelope(2, c54="x"))
    path, row = f"dead-letters/{letter['id']}/correction", letter["editable"]["value"]["row"]
    assert '"price": "12.34"' in row
    mended = row.replace('"c54": "x"', '"c54": 54')
    for value, cause in [
        ({"row": row}, "column `after.c54`"),
        ({"row": mended.replace("12.34", "12.345")}, "column `after.price`"),
        ({"row": mended[:-2]}, "malformed"),
        ({"base64": "!"}, "not valid base64"),
        ({"text": letter["editable"]["value"]["text"]}, "refused as `payload-mismatch`"),
        ({"text": envelope(2, without="c54").value.decode()}, "refused as"),
    ]:
        assert cause in admin.post(path, 422, value=value)["detail"]
    admin.post(path, 400)
    admin.finish(admin.post(path, 202, value={"row": mended}, dry_run=True))
    assert admin.get("changes", topic=topic)["changes"] == []
    assert admin.get("audit", topic=topic)["entries"] == []

    job = admin.finish(admin.post(path, 202, value={"row": mended}))
    assert (job["corrected"], job["progress"]["replayed"]) == (True, 1)
    _, written = unranked(kafka.records(topic))
    assert json.loads(written.value) == json.loads(envelope(2).value)
    assert replace(written, value=None) == replace(envelope(2), value=None)
    assert "replayed by ada" in admin.post(path, 409, value={"row": mended})["detail"]
    assert admin.get(f"dead-letters/{letter['id']}")["editable"] is None


@pytest.mark.parametrize("kind", ["AVRO", "PROTOBUF", "JSON"])
def test_a_key_and_a_row_with_a_schema_id_can_be_corrected(
    kafka, admin, registry, topic, refused, kind
):
    schema, payloads = {
        "AVRO": (avro_schema(id="int"), [b"\x02", b"\x04"]),
        "PROTOBUF": (
            "syntax = 'proto3'; message Row { int32 id = 1; }",
            [b"\0\x08\x01", b"\0\x08\x02"],
        ),
        "JSON": ({"type": "object"}, [b'{"id": 1}', b'{"id": 2}']),
    }[kind]
    schema_id = registry.register(f"{topic}-value", schema, schemaType=kind)
    first, wanted = (
        replace(envelope(number), value=framed(schema_id, payload))
        for number, payload in enumerate(payloads, 1)
    )
    letter = refused(first, replace(first, key=envelope(2, key="two").key))
    assert json.loads(letter["editable"]["value"]["row"]) == {"id": 1}
    edits = {"key": {"row": '{"c6": 2}'}, "value": {"row": '{"id": 2}'}}
    admin.finish(admin.post(f"dead-letters/{letter['id']}/correction", 202, **edits))
    written = kafka.records(topic)[-1]
    assert (json.loads(written.key), written.value) == (json.loads(wanted.key), wanted.value)


def test_the_read_only_token_sees_nothing_of_a_letters_row(kafka, new_gate, topic, raw):
    gate, token = new_gate(kafka, start=False), "the-read-only-token"
    gate.launch({"HEADGATE_ADMIN_READ_TOKEN": token})
    gate.wait_until_ready()
    raw(gate, topic).produce([good(1), bad(7)])
    reader = Admin(gate, token)
    [listed] = reader.get("dead-letters")["dead_letters"]
    letter = reader.get(f"dead-letters/{listed['id']}")
    assert [listed["event"], letter["event"], letter["record"], letter["editable"]] == [None] * 4
    reader.post(f"dead-letters/{listed['id']}/correction", 403, value=None)
