"""A transaction passes from one sidecar to the next, and no sequence number serves two writes."""

import signal
from contextlib import contextmanager

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.driver import ClientError
from harness.events import MIB, bad, good, with_dropped_column
from harness.operator import Operator
from harness.records import originals
from harness.relay import SASL_CLIENT_ID, Spoil
from rig.kafka import SASL_PASSWORD, SASL_USER
from rig.process import wait_for

# It takes the broker more sequence numbers than it takes its client.
LARGE = good(2, 3 * MIB)
DESCRIBE_PRODUCERS = 61


def restart(gate, producer, how):
    gate.process.stop(how)
    gate.start()
    producer.reconnect()


def beside(new_gate, upstream, gate):
    return new_gate(
        upstream, state_topic=gate.state_topic, dead_letter_topic=gate.dead_letter_topic
    )


def in_a_transaction(raw, gate, topic):
    producer = raw(gate, topic, "transactional")
    producer.begin()
    producer.produce([good(1), LARGE])
    return producer


def commit(producer):
    assert producer.end(commit=True) == ErrorCode.none


def abort_and_begin(producer):
    assert producer.end(commit=False) == ErrorCode.none
    producer.begin()


def must_abort(producer, batch):
    """Returns headgate's reason."""
    answer = producer.attempt(batch)
    assert (answer.error_code, answer.log_start_offset) == (ErrorCode.unknown_producer_id, -2)
    assert producer.end(commit=True) == ErrorCode.unknown_producer_id
    return answer.error_message


def saved_keys(kafka, gate):
    """What compaction will leave of the saved sequence numbers."""
    last = {record.key: record.value for record in kafka.stored(gate.state_topic)}
    return [key for key, value in last.items() if key.startswith(b"sequencers/") and value]


@contextmanager
def without_describe_producers(relay):
    relay.max_versions[DESCRIBE_PRODUCERS] = -1
    try:
        yield
    finally:
        relay.max_versions.clear()


@pytest.mark.parametrize("through", ["a-restarted-sidecar", "another-sidecar"])
def test_acknowledged_writes_commit_through_any_sidecar_with_their_dead_letters(
    kafka, new_gate, topic, raw, through
):
    gate = new_gate(kafka)
    producer = in_a_transaction(raw, gate, topic)
    producer.produce([with_dropped_column(3)])
    if through == "another-sidecar":
        producer.move_to(beside(new_gate, kafka, gate).bootstrap)
    else:
        restart(gate, producer, signal.SIGKILL)
    commit(producer)
    assert kafka.records(topic) == [good(1), LARGE]
    # Flink commits again after each recovery.
    wait_for("a repeated commit", lambda: producer.end(commit=True) == ErrorCode.none)
    operator = Operator(gate)
    operator.approve(topic)
    assert operator.replay("--topic", topic) == {"replayed": 1}


def test_a_stop_aborts_nothing_and_a_retry_across_it_is_written_once(kafka, new_gate, topic, raw):
    gate = new_gate(kafka)
    producer = in_a_transaction(raw, gate, topic)
    unheard = producer.batch([good(3), bad(4)])
    offset = producer.retry(unheard).base_offset
    # The second sidecar never meets the producer.
    restart(gate, producer, signal.SIGTERM)
    restart(gate, producer, signal.SIGTERM)
    assert len(saved_keys(kafka, gate)) == 1
    assert producer.retry(unheard).base_offset == offset
    producer.produce([good(5)])
    restart(gate, producer, signal.SIGTERM)
    producer.produce([good(6)])
    commit(producer)
    assert kafka.records(topic) == [good(1), LARGE, good(3), good(5), good(6)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(4)]
    wait_for("the used numbers to be removed", lambda: not saved_keys(kafka, gate))


def test_a_producer_waits_for_its_sidecar_that_still_drains(kafka, relay, new_gate, topic, raw):
    old = new_gate(relay)
    new = beside(new_gate, relay, old)
    producer = in_a_transaction(raw, old, topic)
    batch = producer.batch([good(3)])
    with relay.fault(topic, Spoil.HOLD_ACK, times=1) as fault:
        producer.send(batch)
        fault.wait_until_hit()
        old.process.send(signal.SIGTERM)
        producer.move_to(new.bootstrap)
        producer.send(batch)
    assert producer.answer().error_code == ErrorCode.none
    commit(producer)
    assert kafka.records(topic) == [good(1), LARGE, good(3)]


@pytest.mark.parametrize("then", ["killed", "left-running"])
def test_saved_numbers_serve_one_sidecar_even_with_no_broker_to_check_them(
    kafka, relay, new_gate, topic, raw, then
):
    with without_describe_producers(relay):
        gate = new_gate(relay)
        producer = in_a_transaction(raw, gate, topic)
        restart(gate, producer, signal.SIGTERM)
        producer.produce([good(3)])
        if then == "killed":
            restart(gate, producer, signal.SIGKILL)
        else:
            producer.move_to(beside(new_gate, relay, gate).bootstrap)
        # With the saved numbers, the broker would take this for a duplicate of the last.
        producer.rewind(to=2)
        assert "DescribeProducers" in must_abort(producer, producer.batch([good(4)]))
        abort_and_begin(producer)
        must_abort(producer, producer.batch([good(5)]))
        assert producer.end(commit=False) == ErrorCode.none

        successor = raw(gate, topic, "transactional")
        successor.begin()
        successor.produce([good(6)])
        commit(successor)
    assert kafka.records(topic) == [good(6)]


@pytest.mark.quick
@pytest.mark.parametrize("sequence", ["rewound", "skipped"])
def test_after_a_kill_one_abort_is_enough_in_the_same_epoch(kafka, new_gate, topic, raw, sequence):
    gate = new_gate(kafka)
    producer = in_a_transaction(raw, gate, topic)
    restart(gate, producer, signal.SIGKILL)
    must_abort(producer, producer.batch([good(3), bad(4)]))
    assert kafka.dead_letters(gate, topic) == []
    abort_and_begin(producer)
    if sequence == "rewound":
        producer.rewind(to=2)
    producer.retry(producer.batch([good(5)]))
    producer.produce([good(6)])
    commit(producer)
    assert kafka.records(topic) == [good(5), good(6)]


@pytest.mark.parametrize("stops", [False, True], ids=["running", "stopped-before-the-abort"])
def test_an_aborted_batch_that_is_sent_again_in_its_own_range_is_written(
    kafka, new_gate, topic, raw, stops
):
    gate = new_gate(kafka)
    producer = raw(gate, topic, "transactional")
    producer.begin()
    batch = producer.batch([good(1)])
    producer.retry(batch)
    if stops:
        restart(gate, producer, signal.SIGTERM)
    abort_and_begin(producer)
    producer.retry(batch)
    commit(producer)
    assert kafka.records(topic) == [good(1)]


def test_a_killed_sidecars_late_write_does_not_pass_for_the_next_ones(
    kafka, relay, new_gate, topic, raw
):
    gate = new_gate(relay)
    producer = in_a_transaction(raw, gate, topic)
    commit(producer)
    producer.begin()
    # Each sidecar gives its chunks another group, under the same sequence numbers.
    batch = producer.batch([good(3, 3 * MIB)])
    with relay.fault(topic, Spoil.HOLD, times=1) as late:
        producer.send(batch)
        late.wait_until_hit()
        restart(gate, producer, signal.SIGKILL)
        with relay.fault(topic, Spoil.HOLD, times=1) as own:
            producer.send(batch)
            own.wait_until_hit()
            written = relay.answers[topic, ErrorCode.none]
            late.ended.set()
            wait_for("the late write", lambda: relay.answers[topic, ErrorCode.none] > written)
    answer = producer.answer()
    assert answer.error_code == ErrorCode.unknown_producer_id
    assert "late" in answer.error_message
    abort_and_begin(producer)
    producer.retry(batch)
    commit(producer)
    assert kafka.records(topic) == [good(1), LARGE, good(3, 3 * MIB)]


@pytest.mark.parametrize("timestamps", ["CreateTime", "LogAppendTime"])
def test_a_producer_that_returns_to_a_running_sidecar_gets_the_brokers_count(
    kafka, new_gate, name, raw, timestamps
):
    topic = kafka.create_topic(name, message_timestamp_type=timestamps)
    first, second = new_gate(kafka), new_gate(kafka)
    producer = raw(first, topic, "transactional")
    for number, gate in enumerate([first, second, first, second]):
        producer.move_to(gate.bootstrap)
        producer.begin()
        producer.retry(producer.batch([good(number)]))
        commit(producer)
    assert [it.value for it in kafka.records(topic)] == [good(it).value for it in range(4)]


def deny_read(kafka, topic, users):
    literal, allow, deny, everything, read, topic_resource = 3, 3, 2, 2, 3, 2
    on_topic = {
        "resource_type": topic_resource,
        "resource_name": topic,
        "resource_pattern_type": literal,
        "host": "*",
    }
    rules = [{"principal": "User:*", "operation": everything, "permission_type": allow}] + [
        {"principal": f"User:{it}", "operation": read, "permission_type": deny} for it in users
    ]
    with wire.Connection(kafka.bootstrap) as connection:
        connection.call("create_acls", 3, creations=[on_topic | rule for rule in rules])
    kafka.create_topic(f"{topic}.after-the-rules")


@pytest.mark.parametrize("client", ["java"], indirect=True)
@pytest.mark.parametrize("headgate_may_read", [True, False], ids=["headgate-reads", "nobody-reads"])
def test_a_client_that_may_not_read_is_described_in_headgates_name(
    kafka, relay, new_gate, topic, client, headgate_may_read
):
    deny_read(kafka, topic, [SASL_USER] if headgate_may_read else [SASL_USER, "ANONYMOUS"])
    gate = new_gate(relay)
    module = "org.apache.kafka.common.security.plain.PlainLoginModule"
    login = f'username="{SASL_USER}" password="{SASL_PASSWORD}";'
    sasl = {
        "client.id": SASL_CLIENT_ID,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": f"{module} required {login}",
    }
    client.open(gate.bootstrap, "transactional", native=sasl)
    client.produce(topic, [LARGE])
    gate.crash_and_restart()
    if not headgate_may_read:
        with pytest.raises(ClientError, match="Read on the topic"):
            client.produce(topic, [good(3)])
        client.abort_after_refusal()
    client.produce(topic, [good(3)])
    kafka.lift_restrictions(topic)
    assert kafka.records(topic) == [LARGE, good(3)]
