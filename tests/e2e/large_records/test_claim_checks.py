"""Large records on compacted topics: bodies in object storage, pointers in Kafka, and the sweep."""

import json
import os
import subprocess
from contextlib import closing
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness.events import MIB, good
from harness.topics import unique
from rig import s3 as seaweedfs
from rig.headgate import BINARY
from rig.process import wait_for

LARGE = good(2, 3 * MIB)
CLEANED_AT_ONCE = {
    "cleanup_policy": "compact",
    "segment_ms": 100,
    "min_cleanable_dirty_ratio": 0.01,
    "delete_retention_ms": 0,
}


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not (weed := seaweedfs.program()):
        reason = "needs SeaweedFS's `weed` on the PATH, or micromamba to install it"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    with closing(seaweedfs.S3(tmp_path_factory.mktemp("s3"), weed)) as server:
        yield server


@pytest.fixture
def s3_gate(kafka, new_gate, s3, name):
    gate = new_gate(kafka, start=False, store=f"s3://{seaweedfs.BUCKET}/{name}")
    gate.launch(s3.environment)
    gate.wait_until_ready()
    return gate


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "store").mkdir()
    return tmp_path / "store"


@pytest.fixture
def compacted(kafka, name):
    return kafka.create_topic(name, cleanup_policy="compact")


def sweep(gate, *flags, environment=None):
    shared = ("kafka", "store", "state_topic")
    target = [f"--{name.replace('_', '-')}={gate.flags[name]}" for name in shared]
    command = [BINARY, "sweep", *target, "--json", *flags]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


def body_of(pointer):
    return pointer.header("headgate.claim.id")


def test_each_client_gets_the_record_back_from_s3(kafka, s3, s3_gate, compacted, client):
    sent = [good(1), good(2, 20_000_000), good(3)]
    client.open(s3_gate.bootstrap, "idempotent")
    client.produce(compacted, sent)
    pointer = kafka.stored(compacted)[1]
    assert (pointer.key, len(pointer.value) < 300) == (sent[1].key, True)
    assert s3.names(f"{compacted}/{compacted}") == {body_of(pointer)}
    client.join(s3_gate.bootstrap, compacted, compacted)
    assert client.poll(3) == sent


def in_profile(gate, settings):
    """An environment whose only source of credentials is a profile with these settings."""
    home = gate.home
    (home / ".aws").mkdir()
    (home / ".aws/credentials").write_text(f"[shop]\n{settings}\n", "utf-8-sig", newline="\r\n")
    unset = {name: "" for name in os.environ if name.startswith("AWS_")}
    return unset | {
        "HOME": str(home),
        "AWS_PROFILE": "shop",
        "AWS_EC2_METADATA_DISABLED": "true",
        # A binary that ignored both would ask its own admin port, and no real instance.
        "AWS_METADATA_ENDPOINT": gate.admin_url,
    }


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
def test_a_profile_that_may_only_get_and_put_is_enough(kafka, new_gate, s3, compacted, raw, client):
    keys = (
        f"aws_access_key_id={seaweedfs.WRITER_KEY}\naws_secret_access_key={seaweedfs.WRITER_SECRET}"
    )
    endpoint = {"AWS_ENDPOINT_URL_S3": s3.environment["AWS_ENDPOINT"]}
    gate = new_gate(kafka, start=False, store=f"s3://{seaweedfs.BUCKET}/{compacted}")
    environment = in_profile(gate, keys) | endpoint
    gate.launch(environment)
    gate.wait_until_ready()
    # A new server can take longer over its first object than a request waits.
    producer = raw(gate, compacted, "idempotent")
    producer.retry(producer.batch([LARGE]))
    assert body_of(kafka.stored(compacted)[0]) in s3.names(f"{compacted}/{compacted}")
    client.join(gate.bootstrap, compacted, compacted)
    assert client.poll(1) == [LARGE]
    with pytest.raises(AssertionError, match="403"):
        sweep(gate, environment=environment)


def test_a_profile_that_cannot_be_used_stops_the_start(kafka, new_gate):
    gate = new_gate(kafka, start=False, store="s3://events")
    gate.launch(in_profile(gate, "sso_session = work"))
    assert gate.process.wait() == 2
    assert "profile `shop` uses SSO" in gate.log()


@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_after_the_cleaner_has_run_each_key_has_its_newest_value_and_a_sweep_leaves_no_other(
    kafka, s3, s3_gate, name, raw, client
):
    topic = kafka.create_topic(name, **CLEANED_AT_ONCE)
    kept, deleted = good(1, 2 * MIB), good(3, 2 * MIB)
    newer = replace(good(4, 2 * MIB), key=LARGE.key)
    producer = raw(s3_gate, topic)
    for record in (kept, LARGE, deleted, newer, replace(deleted, value=None)):
        producer.produce([record])
    bodies = [body_of(pointer) for pointer in kafka.stored(topic)[:4]]
    fillers = (good(number) for number in range(1000, 10**9, 1000))

    def cleaned():
        # The cleaner leaves the active segment alone, and a later timestamp starts another.
        producer.produce([replace(next(fillers), key=b"filler")])
        return [it.key for it in kafka.stored(topic) if it.key != b"filler"] == [
            kept.key,
            newer.key,
        ]

    wait_for("the cleaner", cleaned)

    def run(*flags):
        [report] = sweep(s3_gate, *flags, environment=s3.environment)
        return report["referenced"], report["recent"], len(report["unreferenced"])

    assert run() == (2, 2, 0)
    assert run("--grace=0s", "--dry-run") == (2, 0, 2)
    assert s3.names(f"{name}/{topic}") == set(bodies)
    assert run("--grace=0s") == (2, 0, 2)
    assert s3.names(f"{name}/{topic}") == {bodies[0], bodies[3]}
    client.join(s3_gate.bootstrap, topic, topic)
    assert client.poll(3)[:2] == [kept, newer]


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
def test_a_store_that_is_down_holds_producers_and_consumers_back(
    kafka, s3, s3_gate, compacted, raw, client, background
):
    producer = raw(s3_gate, compacted, "idempotent")
    producer.produce([LARGE])
    batch = producer.batch([good(3), good(4, 2 * MIB)])
    with s3.process.paused():
        answer = producer.attempt(batch)
        assert answer.error_code == ErrorCode.not_enough_replicas
        assert "store" in answer.error_message
        assert len(kafka.stored(compacted)) == 1
        client.join(s3_gate.bootstrap, compacted, compacted)
        polled = background.submit(client.poll, 3)
        wait_for("a held fetch", lambda: s3_gate.metric("headgate_held_fetches_total"))
    producer.retry(batch)
    assert polled.result() == [LARGE, good(3), good(4, 2 * MIB)]
    assert kafka.dead_letters(s3_gate, compacted) == []
    assert s3_gate.metric("headgate_damaged_records_total") == 0


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
@pytest.mark.parametrize("cause", ["foreign", "missing", "checksum"])
def test_a_pointer_gives_only_its_own_topics_unchanged_body(
    kafka, new_gate, compacted, raw, folder, client, cause
):
    gate, topic = new_gate(kafka, store=folder), compacted
    raw(gate, compacted).produce([LARGE])
    [pointer] = kafka.stored(compacted)
    body = folder / compacted / body_of(pointer)
    if cause == "checksum":
        body.write_bytes(body.read_bytes()[::-1])
    else:
        # A copy on another topic, as it is or claiming to belong there.
        topic = kafka.create_topic(unique("other"))
        claim = (("headgate.claim.topic", topic.encode()),) if cause == "missing" else ()
        raw(kafka, topic).produce([replace(pointer, headers=pointer.headers + claim)])
    raw(gate, topic).produce([good(3)])
    client.join(gate.bootstrap, topic, topic)
    assert client.poll(1) == [good(3)]
    assert gate.metric("headgate_damaged_records_total", topic=topic, cause=cause) == 1


@pytest.mark.quick
def test_a_sweep_keeps_an_open_transactions_body_and_other_files(
    kafka, new_gate, compacted, raw, folder
):
    gate = new_gate(kafka, store=folder)
    producer = raw(gate, compacted, "transactional")
    producer.begin()
    producer.produce([replace(good(1), headers=(("\x00odd", b""),)), LARGE])
    (folder / compacted / "notes.txt").write_text("not a body")
    [report] = sweep(gate, "--grace=0s")
    assert (report["referenced"], report["unreferenced"]) == (1, [])
    assert len(list((folder / compacted).iterdir())) == 2


def test_a_sweep_refuses_another_clusters_store(kafka, new_gate, compacted, raw, folder):
    gate = new_gate(kafka, store=folder)
    raw(gate, compacted).produce([LARGE])
    (folder / "@cluster").write_text("elsewhere")
    with pytest.raises(AssertionError, match='serves cluster "elsewhere"'):
        sweep(gate, "--grace=0s")


def test_a_policy_that_needs_a_store_is_refused_without_one(kafka, new_gate):
    gate = new_gate(kafka, {"oversize": "claim-check"}, start=False)
    gate.launch()
    assert gate.process.wait() == 2
    assert "needs --store" in gate.log()
