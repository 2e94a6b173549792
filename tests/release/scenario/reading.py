"""On what the release stored, asks every command and route, and then goes on with the work."""

import json
from typing import Any

from harness.events import avro_schema, connect_json, framed
from release.folder import to_json
from release.recorder import Recorder
from release.scenario.client import AVRO, OWNER, READER, Client, envelope, plain, row, widened
from release.scenario.client import record as made
from release.scenario.files import toml

# A stored letter's reason is data, which must come back as it was written.
_AS_STORED: dict[str, Any] = {"verbatim": ["reason"]}


def record(note: Recorder) -> None:
    main, front = Client(note, "main"), Client(note, "front")
    note.promise = "it starts on the released state"
    main.start()
    front.start(registry_of="main")
    for path in (
        "/",
        "/healthz",
        "/readyz",
        "/metrics",
    ):
        main.admin(f"GET {path}")
    main.admin("GET /v1/openapi.json", offers_only=True)
    main.admin("GET /v1/status", varies=["version"])
    main.step("api_versions", offers_only=True)
    note("put_body", name="pinned.claims/00000000-0000-4000-8000-000000000001", text="an orphan")
    for promise, part in (
        ("files and variables are read, with the released exit codes", _files),
        ("changes and decisions are shown", _changes),
        ("dead letters are listed, shown and exported, and marks resolve them", _letters),
        ("chunks, pointers and copies are read whole", _large_records),
        ("stored policies and the audit trail are shown", _policies),
        ("topics and their baselines are shown", _topics),
        ("the built-in registry serves what it held", _registry),
        ("baselines, decisions and stored policies decide verdicts", _verdicts),
        ("waiting changes are decided, and their letters and exports replay", _replays),
        ("an outside registry's quarantines are released", _outside_registry),
        ("records that cannot be had are counted", _damage),
    ):
        note.promise = promise
        part(main, front)
    note.promise = "it stops with the released exit codes"
    front.step("stop")
    front.run("health", 1)
    main.step("stop")


def _files(main: Client, front: Client) -> None:
    main.look("--version")
    main.look("check policies every-value --config every-key.toml")
    main.look("check policies every-value --config unknown-key.toml", 2)
    main.look("run --no-such-flag", 2)
    main.look("health")
    main.look("health --live")
    main.look("check policies mistaken", 1)
    main.look("check policies nowhere", 2)
    main.look("check schemas old.avsc old.avsc --json")
    main.look("check schemas old.avsc new.avsc --json", 1, varies=["change"])
    main.look("check schemas old.avsc nowhere.avsc", 2)
    main.look("check events events.jsonl --json", 1)
    main.look("check events sound.jsonl --json")
    main.look("check events nowhere.jsonl", 2)
    # Two variables that `--help` does not list. Each is seen to clash with another setting.
    main.look("changes list", 2, variables={"kafka_password": "not-a-secret"})
    clash = {"postgres_password": "not-a-secret"}
    main.look("doctor --postgres {postgres} --postgres-password-file password", 2, variables=clash)
    # A later doctor may find more.
    main.look("doctor --topic pinned.orders --json", offers_only=True)
    main.look(
        "doctor --topic pinned.orders --connector-file connector.json --json", 1, offers_only=True
    )


def _changes(main: Client, front: Client) -> None:
    listed = main.look("changes list --all --json")["json"]
    main.look("changes list --topic pinned.rules --json")
    front.look("changes list --json")
    # No letter of these changes is resolved. The release counted resolved ones as waiting.
    [avro] = [it["id"] for it in listed if it["topic"] == "pinned.avro"]
    main.look(f"changes show {avro} --json")
    main.look("changes show --topic pinned.outcomes --json")
    main.look("changes show 000000000000", 2)
    main.admin("GET /v1/changes")
    for change in listed:
        main.admin(f"GET /v1/changes/{change['id']}")
    front.admin(f"GET /v1/changes/{front.admin('GET /v1/changes')['changes'][0]['id']}")
    main.admin("GET /v1/changes/000000000000", 404)


def _letters(main: Client, front: Client) -> None:
    main.look("dead-letters list --json", **_AS_STORED)
    main.look("dead-letters list --status replayed --json", **_AS_STORED)
    shown = main.look("dead-letters show --status all --limit 100 --json", **_AS_STORED)["lines"]
    main.look("dead-letters show --status discarded --key key-5 --json", **_AS_STORED)
    main.look("dead-letters show --topic pinned.r* --rule malformed --since 2020-01-01 --json")
    main.look("dead-letters show --until 2020-01-01", 1)
    main.look("dead-letters list --rule no-such-rule", 2)
    main.look("dead-letters export", **_AS_STORED)
    main.look("dead-letters trim --dry-run --json")
    main.look("dead-letters discard --all --why test --dry-run --json")
    main.look("dead-letters discard --why test", 2)
    main.look("replay --dry-run --json", 1)
    front.look("dead-letters show --json", **_AS_STORED)
    main.admin("GET /v1/dead-letters/groups", **_AS_STORED)
    main.admin("GET /v1/dead-letters", params={"status": "all"}, **_AS_STORED)
    page = main.admin("GET /v1/dead-letters", params={"limit": 1})
    main.admin("GET /v1/dead-letters", params={"limit": 1, "after": page["next"]})
    main.admin("GET /v1/dead-letters", params={"change": page["dead_letters"][0]["change"]})
    first = f"/v1/dead-letters/{shown[0]['id']}"
    main.admin(f"GET {first}", **_AS_STORED)
    main.admin(f"GET {first}", headers={"Authorization": f"Bearer {READER}"})
    main.admin(f"GET {first}", 401, {"Authorization": "Bearer neither-of-the-tokens"})
    main.admin("POST /v1/replays", 403, {"Authorization": f"Bearer {READER}"}, json={"select": {}})
    main.job("/v1/replays", select={}, dry_run=True, only_reads=True)


def _large_records(main: Client, front: Client) -> None:
    for topic in ("chunks", "claims", "compacted", "orders"):
        main.step("consume", topic=f"pinned.{topic}", only_reads=True)
    for topic in ("chunks", "claims", "compacted", "avro", "protobuf"):
        main.look(f"tail pinned.{topic} --from-beginning --exit")
    main.look("tail pinned.nowhere --exit", 2)
    main.look("sweep --grace 0s --dry-run --json")
    front.look("sweep", 2)


def _policies(main: Client, front: Client) -> None:
    main.admin("GET /v1/policies")
    main.admin("GET /v1/policies/shop")
    main.admin("GET /v1/policies/shop/history")
    main.admin("GET /v1/policies/gone/history")
    main.admin("GET /v1/policies/gone", 404)
    main.admin("GET /v1/topics/pinned.stored/policy", varies=["why"])
    main.admin("PUT /v1/policies/shop", 412, {"If-Match": '"1"'}, content=toml(topics=["a"]))
    main.admin("PUT /v1/policies/new", 422, content=toml(mode="none"), varies=["message"])
    entries = main.admin("GET /v1/audit")["entries"]
    main.admin("GET /v1/audit", params={"limit": 2, "before": entries[2]["offset"]})


def _topics(main: Client, front: Client) -> None:
    main.count_letters()
    main.admin("GET /v1/topics")
    for topic in (
        "orders",
        "rules",
        "history",
        "plain",
        "avro",
        "json-schema",
        "protobuf",
        "types",
    ):
        main.admin(f"GET /v1/topics/pinned.{topic}")
    policy = toml(topics=["pinned.*"], allow=["field-removed"])
    main.admin("POST /v1/topics/pinned.orders/dry-run", json={"policy": policy, "name": "trial"})
    schema = {"format": "avro", "text": json.dumps(AVRO), "side": "value"}
    main.admin("POST /v1/topics/pinned.avro/dry-run", json={"schema": schema, "events": 10})


def _registry(main: Client, front: Client) -> None:
    kept, deleted = "/subjects/{subject=kept}", {"deleted": "true"}
    found = main.registry(f"POST {kept}", json={"schema": json.dumps(AVRO), "metadata": OWNER})
    by_id = f"/schemas/ids/{{id={found['id']}}}"
    for path in (
        *("/", "/contexts", "/associations/resources", "/config", "/mode", "/schemas/types"),
        *("/subjects", f"{kept}/versions", f"{kept}/versions/{{version=latest}}"),
        f"{kept}/versions/{{version=1}}/schema",
        "/subjects/{subject=money.proto}/versions/{version=1}/referencedby",
        *(by_id, f"{by_id}/schema", f"{by_id}/subjects", f"{by_id}/versions"),
        f"/schemas/guids/{{guid={found['guid']}}}",
        *("/config/{subject=kept}", "/mode/{subject=same}"),
    ):
        main.registry(f"GET {path}")
    main.registry("GET /schemas", params=deleted)
    window = {"subjectPrefix": "pinned.", "offset": 1, "limit": 2}
    main.registry("GET /schemas", params=window | {"latestOnly": "true"})
    main.registry("GET /subjects", params=window | deleted)
    main.registry(f"GET {kept}/versions", params=deleted)
    main.registry(f"GET {kept}/versions/{{version=2}}", params=deleted)
    main.registry(f"GET {kept}/versions/{{version=2}}", 404)
    main.registry(f"GET {kept}/metadata", params={"key": "owner", "value": "shop"})
    money = "/subjects/{subject=money.proto}/versions/{version=1}"
    main.registry(f"GET {money}", params={"format": "serialized"})
    main.registry("GET /subjects/{subject=gone}/versions", 404, params=deleted)
    main.registry("GET /config/{subject=same}", 404)
    main.registry("GET /config/{subject=same}", params={"defaultToGlobal": "true"})
    main.registry("GET /mode/{subject=kept}", params={"defaultToGlobal": "true"})
    other = {"schema": json.dumps(avro_schema(id="string"))}
    main.registry(f"POST /compatibility{kept}/versions", json=other, params={"verbose": "true"})
    main.registry(f"POST /compatibility{kept}/versions/{{version=1}}", json=other)
    main.registry(f"POST {kept}/versions", 409, json=other)
    main.registry("POST /subjects/{subject=same}/versions", 422, json=other)
    # A schema that it holds keeps its id, and the id of one that is gone is not used again.
    main.register("again", avro_schema(id="int"))
    main.register("new", avro_schema("New", id="int"))
    main.registry(f"DELETE {kept}/versions/{{version=2}}", params={"permanent": "true"})
    main.registry("DELETE /config")


def _verdicts(main: Client, front: Client) -> None:
    main.send("orders", "forwarded", widened(20))
    main.send(
        "orders", "type-changed", made(21, connect_json({"id": "a", "note": "n"}, id="string"))
    )
    # An earlier baseline passes only for events from before the next one.
    main.send("history", "forwarded", made(20, envelope("c", 150, "id")))
    main.send("history", "field-removed", made(21, envelope("c", 250, "id")))
    main.send("plain", "type-changed", plain(20, id=20, note=1))
    main.send("stored", "schema-frozen", made(20, connect_json({"id": 1, "note": "", "extra": ""})))
    main.send("blocked", "type-widened", widened(20))
    main.send("every-key", "payload-mismatch", made(20, b"{}"))
    main.send("claims", "claim-checked", widened(20, 6000))
    for topic, payload, rule in (
        ("avro", b"\x02\x00", "enum-value-removed"),
        ("json-schema", b"{}", "type-changed"),
        ("protobuf", b"\x02\x02\x08\x07", "field-removed"),
    ):
        prefix = {"subjectPrefix": f"pinned.{topic}-value"}
        versions = main.registry("GET /schemas", params=prefix)
        accepted = max(it["id"] for it in versions if "quarantine" not in it["subject"])
        held = max(it["id"] for it in versions)
        main.send(topic, "forwarded", made(20, framed(accepted, payload)))
        main.send(topic, rule, made(21, framed(held, payload)))
    main.send("types", "type-widened", main.avro("Paid", avro_schema("Paid", id="long"), 20, id=1))
    main.admin("POST /v1/policies/shop/rollback", json={"revision": 2})
    main.send("stored", "malformed forwarded", made(21, b"{"))


def _replays(main: Client, front: Client) -> None:
    def waiting(topic: str) -> str:
        return str(main.admin("GET /v1/changes", params={"topic": topic})["changes"][0]["id"])

    change = waiting("pinned.orders")
    main.run(f"changes approve {change} --json")
    main.run(f"changes approve {change} --json")
    main.run("replay --topic pinned.orders --rate 1000 --json", 1)
    main.admin(f"POST /v1/changes/{waiting('pinned.outcomes')}/approve")
    main.run("replay --topic pinned.outcomes --json")
    main.admin(f"POST /v1/changes/{waiting('pinned.protobuf')}/approve")
    main.run("changes approve --topic pinned.avro --json")
    main.job("/v1/replays", select={"topic": "pinned.avro"}, force=False, rate=1000)
    main.run("replay --file corrected.jsonl --json")
    main.admin(f"POST /v1/changes/{waiting('pinned.corrected')}/approve")
    main.run("replay --file export.jsonl --json")
    main.run("replay --file nowhere.jsonl", 2)
    main.admin(
        "PUT /v1/policies/rules", 200, {"If-Match": "*"}, content=toml(topics=["pinned.letters"])
    )
    main.job("/v1/replays", select={"topic": "pinned.letters"})
    main.job("/v1/discards", select={"topic": "pinned.rules", "rule": "malformed"}, why="test")
    main.admin("POST /v1/jobs/{job}/cancel", varies=["id"])
    main.admin("GET /v1/jobs", varies=["id"])
    main.run("changes reject --topic pinned.plain --json")
    main.run("dead-letters trim --json")
    main.look("dead-letters list --json")
    for topic in ("orders", "outcomes", "avro", "corrected", "letters"):
        main.step("consume", topic=f"pinned.{topic}", only_reads=True)


def _outside_registry(main: Client, front: Client) -> None:
    subject, text = "pinned.outside-value", avro_schema(id="string")
    front.send("outside", "registry-refused", front.avro(subject, text, 20, id="twenty"))
    front.run("changes approve --topic pinned.outside --json")
    front.job("/v1/replays", select={"topic": "pinned.outside"})
    front.registry(f"GET /subjects/{{subject={subject}}}/versions")
    front.registry("GET /config/{subject=pinned.overridden-value}")


def _damage(main: Client, front: Client) -> None:
    unlabelled = made(1, b"x", (("headgate.chunk.version", b"1"),))
    for each in (unlabelled, row(2)):
        main.note("append", topic="pinned.damaged", record=to_json(each))
    main.step("consume", topic="pinned.damaged")
    # This sidecar has no store.
    front.step("fetch_once", topic="pinned.compacted")
    main.step("metrics", offers_only=True)
    front.step("metrics", offers_only=True, awaited=["headgate_held_fetches"])
