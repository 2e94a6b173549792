"""Replay writes a letter only if the topic shows that this is safe, and else leaves it waiting."""

import json
import time
from dataclasses import replace
from uuid import uuid4

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.captures import Capture
from harness.envelopes import Database
from harness.events import avro, avro_schema, good, with_dropped_column
from harness.operator import Operator, finish, unranked
from harness.relay import Spoil
from rig.process import wait_for


@pytest.fixture
def operator(gate):
    return Operator(gate)


def send(server, topic, *records):
    """Each record in a request of its own, in order."""
    with wire.Connection(server.bootstrap) as seed:
        seed.metadata(topic)
        [address] = seed.brokers().values()
    with wire.Connection(address) as broker:
        for it in records:
            request = wire.produce_request({(topic, it.partition): wire.batch([it])})
            answer = broker.call("produce", 11, **request).responses[0].partition_responses[0]
            assert answer.error_code == ErrorCode.none, answer
    return list(records)


def send_old_letter(kafka, gate, topic, record, position, refused_ms=None):
    """A dead letter with only the headers that the first release wrote."""
    labels = {
        "version": 1,
        "id": uuid4().hex,
        "topic": topic,
        "partition": record.partition,
        "position": position,
        "timestamp": record.timestamp,
    }
    headers = tuple((f"headgate.{name}", str(value).encode()) for name, value in labels.items())
    at = refused_ms or int(time.time() * 1000)
    letter = replace(record, headers=record.headers + headers, timestamp=at, partition=0)
    send(kafka, gate.dead_letter_topic, letter)


def captured(registry, name):
    return [it for _, it in Capture(f"mysql/{name}.schemas.jsonl", 0, {}).events(registry)]


def copies(kafka, topic):
    """What replay has written, as it was sent."""
    stored = kafka.records(topic)
    return unranked(it for it in stored if "headgate.replay.rank" in dict(it.headers))


def test_a_truncate_before_a_failover_outranks_nothing_after_it(
    kafka, gate, operator, registry, name
):
    topic = kafka.create_topic(name, partitions=3)
    partitions = [2, 0, 0, 0, 2, 1, 0, 2, 0, 2, 0, 1]
    events = zip(captured(registry, "failover_after_truncate"), partitions, strict=True)
    sent = send(gate, topic, *(replace(it, partition=partition) for it, partition in events))
    operator.approve(topic)
    assert operator.replay("--topic", topic) == {"replayed": 9}
    assert set(copies(kafka, topic)) == set(sent[3:])


def test_a_letter_that_cannot_be_ordered_with_a_truncate_waits(kafka, gate, operator, name):
    topic, db = kafka.create_topic(name, partitions=2), Database()
    send(gate, topic, db.row(0), db.held(1, partition=1))
    db.fail_over()
    send(gate, topic, db.truncate())
    operator.approve(topic)
    assert operator.replay("--topic", topic, code=1) == {"left": {"unordered": 1}}
    assert operator.replay("--topic", topic, "--force") == {"replayed": 1}


@pytest.mark.parametrize("partition", [0, 1])
def test_a_truncate_outranks_only_its_own_table_and_force_brings_back_a_named_letter(
    kafka, gate, operator, name, partition
):
    topic, db = kafka.create_topic(name, partitions=2), Database()
    send(gate, topic, db.row(0))
    other, *truncated = send(
        gate,
        topic,
        db.held(1, table="other", partition=partition),
        *(db.held(row, partition=partition) for row in (2, 3, 4)),
    )
    ids = [letter["id"] for letter in operator.show("--topic", topic)]
    send(gate, topic, db.truncate())
    operator.approve(topic)
    assert operator.replay("--topic", topic) == {"replayed": 1, "outranked": 3}
    assert operator.replay("--topic", topic, "--force") == {"outranked": 3}
    assert operator.replay(ids[2], "--force") == {"replayed": 1}
    assert copies(kafka, topic) == [other, truncated[1]]
    assert operator.waiting("--topic", topic) == 0


def test_force_replays_a_letter_that_an_earlier_release_wrongly_marked_outranked(
    kafka, gate, operator, topic
):
    db = Database()
    letter = db.row(1, table="other")
    send_old_letter(kafka, gate, topic, letter, position=0)
    send(gate, topic, db.truncate())
    [stored] = kafka.dead_letters(gate, topic)
    mark = {
        "version": 1,
        "dead_letter_topic": gate.dead_letter_topic,
        "dead_letter_topic_id": str(kafka.topic_id(gate.dead_letter_topic)),
        "topic": topic,
        "partition": 0,
        "dead_letter_partition": 0,
        "outcome": "outranked",
        "offsets": [[stored.stored.offset] * 2],
        "by": "ada",
    }
    key, value = f"resolved/{uuid4()}".encode(), json.dumps(mark).encode()
    send(kafka, gate.state_topic, replace(good(0), key=key, value=value, headers=()))
    assert operator.replay("--topic", topic) == {}
    assert operator.replay("--topic", topic, "--force") == {"replayed": 1}
    assert copies(kafka, topic) == [letter]


def test_a_held_truncate_writes_again_only_the_later_rows_of_its_table(kafka, gate, operator, name):
    topic, db = kafka.create_topic(name, partitions=2), Database()
    send(gate, topic, db.row(None, partition=1))
    [truncate] = send(gate, topic, db.truncate(is_held=True))
    operator.approve(topic)
    others = [db.held(None, table="other", partition=partition) for partition in (0, 1)]
    *_, later = send(gate, topic, *others, db.held(None, partition=1))
    assert operator.replay("--topic", topic) == {"replayed": 1, "rewritten": 1}
    assert copies(kafka, topic) == [truncate, later]


def test_a_held_truncate_waits_if_a_row_elsewhere_cannot_be_ordered_with_it(
    kafka, gate, operator, name
):
    topic, db = kafka.create_topic(name, partitions=2), Database()
    send(gate, topic, db.row(1, partition=1))
    db.fail_over()
    send(gate, topic, db.truncate(is_held=True))
    operator.approve(topic)
    assert operator.replay("--topic", topic, code=1) == {"left": {"unordered": 1}}


def test_a_held_truncate_waits_if_its_copies_could_reorder_a_row(kafka, gate, operator, name):
    topic, db = kafka.create_topic(name, partitions=2), Database()
    send(gate, topic, db.row(0), db.truncate(is_held=True))
    operator.approve(topic)
    send(gate, topic, db.held(1, partition=1), db.held(1))
    assert operator.replay("--topic", topic, code=1) == {"left": {"moved": 1}}


def test_a_copy_does_not_bring_back_another_tables_truncated_row(kafka, gate, operator, topic):
    db = Database()
    _, letter = send(gate, topic, db.row(0), db.held(1, table="other"))
    send(gate, topic, db.row(1), db.truncate())
    operator.approve(topic)
    assert operator.replay("--topic", topic) == {"replayed": 1}
    assert copies(kafka, topic) == [letter]


def test_letters_keep_their_side_of_a_held_truncate_in_whatever_order_they_arrived(
    kafka, gate, operator, name
):
    topic, db = kafka.create_topic(name, partitions=3), Database()
    send(gate, topic, db.row(0))
    early, truncate = db.held(1, partition=1), db.truncate(is_held=True)
    late = db.held(2, partition=2)
    send(gate, topic, late, truncate, early)
    operator.approve(topic)
    assert operator.replay("--topic", topic) == {"replayed": 3}


def test_a_row_is_known_by_its_typed_key(kafka, gate, operator, registry, topic):
    events = captured(registry, "drop_then_bigint")
    send(gate, topic, *events[:5])
    operator.approve(topic)
    send(gate, topic, *events[5:])
    assert operator.replay("--topic", topic) == {"replayed": 3, "rewritten": 3}
    assert copies(kafka, topic) == events[2:]


@pytest.mark.parametrize(
    ("partition", "summary"),
    [(0, {"replayed": 2, "rewritten": 1}), (1, {"replayed": 1, "left": {"moved": 1}})],
)
def test_a_key_under_another_schema_id_is_the_same_row(
    kafka, gate, operator, registry, name, partition, summary
):
    topic, db = kafka.create_topic(name, partitions=2), Database()

    def keyed(record, row, **more):
        schema = avro_schema("Key", id="int") | more
        return replace(record, key=avro(registry.register(f"{topic}-key", schema), schema, row))

    first, second = {"id": 1}, {"id": 2}
    send(gate, topic, keyed(db.row(1), first), keyed(db.held(1), first), keyed(db.held(2), second))
    operator.approve(topic)
    newer = keyed(db.held(1, partition=partition), first, doc="Another id")
    send(gate, topic, newer)
    assert operator.replay("--topic", topic, code=partition) == summary
    assert (copies(kafka, topic)[-1] == newer) == (partition == 0)


def test_a_letter_waits_once_its_tables_key_has_other_fields(kafka, gate, operator, topic):
    db = Database()
    send(gate, topic, db.row(0), db.held(1))
    operator.approve(topic)
    send(kafka, topic, replace(db.held(1), key=b'{"id":1,"shop":4}'))
    assert "take a snapshot" in operator.run("replay", "--topic", topic, code=1)
    assert operator.replay("--topic", topic, code=1) == {"left": {"key-changed": 1}}


def test_tables_that_share_key_values_do_not_hold_each_other_up(kafka, gate, operator, name):
    topic, db = kafka.create_topic(name, partitions=2), Database()
    send(gate, topic, db.row(0), db.held(1))
    operator.approve(topic)
    other = db.held(1, table="other", partition=1)
    send(gate, topic, other, replace(other, value=None))
    assert operator.replay("--topic", topic) == {"replayed": 1}


@pytest.mark.parametrize("age", ["new", "old"])
def test_a_row_that_has_gone_to_an_added_partition_is_not_reverted(
    kafka, gate, operator, topic, age
):
    db = Database()
    send(gate, topic, db.row(0), db.held(3))
    letters = [db.held(1), db.held(2)]
    for it in letters:
        if age == "new":
            send(gate, topic, it)
        else:
            send_old_letter(kafka, gate, topic, it, position=1)
    operator.approve(topic)
    kafka.add_partitions(topic, 2)
    send(gate, topic, db.held(1, partition=1))
    assert operator.replay("--topic", topic, code=1) == {"replayed": 2, "left": {"moved": 1}}
    assert letters[0] not in copies(kafka, topic)


@pytest.mark.parametrize(
    ("partitions", "summary"), [(2, {"replayed": 1}), (3, {"left": {"moved": 1}})]
)
def test_a_key_that_its_producer_spreads_has_moved_only_if_partitions_were_added(
    kafka, gate, operator, name, partitions, summary
):
    topic = kafka.create_topic(name, partitions=2)
    send(gate, topic, good(0), with_dropped_column(1))
    operator.approve(topic)
    if partitions > 2:
        kafka.add_partitions(topic, partitions)
    send(gate, topic, replace(with_dropped_column(2), key=b"key-1", partition=1))
    assert operator.replay("--topic", topic, code=int("left" in summary)) == summary


def test_two_letters_of_one_row_on_two_partitions_are_committed_in_their_order(
    kafka, relay, gate, operator, name
):
    topic, db = kafka.create_topic(name, partitions=2), Database()
    _, first, second = send(gate, topic, db.row(0), db.held(1, partition=1), db.held(1))
    operator.approve(topic)
    with relay.fault(topic, Spoil.HOLD, skip=1) as fault:
        replay = Operator(gate, kafka=relay.bootstrap).start("replay", "--topic", topic)
        fault.wait_until_hit()
        assert copies(kafka, topic) == [first]
    finish(replay)
    assert copies(kafka, topic) == [second, first]


def test_a_letter_of_a_topic_that_was_made_again_waits(kafka, gate, operator, topic):
    db = Database()
    _, stale = send(gate, topic, db.row(1), db.held(1))
    send_old_letter(kafka, gate, topic, db.row(2), position=1, refused_ms=db.now_ms)
    kafka.delete_topic(topic)
    kafka.create_topic(topic)
    snapshot = send(gate, topic, *(db.row(row) for row in (1, 2, 3)))
    [fresh] = send(gate, topic, db.held(4))
    operator.approve(topic)
    assert operator.replay("--topic", topic, code=1) == {"replayed": 1, "left": {"recreated": 2}}
    assert operator.replay("--topic", topic, "--force") == {"replayed": 2, "rewritten": 2}
    assert copies(kafka, topic)[:2] == [fresh, stale]
    assert copies(kafka, topic)[-2:] == snapshot[:2]


@pytest.mark.parametrize("age", ["new", "old"])
def test_raising_the_retention_of_tombstones_does_not_bring_a_deleted_row_back(
    kafka, gate, operator, name, age
):
    eager = {"delete_retention_ms": 1, "segment_ms": 1, "min_cleanable_dirty_ratio": 0}
    topic, db = kafka.create_topic(name, cleanup_policy="compact", **eager), Database()
    [row] = send(gate, topic, db.row(1))
    if age == "new":
        send(gate, topic, db.held(1))
        operator.approve(topic)
    else:
        send_old_letter(kafka, gate, topic, db.row(1), position=1)
    send(gate, topic, replace(row, value=None))

    def is_removed():
        # The cleaner leaves the active segment alone.
        send(kafka, topic, db.row(2))
        return all(it.key != row.key for it in kafka.stored(topic))

    wait_for("the cleaner to remove the tombstone", is_removed)
    kafka.configure(topic, "delete.retention.ms", 86_400_000)
    assert operator.replay("--topic", topic, code=1) == {"left": {"expired": 1}}


def test_a_letter_records_its_topic_as_it_is_when_the_letter_is_refused(kafka, gate, topic, raw):
    db, producer = Database(), raw(gate, topic)

    def recorded():
        producer.produce([db.held(1)])
        labels = dict(kafka.dead_letters(gate, topic)[-1].stored.headers)
        names = ("id", "partitions", "compaction")
        return [labels.get(f"headgate.topic-{it}", b"").decode() for it in names]

    def wait_until_recorded(*facts):
        expected = [str(kafka.topic_id(topic)), *facts]
        wait_for(f"a letter that records {expected}", lambda: recorded() == expected)

    producer.produce([db.row(0)])
    wait_until_recorded("1", "off")
    kafka.add_partitions(topic, 2)
    kafka.configure(topic, "cleanup.policy", "compact")
    wait_until_recorded("2", "86400000")
    kafka.delete_topic(topic)
    kafka.create_topic(topic)
    assert recorded()[:2] == [str(kafka.topic_id(topic)), "1"]


def test_an_old_letter_is_replayed_if_nothing_speaks_against_it(kafka, gate, operator, name):
    topic, db = kafka.create_topic(name, partitions=2, cleanup_policy="compact"), Database()
    send(gate, topic, db.row(0), db.row(5, partition=1))
    send_old_letter(kafka, gate, topic, letter := db.row(1), position=1)
    [newer] = send(gate, topic, db.row(1))
    assert operator.replay("--topic", topic) == {"replayed": 1, "rewritten": 1}
    assert copies(kafka, topic) == [letter, newer]


@pytest.mark.parametrize("partition", [0, 1])
def test_an_insert_with_no_key_is_never_written_after_its_delete(
    kafka, gate, operator, registry, name, partition
):
    topic = kafka.create_topic(name, partitions=2)
    first, insert, delete, blank = captured(registry, "no_pk_delete")
    send(gate, topic, first, insert)
    operator.approve(topic)
    send(gate, topic, replace(delete, partition=partition), blank)
    assert operator.replay("--topic", topic, code=1) == {"left": {"overtaken": 1}}
    assert copies(kafka, topic) == []


def test_letters_with_no_key_do_not_overtake_each_other_when_replay_goes_on(
    kafka, gate, operator, name
):
    topic, db = kafka.create_topic(name, partitions=3), Database()
    send(gate, topic, db.row(None))
    letters = [db.held(None, partition=number % 3) for number in range(6)]
    # Partitions' batches arrive in any order.
    send(gate, topic, *sorted(letters, key=lambda it: it.partition))
    send(gate, topic, replace(db.row(None), value=None))
    operator.approve(topic)
    ids = [letter["id"] for letter in operator.show("--topic", topic)]
    assert operator.replay(*ids[:3]) == {"replayed": 3}
    assert operator.replay("--topic", topic) == {"replayed": 3}
    assert copies(kafka, topic) == sorted(letters, key=lambda it: it.partition)


@pytest.mark.parametrize("cause", ["overtaken", "moved"])
def test_a_letter_that_is_overtaken_while_it_is_being_written_is_not_committed(
    kafka, relay, gate, operator, name, cause
):
    topic, db = kafka.create_topic(name, partitions=2), Database()
    row = None if cause == "overtaken" else 1
    _, _, other = send(gate, topic, db.row(row), db.held(row), db.held(row, table="other"))
    operator.approve(topic)
    with relay.fault(topic, Spoil.HOLD) as fault:
        replay = Operator(gate, kafka=relay.bootstrap).start("replay", "--topic", topic)
        fault.wait_until_hit()
        send(gate, topic, db.held(row, partition=1))
    assert f"left on {topic}: {cause}" in finish(replay, code=1)
    assert copies(kafka, topic) == [other]
