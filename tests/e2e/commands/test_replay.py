"""After a replay, a topic folded by key is what it would have been without headgate."""

import json
import random
import signal
from dataclasses import replace
from datetime import timedelta

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.events import KIB, MIB, connect_json, good, noise, record
from harness.operator import Operator, finish, fold, unranked
from harness.records import RECENTLY_MS, Record
from harness.relay import Spoil
from rig.process import wait_for


def held(number, key=None, partition=0, size=0):
    """An event under a schema that lacks a column, so that it waits for an approval."""
    event = record(number, connect_json({"id": number, "extra": noise(number, size)}), partition)
    return replace(event, key=b"key-%d" % (number if key is None else key))


def tombstone(key, partition=0):
    return record(key, None, partition)


@pytest.fixture
def operator(gate):
    return Operator(gate)


@pytest.fixture
def send(gate, raw):
    """Sends records to a topic's partition 0 as one batch, after one that sets the baseline."""
    producers = {}

    def send(topic, *records):
        if topic not in producers:
            producers[topic] = raw(gate, topic)
            producers[topic].produce([good(0)])
        producers[topic].produce(records)

    return send


def since(kafka, topic, before):
    return unranked(kafka.records(topic)[len(before) :])


@pytest.mark.quick
def test_letters_are_merged_with_the_newer_records_of_their_keys(kafka, operator, topic, send):
    history = [held(1, key=1), held(2, key=1), tombstone(1), held(3, key=1), held(4, key=2)]
    send(topic, *history, good(9))
    assert operator.replay("--topic", topic, code=1) == {"left": {"field-removed": 4}}
    operator.approve(topic)
    send(topic, held(5, key=2), held(6, key=3))

    before = kafka.stored(topic, committed=False)
    expected = {"replayed": 4, "rewritten": 2}
    assert operator.replay("--topic", topic, "--dry-run") == expected
    assert kafka.stored(topic, committed=False) == before
    assert operator.replay("--topic", topic) == expected
    assert since(kafka, topic, before) == [*history, held(5, key=2)]
    assert operator.waiting("--topic", topic) == 0


def test_a_finished_replay_writes_nothing_more(kafka, gate, operator, topic, send):
    send(topic, held(1))
    operator.approve(topic)
    assert operator.replay("--topic", topic) == {"replayed": 1}

    def logs():
        state = kafka.stored(gate.state_topic, committed=False)
        marks = [it for it in state if it.key.startswith((b"resolved/", b"committed/"))]
        return kafka.stored(topic, committed=False), marks

    before = logs()
    assert operator.replay("--topic", topic) == {}
    assert logs() == before
    assert "skipped a record of the state topic" not in gate.log()


def test_an_older_letter_replayed_later_ends_up_under_a_newer_one(kafka, operator, topic, send):
    history = [held(1, key=1), held(2, key=1), tombstone(1), held(3, key=1)]
    send(topic, *history)
    operator.approve(topic)
    before = kafka.records(topic)
    for letter in reversed(operator.show("--topic", topic)):
        assert operator.replay(letter["id"])["replayed"] == 1
    assert since(kafka, topic, before) == [*history[3:], *history[1:], *history]


def test_a_retried_batch_is_replayed_once_at_its_last_place(kafka, operator, topic, send):
    for _ in range(2):
        send(topic, good(1), held(2, key=1))
    assert operator.waiting("--topic", topic) == 1
    operator.approve(topic)
    before = kafka.records(topic)
    assert operator.replay("--topic", topic) == {"replayed": 1, "repeated": 1}
    assert since(kafka, topic, before) == [held(2, key=1)]


def test_records_with_no_key_are_never_written_twice(kafka, operator, topic, send):
    first, second, live = (replace(it, key=None) for it in (held(1), held(2), good(3)))
    send(topic, first, live, second)
    operator.approve(topic)
    assert operator.replay("--topic", topic, code=1) == {"replayed": 1, "left": {"overtaken": 1}}
    assert operator.replay("--topic", topic, "--force") == {"replayed": 1}
    assert unranked(kafka.records(topic)) == [good(0), live, second, first]


@pytest.mark.quick
def test_aborted_and_open_transactions_are_not_replayed(kafka, gate, operator, topic, raw):
    producer = raw(gate, topic, "transactional")
    for records, commit in [
        ([good(0), held(1, key=1)], True),
        ([held(2)], False),
        ([good(1), held(3)], False),
        ([held(4)], True),
    ]:
        producer.begin()
        producer.produce(records)
        assert producer.end(commit) == ErrorCode.none
    producer.begin()
    producer.produce([held(5)])
    operator.approve(topic)

    summary = operator.replay("--topic", topic, code=1)
    assert summary == {"replayed": 2, "aborted": 2, "left": {"open-transaction": 1}}
    assert producer.end(commit=True) == ErrorCode.none
    kafka.records(topic)
    assert operator.replay("--topic", topic) == {"replayed": 1}
    assert unranked(kafka.records(topic)) == [good(0), held(1, key=1), held(4), held(5)]


@pytest.mark.parametrize("live", ["plain", "committed", "aborted"])
def test_a_live_write_that_slips_in_keeps_the_last_word(
    kafka, relay, gate, operator, topic, send, raw, live
):
    send(topic, held(1, key=1))
    operator.approve(topic)
    producer = raw(kafka, topic, "plain" if live == "plain" else "transactional")
    with relay.fault(topic, Spoil.HOLD) as fault:
        replay = Operator(gate, kafka=relay.bootstrap).start("replay", "--topic", topic)
        fault.wait_until_hit()
        if live != "plain":
            producer.begin()
        producer.produce([held(2, key=1)])
    if live != "plain":
        wait_for("the replay's write", lambda: len(kafka.stored(topic, committed=False)) == 3)
        assert producer.end(commit=live == "committed") == ErrorCode.none
    finish(replay)
    slipped = [] if live == "aborted" else [held(2, key=1)]
    assert unranked(kafka.records(topic)) == [good(0), *slipped, held(1, key=1), *slipped]


@pytest.mark.parametrize("killed_at", ["its-records", "its-mark"])
def test_a_killed_replay_holds_no_sidecar_up_and_the_next_finishes(
    kafka, relay, new_gate, topic, raw, killed_at
):
    gate = new_gate(kafka)
    operator, history = Operator(gate), [held(1, key=1), tombstone(1), held(2)]
    raw(gate, topic).produce([good(0), *history])
    operator.approve(topic)
    spoiled = topic if killed_at == "its-records" else gate.state_topic

    def has_begun():
        return spoiled == topic or len(kafka.stored(topic, committed=False)) > 1

    with relay.fault(spoiled, Spoil.HOLD_ACK, once=has_begun) as fault:
        replay = Operator(gate, kafka=relay.bootstrap).start("replay")
        fault.wait_until_hit()
        replay.kill()
        finish(replay, -signal.SIGKILL)

    # A first baseline is a write to the state topic that the sidecar has to read back.
    gate.crash_and_restart()
    other = raw(gate, kafka.create_topic(f"{topic}-other"))
    assert other.attempt(other.batch([good(1)]), timeout_s=20).error_code == ErrorCode.none
    assert operator.waiting() == 2
    assert operator.replay() == {"replayed": 2, "rewritten": 1}
    assert unranked(kafka.records(topic)) == [good(0), tombstone(1), *history]


def test_two_replays_at_once_write_each_letter_once(kafka, operator, topic, send):
    letters = [held(number) for number in range(1, 61)]
    send(topic, *letters)
    operator.approve(topic)
    first = operator.start("replay", "--topic", topic, "--rate", 10, "--json")
    wait_for("the first replay to begin", lambda: len(kafka.stored(topic, committed=False)) > 1)
    second = operator.replay("--topic", topic)
    summary = json.loads(finish(first))
    assert summary["replayed"] + second.get("replayed", 0) == len(letters)
    assert summary["resolved_elsewhere"] == second.get("replayed", 0)
    assert unranked(kafka.records(topic)) == [good(0), *letters]


def test_an_interrupt_stops_a_replay_between_transactions(kafka, operator, topic, send):
    letters = [held(number) for number in range(1, 501)]
    send(topic, *letters)
    operator.approve(topic)
    replay = operator.start("replay", "--topic", topic, "--rate", 2, "--json")
    wait_for("the replay to begin", lambda: len(kafka.stored(topic, committed=False)) > 1)
    replay.send_signal(signal.SIGINT)
    summary = json.loads(finish(replay, code=1))
    assert summary["stopped"]
    assert len(kafka.stored(topic, committed=False)) == 1 + summary["replayed"]
    assert operator.replay("--topic", topic) == {"replayed": 500 - summary["replayed"]}
    assert unranked(kafka.records(topic)) == [good(0), *letters]


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
def test_any_history_replayed_in_any_parts_folds_the_same(kafka, gate, operator, name, client):
    rng = random.Random(5)
    topic = kafka.create_topic(name, partitions=3)

    def history(numbers):
        keys = [(number, rng.randrange(12)) for number in numbers]
        return [
            tombstone(key, key % 3) if rng.random() < 0.25 else held(number, key, key % 3)
            for number, key in keys
        ]

    client.open(gate.bootstrap, "idempotent")
    sent = [good(100)]
    client.produce(topic, sent)
    client.produce(topic, part := history(range(1, 200)))
    sent += part
    operator.approve(topic)
    for step in range(3):
        ids = [letter["id"] for letter in operator.show("--topic", topic, "--limit", 1000)]
        operator.replay(*rng.sample(ids, len(ids) // 2))
        client.produce(topic, part := history(range(200 + step * 3, 203 + step * 3)))
        sent += part
    operator.replay("--topic", topic)
    assert fold(kafka.records(topic)) == fold(sent)
    assert set(unranked(kafka.records(topic))) == set(sent)


def test_large_letters_and_large_newer_records_come_back_whole(kafka, operator, name, send):
    # With so many partitions, the newer record is too large to be kept and is fetched again.
    topic = kafka.create_topic(name, partitions=40)
    own_header = (("headgate.mine", b"x"),)
    large = replace(held(1, key=1, size=3 * MIB), headers=own_header)
    wordy = replace(held(2), value=connect_json({"id": 2, "extra": "la" * MIB}))
    send(topic, large, wordy)
    operator.approve(topic)
    send(topic, newer := held(3, key=1, size=2 * MIB))
    before = kafka.records(topic)
    assert operator.replay("--topic", topic) == {"replayed": 2, "rewritten": 1}
    escaped = replace(large, headers=(("headgate.client.mine", b"x"),))
    assert since(kafka, topic, before) == [escaped, wordy, newer]
    assert wordy in unranked(kafka.stored(topic))


def test_a_newer_record_whose_chunks_surround_the_letter_is_found(
    kafka, relay, new_gate, topic, raw, background
):
    gate, newer = new_gate(relay), replace(good(1, 3 * MIB), key=held(2).key)
    slow, quick = raw(gate, topic), raw(gate, topic)
    quick.produce([good(0)])
    with relay.fault(topic, Spoil.HOLD, skip=2, times=1) as fault:
        sending = background.submit(slow.produce, [newer])
        fault.wait_until_hit()
        quick.produce([held(2)])
    sending.result()
    Operator(gate).approve(topic)
    assert Operator(gate).replay() == {"replayed": 1, "rewritten": 1}
    assert unranked(kafka.records(topic)) == [good(0), newer, held(2), newer]


def test_a_replay_through_a_sidecar_commits_nothing(kafka, gate, operator, topic, send):
    send(topic, held(1))
    operator.approve(topic)
    misdirected = Operator(gate, kafka=gate.bootstrap)
    assert "brokers' own address" in misdirected.run("replay", "--topic", topic, code=2)
    assert kafka.records(topic) == [good(0)]


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
def test_a_compacted_topic_gets_claim_checks_and_no_null_keys(
    kafka, new_gate, name, raw, client, tmp_path
):
    topic = kafka.create_topic(name, cleanup_policy="compact", max_message_bytes=64 * KIB)
    (store := tmp_path / "store").mkdir()
    gate = new_gate(kafka, store=store)
    producer, large = raw(gate, topic), held(1, key=1, size=200 * KIB)
    producer.produce([good(0), large, replace(held(2), key=None)])
    Operator(gate).approve(topic)
    producer.produce([newer := held(3, key=1, size=200 * KIB)])

    del gate.flags["store"]
    assert Operator(gate).replay(code=1) == {"left": {"oversize": 1, "broker-refused": 1}}
    summary = Operator(gate, store=store).replay(code=1)
    assert summary == {"replayed": 1, "rewritten": 1, "left": {"broker-refused": 1}}
    assert not any(it.is_chunk for it in kafka.stored(topic))
    client.join(gate.bootstrap, topic, group=topic)
    assert unranked(client.poll(4)) == [good(0), newer, large, newer]


@pytest.mark.parametrize("lost", ["retention", "compaction"])
def test_a_letter_whose_evidence_has_expired_needs_force(kafka, operator, name, send, lost):
    compaction = {"cleanup_policy": "compact", "delete_retention_ms": 1}
    topic = kafka.create_topic(name, **(compaction if lost == "compaction" else {}))
    send(topic, held(1), good(2))
    if lost == "retention":
        cut = {"name": topic, "partitions": [{"partition_index": 0, "offset": 2}]}
        with wire.Connection(kafka.bootstrap) as broker:
            broker.call("delete_records", 2, topics=[cut], timeout=timedelta(seconds=60))
    operator.approve(topic)
    assert "take a snapshot" in operator.run("replay", "--topic", topic, code=1)
    assert operator.replay("--topic", topic, "--force") == {"replayed": 1}
    assert unranked(kafka.records(topic))[-1] == held(1)


class Table:
    """Debezium's envelopes for a table on two partitions, with or without its column `note`."""

    def __init__(self):
        self.lsn = 0

    def event(self, op, row_id=None, has_note=True):
        self.lsn += 1
        columns = {"id": "int32"} | ({"note": "string"} if has_note else {})

        def struct(field, fields):
            members = [{"field": n, "type": t, "optional": True} for n, t in fields.items()]
            return {"field": field, "type": "struct", "optional": True, "fields": members}

        source = struct("source", {"lsn": "int64", "ts_ms": "int64"})
        fields = [struct("before", columns), struct("after", columns), source]
        schema = {"type": "struct", "fields": [*fields, {"field": "op", "type": "string"}]}
        row = None if row_id is None else {"id": row_id}
        place = {"lsn": self.lsn, "ts_ms": self.lsn}
        payload = {"before": None, "after": row, "source": place, "op": op}
        value = json.dumps({"schema": schema, "payload": payload}).encode()
        key = None if row_id is None else b"%d" % row_id
        return Record(key, value, (), RECENTLY_MS + self.lsn, (row_id or 0) % 2)


@pytest.mark.parametrize("client", ["librdkafka"], indirect=True)
@pytest.mark.parametrize("truncate_is", ["live", "a-letter"])
def test_a_truncate_keeps_its_place_on_every_partition(
    kafka, gate, operator, name, client, truncate_is
):
    topic, table = kafka.create_topic(name, partitions=2), Table()
    client.open(gate.bootstrap, "idempotent")

    def send(*records):
        for it in records:
            client.produce(topic, [it])
        return records

    send(table.event("c", 1), table.event("c", 2))
    early = send(table.event("c", 3, False), table.event("c", 4, False))
    [truncate] = send(table.event("t", None, has_note=truncate_is == "live"))
    late = send(table.event("c", 5, False), table.event("c", 6, False))
    operator.approve(topic)
    live = send(table.event("c", 7, False), table.event("c", 8, False))
    before = kafka.records(topic)
    summary = operator.replay("--topic", topic)

    def written(partition):
        known = {it.offset for it in before if it.partition == partition}
        new = (it for it in kafka.records(topic) if it.partition == partition)
        return unranked(it for it in new if it.offset not in known)

    if truncate_is == "live":
        assert summary == {"replayed": 2, "outranked": 2}
        assert [written(0), written(1)] == [[late[1]], [late[0]]]
    else:
        assert summary == {"replayed": 5, "rewritten": 2}
        assert written(0) == [early[1], truncate, live[1], late[1]]
        assert written(1) == [early[0], live[0], late[0]]
