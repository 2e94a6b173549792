"""From empty topics, has the release store one of everything."""

import json
from dataclasses import replace

from harness.events import avro_schema, connect_json, framed, noise
from release.folder import Json
from release.recorder import Recorder
from release.scenario.client import (
    AVRO,
    HEADERS,
    LARGE,
    OWNER,
    PROTOBUF,
    Client,
    connect,
    envelope,
    plain,
    row,
    widened,
)
from release.scenario.client import record as made
from release.scenario.files import TOPICS, toml

_INT: Json = {"type": "int32"}


def record(note: Recorder) -> dict[str, str]:
    """Returns the files that the release wrote, by name."""
    main, front = Client(note, "main"), Client(note, "front")
    note.promise = "it starts from the released config and policy files"
    main.start()
    front.start(registry_of="main")
    for promise, part in (
        ("marks are written with the released summaries", _marks),
        ("each rule refuses what it did", _rules),
        ("each format gets the verdicts that it did", _formats),
        ("large records are fitted as they were", _large_records),
        ("policies are stored as they were", _policies),
        ("the built-in registry takes the edits that it did", _registry),
    ):
        note.promise = promise
        part(main)
    note.promise = "an outside registry is fronted as it was"
    _outside_registry(main, front)

    note.promise = "exports have the released form"
    export = main.run("dead-letters export --topic pinned.corrected")["output"]
    corrected = [json.loads(line) for line in export.splitlines()]
    corrected[0]["value"] = {"json": json.loads(row(1).value or b"")}

    for topic in TOPICS:
        if topic["name"].endswith(".state"):
            note.promise = "state records have the released form"
            note("state", topic=topic["name"], only_reads=True)
        elif topic["name"].endswith(".dead-letters"):
            note.promise = "dead letters have the released form"
            note("stored", topic=topic["name"], only_reads=True)
    note.promise = "chunks, pointers and copies have the released form"
    for name in ("chunks", "claims", "compacted", "orders", "outcomes"):
        note("stored", topic=f"pinned.{name}", only_reads=True)
    note("store_marker")
    main.step(
        "metrics",
        offers_only=True,
        awaited=["headgate_slot_lag_bytes", "headgate_source_lag_seconds"],
    )
    return {"export.jsonl": export, "corrected.jsonl": json.dumps(corrected[0], indent=2) + "\n"}


def _marks(main: Client) -> None:
    main.send("orders", "forwarded", row(1, headers=HEADERS))
    main.send("orders", "type-widened", widened(2, headers=HEADERS))
    main.send("orders", "forwarded", row(3, key=2))
    main.run("changes approve --topic pinned.orders --json")
    main.run("replay --topic pinned.orders --json")
    dropped = [made(number, connect_json({"id": number}, id="int64")) for number in (4, 5, 6)]
    main.send("orders", "field-removed " * 3, *dropped)
    main.run("dead-letters discard --key key-5 --topic pinned.orders --why test --by bo --json")
    main.send("orders", "forwarded", widened(7, key=4))

    main.send("outcomes", "forwarded", made(1, envelope("r", 1, "id", "total")))
    main.send("outcomes", "field-removed", made(2, envelope("c", 2, "id")))
    main.send("outcomes", "forwarded", made(3, envelope("t", 3, "id", "total"), key=None))
    for _ in range(2):
        main.send("outcomes", "field-removed", made(4, envelope("c", 4, "id")))
    main.send("outcomes", "field-removed", made(5, envelope("c", 5, "id")), transaction="abort")
    [change] = main.admin("GET /v1/changes", params={"topic": "pinned.outcomes"})["changes"]
    main.admin(f"POST /v1/changes/{change['id']}/approve")
    main.job("/v1/replays", select={"topic": "pinned.outcomes"})
    # These stay for a later release to resolve.
    for number, end in ((6, "abort"), (7, "commit")):
        event = made(number, envelope("c", number, "total"))
        main.send("outcomes", "field-removed", event, transaction=end)


def _rules(main: Client) -> None:
    optional = _INT | {"optional": True}
    columns = {"id": _INT, "total": optional}
    key = connect({"id": 1}, id=_INT)
    main.send("rules", "forwarded", made(1, connect({"id": 1}, **columns), key=key))
    changed: list[tuple[str, Json, Json]] = [
        ("required-field-added", {"extra": 1}, {"extra": _INT}),
        ("made-optional", {}, {"id": optional}),
        ("made-required", {"total": 1}, {"total": _INT}),
        ("type-narrowed", {}, {"id": {"type": "int16"}}),
        ("type-changed", {"id": "one"}, {"id": {"type": "string"}}),
        ("meaning-changed", {}, {"id": _INT | {"name": "io.debezium.time.Date"}}),
        ("payload-mismatch", {"id": "one"}, {}),
    ]
    for number, (rule, payload, change) in enumerate(changed, 2):
        value = connect({"id": 1} | payload, **columns | change)
        main.send("rules", rule, made(number, value, key=key))
    other_key = connect({"code": 1}, code=_INT)
    main.send("rules", "key-changed", made(9, connect({"id": 1}, **columns), key=other_key))
    main.send("rules", "format-changed", replace(plain(10, id=1), key=None))
    main.send("rules", "unknown-format", made(11, b"\xff\xfe", key=b"\x80"))
    main.send("rules", "malformed", made(12, b'{"id": ', HEADERS, key=None))
    main.send("rules", "unknown-schema", made(13, framed(9999, b"\x02"), key=None))
    main.send("compacted", "broker-refused", replace(row(1), key=None))
    listed = main.run("changes list --topic pinned.rules --json")["json"]
    main.run(f"changes reject {listed[0]['id']} --by bo --json")
    main.admin(f"POST /v1/changes/{listed[1]['id']}/reject")

    main.send("blocked", "forwarded", row(1))
    main.send("blocked", "type-widened", widened(2))
    main.send("outside", "malformed forwarded", made(1, b"{"))
    main.send("every-key", "forwarded payload-mismatch", made(1, b'{"id":1}'), made(2, b"{}"))
    main.send("corrected", "malformed", made(1, b'{"id": ', HEADERS))
    main.send("corrected", "forwarded", row(2, key=1))
    main.send("corrected", "type-widened", widened(3, headers=HEADERS))
    main.send("__debezium-heartbeat.pinned", "forwarded", made(1, b'{"ts_ms":1}'))


def _formats(main: Client) -> None:
    main.send("history", "forwarded", made(1, envelope("r", 100, "id")))
    main.send("history", "forwarded", made(2, envelope("c", 200, "id", "total")))

    main.send("plain", "forwarded", plain(1, id=1, note=None))
    main.send("plain", "forwarded", plain(2, id=2, note="learned"))
    main.send("plain", "field-removed", plain(3, id=3))

    subject = "pinned.avro-value"
    kind = {"type": "enum", "name": "Kind", "symbols": ["A", "B"]}
    first = avro_schema(id="int", kind=kind)
    main.send("avro", "forwarded", main.avro(subject, first, 1, id=1, kind="A"))
    wider = avro_schema(id="long", kind=kind)
    main.send("avro", "type-widened", main.avro(subject, wider, 2, id=2, kind="B"))
    main.run("changes approve --topic pinned.avro --yes --json")
    fewer = avro_schema(id="long", kind=kind | {"symbols": ["A"]})
    main.send("avro", "enum-value-removed", main.avro(subject, fewer, 3, id=3, kind="A"))

    for number, (name, verdict) in enumerate(
        (("integer", "forwarded"), ("string", "type-changed"))
    ):
        schema = {"type": "object", "properties": {"id": {"type": name}}}
        schema_id = main.register("pinned.json-schema-value", schema, schemaType="JSON")
        main.send("json-schema", verdict, made(number, framed(schema_id, b"{}")))

    money = 'syntax = "proto3"; message Money { int32 cents = 1; }'
    main.register("money.proto", money, schemaType="PROTOBUF")
    links = [{"name": "money.proto", "subject": "money.proto", "version": 1}]
    for number, (fields, verdict) in enumerate(
        (("int32 id = 1; Money total = 2;", "forwarded"), ("int32 id = 1;", "field-removed"))
    ):
        text = PROTOBUF.format(fields)
        schema_id = main.register(
            "pinned.protobuf-value", text, schemaType="PROTOBUF", references=links
        )
        # The second message of the file, with `id` set to 7.
        main.send("protobuf", verdict, made(number, framed(schema_id, b"\x02\x02\x08\x07")))

    for number, (name, column, verdict) in enumerate(
        (
            ("Paid", "int", "forwarded"),
            ("Sent", "int", "forwarded"),
            ("Sent", "long", "type-widened"),
        )
    ):
        main.send("types", verdict, main.avro(name, avro_schema(name, id=column), number, id=1))


def _large_records(main: Client) -> None:
    bulky = (("bulk", noise(0, LARGE).encode()),)
    main.send("chunks", "chunked", row(1, LARGE, headers=HEADERS))
    main.send("chunks", "compressed", made(2, connect_json({"id": 2, "note": "la" * 2500})))
    main.send("chunks", "chunked", row(3, headers=HEADERS + bulky))
    main.send("chunks", "type-widened", widened(4, LARGE, key=5, headers=HEADERS))
    main.send("chunks", "forwarded", made(5, None))
    main.run("changes approve --topic pinned.chunks --json")
    main.run("replay --topic pinned.chunks --json")

    main.send("claims", "forwarded", row(1))
    main.send("claims", "type-widened", widened(2, LARGE, headers=HEADERS))
    main.send("claims", "claim-checked", row(3, 6000, key=2, headers=HEADERS))
    main.run("changes approve --topic pinned.claims --json")
    main.job("/v1/replays", select={"topic": "pinned.claims"})
    main.send("compacted", "claim-checked", row(2, headers=(("bulk", noise(0, 6000).encode()),)))

    # A dead letter is never claim-checked. These take each layout of chunks.
    main.send("letters", "oversize", row(1, LARGE, headers=HEADERS))
    main.send("letters", "malformed", made(2, b"{", (("not\0text", b"x"),)))
    main.send("letters", "oversize", replace(row(3), key=noise(3, LARGE).encode()))


def _policies(main: Client) -> None:
    frozen = toml(topics=["pinned.stored"], evolution="frozen")
    main.admin("PUT /v1/policies/shop", 200, {"If-Match": "*"}, content=frozen)
    loose = {"text": toml(topics=["pinned.stored"], mode="observe")}
    main.admin("PUT /v1/policies/shop", 200, {"If-Match": '"1"'}, json=loose)
    main.admin("POST /v1/policies/shop/rollback", json={"revision": 1})
    main.admin("PUT /v1/policies/gone", 201, content=toml(topics=["pinned.gone"]))
    main.admin("DELETE /v1/policies/gone", 204, {"If-Match": "*"})
    main.send("stored", "forwarded", row(1))
    added = connect_json({"id": 2, "note": "n", "extra": "e"})
    main.send("stored", "schema-frozen", made(2, added))


def _registry(main: Client) -> None:
    main.register("kept", AVRO, metadata=OWNER)
    main.register("kept", avro_schema(id="int"))
    main.register("same", avro_schema(id="int"))
    main.register("gone", avro_schema("Gone", id="int"))
    main.registry("DELETE /subjects/{subject=kept}/versions/{version=2}")
    main.registry("DELETE /subjects/{subject=gone}")
    main.registry("DELETE /subjects/{subject=gone}", params={"permanent": "true"})
    main.registry("PUT /config/{subject=kept}", json={"compatibility": "FULL_TRANSITIVE"})
    main.registry("PUT /config/{subject=same}", json={"compatibility": "NONE"})
    main.registry("DELETE /config/{subject=same}")
    main.registry("PUT /config", json={"compatibility": "BACKWARD_TRANSITIVE"})
    main.registry("PUT /mode/{subject=same}", json={"mode": "READONLY"})
    main.registry("PUT /mode/{subject=kept}", json={"mode": "READONLY"})
    main.registry("DELETE /mode/{subject=kept}")
    main.registry("PUT /mode", json={"mode": "READWRITE"})


def _outside_registry(main: Client, front: Client) -> None:
    number, text = avro_schema(id="int"), avro_schema(id="string")
    main.registry("PUT /config/{subject=pinned.overridden-value}", json={"compatibility": "FULL"})
    for topic, verdict in (("outside", "registry-refused"), ("overridden", "forwarded")):
        front.send(topic, "forwarded", front.avro(f"pinned.{topic}-value", number, 1, id=1))
        front.send(topic, verdict, front.avro(f"pinned.{topic}-value", text, 2, id="two"))
    for partition in (0, 1):
        front.send("spread", "malformed", made(partition, b"{", partition=partition))
