"""Commands judge and write as the sidecars do, whatever machine and directory they are run in."""

import json
from dataclasses import replace

import pytest

from harness.admin import Admin
from harness.events import (
    KIB,
    avro,
    avro_schema,
    bad,
    connect_json,
    good,
    noise,
    record,
    with_added_column,
)
from harness.laptop import Laptop
from harness.records import Record
from rig.process import wait_for

FROZEN = {"evolution": "frozen"}
STILL_HELD, REPLAYED = (0, ["schema-frozen"]), (1, [])


@pytest.fixture
def laptop(tmp_path):
    return lambda gate: Laptop(gate, tmp_path / "laptop")


@pytest.fixture
def frozen(kafka, new_gate, topic, raw):
    """A sidecar whose policy file holds one event that the default policy would pass."""
    gate = new_gate(kafka, FROZEN)
    raw(gate, topic).produce([good(1), with_added_column(2)])
    return gate


@pytest.fixture
def beside(kafka, new_gate):
    """Starts another sidecar on the same topics."""

    def start(gate, policy, **flags):
        topics = {"state_topic": gate.state_topic, "dead_letter_topic": gate.dead_letter_topic}
        return new_gate(kafka, policy, **topics | flags)

    return start


def write_stray_policy(laptop, text='topics = ["test-*"]\nevolution = "none"'):
    (laptop.directory / "policies").mkdir(exist_ok=True)
    (laptop.directory / "policies/stray.toml").write_text(text)


def compacted(kafka, gate):
    """What compaction will leave of the sidecars' own records."""
    last = {it.key: it.value for it in kafka.stored(gate.state_topic)}
    kinds = (b"sidecar/", b"heartbeat/")
    return {key: value for key, value in last.items() if value and key.startswith(kinds)}


@pytest.mark.quick
def test_a_replay_holds_what_the_sidecars_policy_file_holds(kafka, frozen, laptop, topic):
    mine = laptop(frozen)
    assert (mine.replay("--dry-run"), mine.replay(), mine.warnings) == (STILL_HELD, STILL_HELD, "")
    for stray in ("not TOML", 'topics = ["test-*"]\nevolution = "none"'):
        write_stray_policy(mine, stray)
        assert mine.replay() == STILL_HELD
    assert mine.json("changes", "show", "--topic", topic)[0]["waiting_events"] == 1
    assert kafka.stored(topic) == [good(1)]

    assert mine.replay("--dry-run", "--policies", "policies") == REPLAYED
    other = mine.run("replay", "--dead-letter-topic", "headgate.dead-letters", code=2)
    assert "no topic `headgate.dead-letters`" in other


def test_the_record_follows_a_reload_and_outlasts_its_sidecar(kafka, frozen, laptop):
    mine = laptop(frozen)
    assert frozen.process.stop() == 0
    assert mine.replay() == STILL_HELD

    frozen.start()
    frozen.write_policy("tests", {"topics": ["test-*"]})
    frozen.reload_policies()
    wait_for("the new policy to count", lambda: mine.replay("--dry-run") == REPLAYED)
    frozen.write_policy("tests", {"topics": ["test-*"], **FROZEN})
    frozen.crash_and_restart()
    assert mine.replay() == STILL_HELD
    assert len(Admin(frozen).get("sidecars")["sidecars"]) == 1
    wait_for("earlier records to be removed", lambda: len(compacted(kafka, frozen)) == 1)


def test_sidecars_that_disagree_are_reported_and_stop_a_replay(
    kafka, frozen, beside, laptop, topic
):
    mine, other = laptop(frozen), beside(frozen, {}, chunk_bytes="64KiB")
    refusal = mine.run("replay", code=2)
    for words in ("tests.toml", "65536", f":{frozen.port}", f":{other.port}", "--policies"):
        assert words in refusal
    assert "disagree" in mine.run("changes", "approve", "--replay", "--topic", topic, code=2)
    assert "pass --chunk-bytes" in mine.run("replay", "--policies", frozen.policies, code=2)
    assert mine.replay("--policies", frozen.policies, "--chunk-bytes", "1MiB") == STILL_HELD
    assert mine.json("dead-letters", "list")["groups"]
    assert "disagree" in mine.warnings
    assert "tests.toml" in Admin(other).post("replays", 409, select={"topic": topic})["detail"]
    assert kafka.stored(topic) == [good(1)]

    subjects = ["policy file tests.toml", "--chunk-bytes"]
    assert [it["subjects"] for it in mine.findings("sidecars-disagree")] == [
        [it] for it in subjects
    ]
    listed = Admin(frozen).get("sidecars")
    assert [it["is_self"] for it in listed["sidecars"]] == [False, True]
    assert [it["subject"] for it in listed["differences"]] == subjects
    assert frozen.metric("headgate_sidecar_differences") == 2

    # The same policy, as another editor saves it.
    saved = "\ufeff# Ours\r\nevolution = 'frozen'\r\n\r\ntopics = ['test-*']\r\n"
    (other.policies / "tests.toml").write_text(saved)
    other.reload_policies()
    wait_for("one difference", lambda: frozen.metric("headgate_sidecar_differences") == 1)
    assert other.process.stop() == 0
    assert (mine.replay(), mine.findings("sidecars-disagree")) == (STILL_HELD, [])


def test_a_silent_sidecar_loses_its_say_until_it_is_heard_again(kafka, frozen, beside, laptop):
    killed, paused = beside(frozen, {}), beside(frozen, {"evolution": "none"})
    killed.process.kill()
    with paused.process.paused():
        assert laptop(frozen).replay() == STILL_HELD
        wait_for("their records to be removed", lambda: len(compacted(kafka, frozen)) <= 2)
        assert frozen.metric("headgate_sidecars") == 1
    wait_for("the paused one to be back", lambda: frozen.metric("headgate_sidecars") == 2)
    assert "disagree" in laptop(frozen).run("replay", code=2)


def test_with_no_record_a_command_uses_its_own_folder_and_warns(kafka, frozen, laptop, raw):
    frozen.process.kill()
    raw(kafka, frozen.state_topic).produce([Record(key, None) for key in compacted(kafka, frozen)])
    mine = laptop(frozen)
    replay = ("--dry-run", "--dead-letter-topic", frozen.dead_letter_topic)
    write_stray_policy(mine, 'topics = ["test-*"]\nevolution = "frozen"')
    assert mine.replay(*replay) == STILL_HELD
    assert "./policies is used" in mine.warnings


def test_schema_files_travel_with_file_and_stored_policies(kafka, new_gate, laptop, raw, name):
    gate = new_gate(kafka, start=False)
    filed, stored = (kafka.create_topic(f"{name}-{it}") for it in ("filed", "stored"))
    schemas = gate.flags["schemas"] = gate.home / "schemas"
    (schemas / "parts").mkdir(parents=True)
    for file, schema in {
        "row.json": {"properties": {"id": {"$ref": "parts/id.json"}}},
        "parts/id.json": {"type": "integer"},
        "other.json": {"required": ["note"]},
        "unused.json": {"title": "never-named"},
    }.items():
        (schemas / file).write_text(json.dumps(schema))
    gate.write_policy("filed", {"topics": [filed], "schema": "row.json"})
    gate.start()
    Admin(gate).put_policy("stored", 201, topics=[stored], schema="other.json")
    for topic in (filed, stored):
        raw(gate, topic).produce([record(1, b'{"id": "text"}')])

    assert laptop(gate).replay() == (0, ["payload-mismatch"] * 2)
    assert not any(b"never-named" in value for value in compacted(kafka, gate).values())


def test_the_registry_is_the_sidecars_and_its_password_is_not_recorded(
    kafka, new_gate, registry, laptop, topic, raw
):
    schema = avro_schema(id="int")
    event = record(1, avro(registry.register(f"{topic}-value", schema), schema, {"id": 7}))
    gate = new_gate(kafka, registry=registry.url)
    raw(gate, topic).produce([event])
    mine, tail = laptop(gate), ("tail", topic, "--from-beginning", "--exit")
    assert json.loads(mine.run(*tail))["value"] == {"id": 7}

    gate.flags["registry"] = registry.url.replace("//", "//ada:s3cret@")
    gate.crash_and_restart()
    assert not any(b"s3cret" in (it.value or b"") for it in kafka.stored(gate.state_topic))
    mine.run("dead-letters", "list")
    assert "needs a login" in mine.warnings
    assert json.loads(mine.run(*tail, "--registry", gate.flags["registry"]))["value"] == {"id": 7}


@pytest.mark.parametrize("flag", ["chunk_bytes", "max_message_bytes"])
def test_a_replay_writes_in_the_sidecars_sizes(kafka, new_gate, laptop, name, raw, flag):
    topic = kafka.create_topic(name, max_message_bytes=128 * KIB)
    gate = new_gate(kafka, **{flag: "32KiB"})
    large = record(2, connect_json({"id": 2, "extra": noise(2, 400 * KIB)}))
    raw(gate, topic).produce([good(1), large])
    assert laptop(gate).json("changes", "approve", "--replay", "--topic", topic)
    assert replace(kafka.records(topic)[-1], headers=large.headers) == large
    assert max(len(it.value) for it in kafka.stored(topic)) < 32 * KIB


def test_files_too_large_for_the_state_topic_stop_no_sidecar(kafka, new_gate, laptop, topic, raw):
    gate = new_gate(kafka, start=False)
    kafka.create_topic(gate.state_topic, cleanup_policy="compact", max_message_bytes=64 * KIB)
    (gate.policies / "long.toml").write_text(f'topics = ["test-*"]\n# {noise(1, 200 * KIB)}\n')
    gate.start()
    raw(gate, topic).produce([bad(1)])
    mine = laptop(gate)
    assert "too large for the state topic" in mine.run("replay", code=2)
    assert mine.replay("--policies", gate.policies) == (0, ["payload-mismatch"])
    assert mine.json("dead-letters", "list")["groups"]
