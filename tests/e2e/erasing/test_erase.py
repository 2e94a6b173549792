"""`dead-letters erase` removes what is resolved, and what waits keeps its ids and its order."""

import itertools
import json
import uuid
from contextlib import closing, suppress
from dataclasses import replace

import pytest

from harness.admin import Admin
from harness.copies import start_on_a_copy
from harness.events import KIB, MIB, bad, connect_json, good, noise, record
from harness.operator import Operator, finish, fold, unranked
from harness.records import Record
from harness.relay import Spoil
from harness.topics import Cluster
from release import fixtures
from release.folder import releases
from rig.process import wait_for

SECRET = b"not-for-keeping"
# Small batches, so that a move takes many requests, and a letter of 40 KiB is chunked.
SMALL = {"retention_ms": -1, "max_message_bytes": 12_000}
# Making the brokers begin a segment takes two seconds, and has tests of its own.
ERASE = ("dead-letters", "erase", "--leave-segments")


def held(number, key=None, size=2 * KIB, partition=0):
    """Refused for a dropped column, once the topic has had `good`."""
    event = record(number, connect_json({"id": number, "extra": noise(number, size)}), partition)
    return replace(event, key=b"key-%d" % (number if key is None else key))


def private(number, size=20):
    event = bad(number, size)
    return replace(event, key=SECRET, value=event.value.replace(b"text", SECRET))


def discard_private(operator):
    operator.run("dead-letters", "discard", "--key", SECRET.decode(), "--why", "asked for")


def shown(operator, *arguments):
    return operator.show("--limit", 10_000, *arguments)


def secrets_in(kafka, gate):
    stored = kafka.stored(gate.dead_letter_topic, committed=False)
    return sum(SECRET in (it.key or b"") + (it.value or b"") for it in stored)


def offsets(kafka, topic):
    return [(it.partition, it.offset) for it in kafka.stored(topic, committed=False)]


@pytest.fixture
def start(kafka, new_gate):
    def start(policy=None, partitions=1, **flags):
        gate = new_gate(kafka, policy, start=False, **flags)
        kafka.create_topic(gate.dead_letter_topic, partitions, **SMALL)
        gate.start()
        return gate

    return start


@pytest.fixture
def scene(start, topic, raw):
    """A sidecar with twelve waiting letters of two rows, among which some are discarded."""
    gate = start()
    producer, waiting = raw(gate, topic), [held(n, key=n % 2) for n in range(1, 12)]
    waiting.append(held(12, key=0, size=40 * KIB))
    producer.produce([good(0), *waiting[:4], private(90), *waiting[4:], private(91, 40 * KIB)])
    discard_private(Operator(gate))
    return gate, producer, waiting


@pytest.mark.quick
def test_a_discarded_row_goes_while_an_older_letter_of_another_table_waits(
    kafka, start, topic, name, raw
):
    gate, other = start(), kafka.create_topic(f"{name}-other")
    operator, topic_id = Operator(gate), kafka.topic_id(gate.dead_letter_topic)
    raw(gate, other).produce([good(0), held(1), held(2, size=40 * KIB)])
    raw(gate, topic).produce([private(3), private(4, 40 * KIB)])
    raw(kafka, gate.dead_letter_topic).produce([good(5)])
    discard_private(operator)
    before = shown(operator), offsets(kafka, gate.dead_letter_topic)
    assert operator.json("dead-letters", "trim")["held_back"] == 2

    counts = {"erased": 2, "waiting": 2, "unreadable": 1, "partitions": [0]}
    assert operator.json(*ERASE, "--dry-run").items() >= counts.items()
    assert offsets(kafka, gate.dead_letter_topic) == before[1]
    assert "Erased 2 resolved dead letters." in operator.run(*ERASE)

    assert secrets_in(kafka, gate) == 0
    assert shown(operator, "--status", "all") == before[0]
    assert operator.waiting("--until", "2100-01-01", "--since", "1h") == 2
    assert kafka.stored(gate.dead_letter_topic)[-1].value == good(5).value
    assert kafka.topic_id(gate.dead_letter_topic) == topic_id
    line = Admin(gate).get("audit")["entries"][0]
    assert (line["action"], line["by"], line["events"]) == ("dead-letters-erased", "ada", 2)

    written = [offsets(kafka, it) for it in (gate.dead_letter_topic, gate.state_topic)]
    assert "There is nothing to erase." in operator.run("dead-letters", "erase")
    assert [offsets(kafka, it) for it in (gate.dead_letter_topic, gate.state_topic)] == written

    assert operator.release(other)["replayed"] == 2
    assert unranked(kafka.records(other)) == [good(0), held(1), held(2, size=40 * KIB)]
    assert operator.json("dead-letters", "trim")["trimmed"] == 0, "the other tool's record stays"
    assert operator.json(*ERASE)["erased"] == 2
    assert [it.value for it in kafka.stored(gate.dead_letter_topic)] == [good(5).value]


def test_a_trim_passes_moved_letters_once_all_are_resolved(kafka, scene, topic):
    gate, _, _ = scene
    operator = Operator(gate)
    operator.run(*ERASE)
    operator.run("dead-letters", "discard", "--key", "key-1", "--why", "test data")
    assert operator.json("dead-letters", "trim")["trimmed"] == 0
    assert operator.release(topic)["replayed"] == 6
    assert operator.json("dead-letters", "trim")["trimmed"] == 12
    assert kafka.stored(gate.dead_letter_topic) == []
    line = Admin(gate).get("audit")["entries"][0]
    assert (line["action"], line["events"]) == ("dead-letters-trimmed", 12)


def test_a_bound_pins_the_same_letters_after_an_erase(scene):
    gate, producer, _ = scene
    operator = Operator(gate)
    bound = operator.json("dead-letters", "list")["bound"]
    producer.produce([held(20)])
    operator.run(*ERASE)
    discard = ("dead-letters", "discard", "--all", "--why", "test data", "--bound", bound)
    assert operator.json(*discard)["discarded"] == 12
    assert [it["timestamp"] for it in shown(operator)] == [held(20).timestamp]


def test_a_kill_at_any_write_changes_nothing(kafka, relay, scene, topic):
    gate, producer, sent = scene
    operator, relayed = Operator(gate), Operator(gate, kafka=relay.bootstrap)
    copying, auditing = gate.dead_letter_topic, gate.state_topic
    steps = [(copying, Spoil.HOLD, 0), *((copying, Spoil.HOLD_ACK, n) for n in (0, 1, 4))]
    steps += [(auditing, Spoil.HOLD, 0), (auditing, Spoil.HOLD_ACK, 0)]
    for number, (target, action, skip) in enumerate(steps, 20):
        before = shown(operator, "--status", "all")
        with relay.fault(target, action, skip) as fault, relayed.start(*ERASE) as erase:
            fault.wait_until_hit()
            producer.produce([newer := held(number, key=0)])
            erase.kill()
        sent.append(newer)
        assert shown(operator, "--status", "all")[:-1] == before

    before, done = shown(operator), operator.json(*ERASE)
    assert done["erased"] == 2
    assert done["leftovers"] > 0
    assert secrets_in(kafka, gate) == 0
    assert shown(operator, "--status", "all") == before
    assert operator.json(*ERASE)["partitions"] == []
    assert operator.release(topic)["replayed"] == len(sent)
    assert unranked(kafka.records(topic)) == [good(0), *sent]


def interleave(relay, scene):
    """Erases while newer letters of a row land before the first copy, and among the others."""
    gate, producer, sent = scene
    target = gate.dead_letter_topic
    with relay.fault(target, Spoil.HOLD, skip=1, times=1) as among:
        with relay.fault(target, Spoil.HOLD, times=1) as before:
            erase = Operator(gate, kafka=relay.bootstrap).start(*ERASE)
            before.wait_until_hit()
            producer.produce([held(20, key=0)])
        among.wait_until_hit()
        producer.produce([held(21, key=0)])
    finish(erase)
    return [*sent, held(20, key=0), held(21, key=0)]


@pytest.mark.parametrize("then", ["nothing", "copy", "copy and erase", "cut"])
def test_letters_that_arrive_meanwhile_stay_behind_the_older_ones(
    kafka, relay, new_gate, scene, topic, then
):
    gate, sent = scene[0], interleave(relay, scene)
    stored = kafka.stored(gate.dead_letter_topic)
    [newest] = [it for it in stored if it.value == sent[-1].value]
    assert stored[0].offset < newest.offset < stored[-1].offset
    if "copy" in then:
        gate = start_on_a_copy(kafka, gate, new_gate(kafka, start=False))
    operator = Operator(gate)
    if then == "cut":
        kafka.expire(gate.dead_letter_topic, newest.offset)
        gone = {it.value for it in stored if it.offset < newest.offset}
        sent = [it for it in sent if it.value not in gone]
        assert "erase --force" in operator.run("dead-letters", "list", code=2)
    if then in ("copy and erase", "cut"):
        operator.run(*ERASE, "--force")
    assert [it["timestamp"] for it in shown(operator)] == [it.timestamp for it in sent]
    assert operator.release(topic)["replayed"] == len(sent)
    assert unranked(kafka.records(topic)) == [good(0), *sent]
    assert operator.waiting() == 0


def test_what_is_resolved_during_an_erase_stays_resolved(kafka, relay, scene, topic):
    gate, _, sent = scene
    operator = Operator(gate)
    with relay.fault(gate.dead_letter_topic, Spoil.HOLD_ACK, skip=1, times=1) as fault:
        erase = Operator(gate, kafka=relay.bootstrap).start(*ERASE)
        fault.wait_until_hit()
        operator.run("dead-letters", "discard", "--key", "key-1", "--why", "test data")
        operator.approve(topic)
        assert operator.replay(shown(operator)[0]["id"]) == {"replayed": 1}
    finish(erase)
    assert operator.replay() == {"replayed": 5}
    assert unranked(kafka.records(topic)) == [good(0), *sent[1::2]]
    assert operator.json(*ERASE)["erased"] == 12
    assert kafka.stored(gate.dead_letter_topic, committed=False) == []


@pytest.mark.parametrize("stage", ["copying", "about to cut"])
def test_a_second_erase_takes_over_from_one_that_stalls(kafka, relay, scene, topic, stage):
    gate, producer, sent = scene
    operator, is_copying = Operator(gate), stage == "copying"
    target = gate.dead_letter_topic if is_copying else gate.state_topic
    with relay.fault(target, Spoil.HOLD, skip=int(is_copying), times=1) as fault:
        first = Operator(gate, kafka=relay.bootstrap).start(*ERASE)
        fault.wait_until_hit()
        producer.produce([held(20, key=0)])
        assert operator.json(*ERASE)["erased"] == 2
    said = finish(first, code=2 if is_copying else 0)
    assert ("another one has taken over" in said) == is_copying
    assert secrets_in(kafka, gate) == 0
    assert operator.release(topic)["replayed"] == 13
    assert unranked(kafka.records(topic)) == [good(0), *sent, held(20, key=0)]


def test_a_replay_goes_on_when_its_letters_move_under_it(kafka, relay, new_gate, topic, raw):
    """It keeps 64 MiB of letters in memory, and reads the others again when their turn comes."""
    rows = [connect_json({"id": n, "extra": "a" * 4 * MIB}) for n in range(1, 18)]
    gate, sent = new_gate(kafka), [record(n, row) for n, row in enumerate(rows, 1)]
    producer, operator = raw(gate, topic), Operator(gate)
    for event in [good(0), private(90), *sent]:
        producer.produce([event])
    discard_private(operator)
    operator.approve(topic)
    with relay.fault(topic, Spoil.HOLD, times=1) as fault:
        replay = Operator(gate, kafka=relay.bootstrap).start("replay", "--json")
        fault.wait_until_hit()
        assert operator.json(*ERASE)["erased"] == 1
    assert json.loads(finish(replay))["replayed"] == len(sent)
    assert unranked(kafka.records(topic)) == [good(0), *sent]


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
@pytest.mark.parametrize("order", ["key", "strict"])
def test_erasing_under_live_traffic_loses_and_reorders_nothing(
    kafka, start, name, raw, client, background, order
):
    gate, topic = start({"order": order}, partitions=3), kafka.create_topic(name, 4)
    operator, other = Operator(gate), raw(gate, kafka.create_topic(f"{name}-other"))
    client.open(gate.bootstrap, "idempotent")
    client.produce(topic, sent := [good(0)])

    def erase_again_and_again():
        for number in range(4):
            other.produce([private(number)])
            discard_private(operator)
            assert operator.json(*ERASE, "--force")["erased"] == 1
        return operator.start("changes", "approve", "--replay", "--topic", topic)

    def produce():
        numbers = range(len(sent), len(sent) + 8)
        batch = [held(n, key=n % 12, size=200, partition=n % 4) for n in numbers]
        client.produce(topic, batch)
        sent.extend(batch)

    erasing = background.submit(erase_again_and_again)
    wait_for("the erases", lambda: produce() or erasing.done())
    release, erase = erasing.result(), operator.start(*ERASE, "--force")
    wait_for("the release", lambda: produce() or release.poll() is not None)
    finish(release)
    finish(erase)
    assert unranked(kafka.records(topic)) == sorted(sent, key=lambda it: it.partition)
    operator.run(*ERASE)
    assert kafka.stored(gate.dead_letter_topic, committed=False) == []


def test_a_letter_that_only_an_erased_one_showed_to_be_overtaken_stays_in_doubt(
    kafka, new_gate, topic, raw
):
    gate = new_gate(kafka)
    raw(gate, topic).produce([good(0), held(1, key=1), held(2, key=1)])
    Operator(gate).approve(topic)
    assert Operator(gate).replay(shown(Operator(gate))[1]["id"]) == {"replayed": 1}
    operator = Operator(start_on_a_copy(kafka, gate, new_gate(kafka, start=False)))
    assert operator.json(*ERASE)["erased"] == 1
    assert operator.replay(code=1) == {"left": {"copied": 1}}
    assert fold(kafka.records(topic))[0, b"key-1"] == held(2, key=1)


def test_a_damaged_letter_stays_and_chunks_that_were_never_finished_go(kafka, start, topic, raw):
    source, gate = start(), start()
    for number in (1, 2, 3):
        raw(source, topic).produce([bad(number, 40 * KIB)])
    chunks = kafka.stored(source.dead_letter_topic)
    damaged, old, young = ([it for it in chunks if it.key == b"key-%d" % n] for n in (1, 2, 3))
    kept = [*damaged[1:], *young[:-1]]
    for chunk in [*(replace(it, timestamp=1) for it in old[:-1]), *kept]:
        raw(kafka, gate.dead_letter_topic).produce([chunk])
    operator = Operator(gate)
    [before] = shown(operator)
    assert before["damage"]

    done = operator.json(*ERASE)
    assert (done["erased"], done["leftovers"], done["unfinished"]) == (0, len(old) - 1, 1)
    assert [it.value for it in kafka.stored(gate.dead_letter_topic)] == [it.value for it in kept]
    raw(kafka, gate.dead_letter_topic).produce(young[-1:])
    assert shown(operator) == [before, shown(Operator(source))[2]]


def test_a_letter_that_no_longer_fits_its_topic_stops_the_erase(kafka, scene):
    gate, _, _ = scene
    operator = Operator(gate)
    before = shown(operator, "--status", "all")
    kafka.configure(gate.dead_letter_topic, "max.message.bytes", 6000)
    assert "max.message.bytes to 1" in operator.run(*ERASE, code=2)
    assert shown(operator, "--status", "all") == before


def test_stored_bodies_go_unless_a_record_points_to_them(kafka, start, topic, raw, tmp_path):
    (store := tmp_path / "store").mkdir()
    gate = start({"oversize": "claim-check"}, store=store)
    raw(gate, topic).produce([good(1, 2 * MIB), private(2)])
    [in_use] = (store / topic).iterdir()
    # As a sidecar leaves it that is killed before it has written the pointer.
    (store / topic / str(uuid.uuid4())).write_bytes(private(2).value)
    operator = Operator(gate)
    discard_private(operator)
    assert "younger than --grace" in operator.run(*ERASE, "--dry-run")
    assert "and 1 stored object." in operator.run(*ERASE, "--grace=0s")
    assert list((store / topic).iterdir()) == [in_use]


@pytest.mark.parametrize("release", releases(), ids=lambda it: it.name)
def test_the_letters_of_an_earlier_release_survive(kafka, new_gate, release):
    topics = release.read("topics")
    fixtures.load(kafka, release)
    try:
        own = {"state_topic": "pinned-main.state", "dead_letter_topic": "pinned-main.dead-letters"}
        operator = Operator(new_gate(kafka, start=False, **own))
        before = shown(operator)
        assert len(shown(operator, "--status", "all")) > len(before) > 0
        assert operator.json(*ERASE)["erased"] > 0
        assert shown(operator, "--status", "all") == before
        operator.run("dead-letters", "discard", before[1]["id"], "--why", "test data")
        assert operator.json(*ERASE)["erased"] == 1
        assert shown(operator, "--status", "all") == [before[0], *before[2:]]
    finally:
        fixtures.delete(kafka, topics)


class QuickToDelete(Cluster):
    def _settings_of(self, broker):
        return super()._settings_of(broker) | {
            "log.retention.check.interval.ms": 100,
            "log.segment.delete.delay.ms": 0,
            "log.initial.task.delay.ms": 0,
        }

    def files_with(self, text, topic):
        """By broker and name."""
        found = []
        for node, broker in self.brokers.items():
            for file in (broker.home / "data" / f"{topic}-0").iterdir():
                with suppress(FileNotFoundError):
                    found += [(node, file.name)] * (text in file.read_bytes())
        return found


def test_erased_bytes_leave_the_disks_of_every_replica(new_gate, name, raw, tmp_path):
    with closing(QuickToDelete(tmp_path / "kafka", brokers=2)) as kafka:
        gate, topic = new_gate(kafka, start=False), kafka.create_topic(name)
        letters, control = gate.dead_letter_topic, kafka.create_topic("control", segment_ms=1)
        kafka.create_topic(letters, retention_ms=-1, compression_type="uncompressed")
        gate.start()
        operator, producer = Operator(gate), raw(gate, topic)

        def wait_for_retention():
            """Twice, so that a whole check has come after the caller's last step."""
            for _ in range(2):
                mark = uuid.uuid4().hex.encode()
                for value in (mark, b"next"):
                    stamp = next(stamps)
                    last = raw(kafka, control).produce([Record(None, value, timestamp=stamp)])
                kafka.expire(control, last.base_offset)
                wait_for("retention", lambda mark=mark: not kafka.files_with(mark, control))

        def refuse_and_discard(number):
            producer.produce([private(number)])
            discard_private(operator)
            assert len(kafka.files_with(SECRET, letters)) == 2

        stamps = itertools.count(good(0).timestamp, 10)
        refuse_and_discard(1)
        assert operator.json("dead-letters", "trim")["trimmed"] == 1
        wait_for_retention()
        assert len(kafka.files_with(SECRET, letters)) == 2, "the active segment is never deleted"
        default = kafka.config(letters)["segment.ms"]
        operator.run("dead-letters", "erase", "--force")
        wait_for("the files to go", lambda: not kafka.files_with(SECRET, letters))
        assert kafka.config(letters)["segment.ms"] == default

        kafka.configure(letters, "segment.ms", 86_400_000)
        producer.produce([good(0), held(2)])
        refuse_and_discard(3)
        operator.run("dead-letters", "erase")
        wait_for("the files to go", lambda: not kafka.files_with(SECRET, letters))
        assert len(kafka.files_with(held(2).value, letters)) == 2
        assert kafka.config(letters)["segment.ms"] == "86400000"

        # As an erase leaves it that is killed at that moment.
        kafka.configure(letters, "segment.ms", 1001)
        assert "nothing to erase" in operator.run("dead-letters", "erase")
        wait_for("the setting", lambda: kafka.config(letters)["segment.ms"] == default)
        gate.process.kill()
