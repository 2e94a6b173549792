"""Several brokers: no client learns a real address, whatever the cluster does."""

import json
from contextlib import closing
from dataclasses import replace

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.events import MIB, bad, good
from harness.records import originals
from harness.relay import Relay, Spoil
from harness.topics import Cluster
from rig.ports import HOST, accepts
from rig.process import wait_for


@pytest.fixture(scope="module")
def trio(tmp_path_factory):
    with closing(Cluster(tmp_path_factory.mktemp("trio"), brokers=3)) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def trio_relay(trio):
    with closing(Relay(trio)) as relay:
        yield relay


def stand_ins(gate, nodes=(1, 2, 3)):
    return {node: f"{HOST}:{gate.port + rank}" for rank, node in enumerate(nodes, start=1)}


def listed_by(gate):
    with wire.Connection(gate.bootstrap) as connection:
        return connection.brokers()


def test_every_address_in_every_version_is_headgates(trio, new_gate):
    gate = new_gate(trio, advertise="localhost")
    expected = {node: f"localhost:{gate.port + node}" for node in (1, 2, 3)}
    with wire.Connection(gate.bootstrap) as connection:
        for version in range(14):
            brokers = connection.call("metadata", version).brokers
            assert {node.node_id: wire.address_of(node) for node in brokers} == expected

        for version in range(3):
            answer = connection.call("describe_cluster", version)
            assert {node.broker_id: wire.address_of(node) for node in answer.brokers} == expected

        def coordinator(version):
            if version < 4:
                found = connection.call("find_coordinator", version, key="group")
            else:
                answer = connection.call("find_coordinator", version, coordinator_keys=["group"])
                found = answer.coordinators[0]
            return found if found.error_code == ErrorCode.none else None

        for version in range(7):
            found = wait_for("a coordinator", lambda version=version: coordinator(version))
            assert wire.address_of(found) == expected[found.node_id]


def test_leader_hints_in_produce_and_fetch_point_at_headgate(trio, new_gate, name, raw):
    topic = trio.create_topic(name, replicas=[[2, 3]])
    gate = new_gate(trio)
    producer = raw(gate, topic)
    producer.produce([good(1)])
    old_leader = producer.connection
    topic_id = old_leader.metadata(topic).topics[0].topic_id
    trio.move_leader(topic, to=3)

    def hints(api, version, request):
        answer = old_leader.call(api, version, **request)
        return {node.node_id: wire.address_of(node) for node in answer.node_endpoints}

    new_leader = {3: stand_ins(gate)[3]}
    assert hints("fetch", 16, wire.fetch_request(topic_id, leader_epoch=0)) == new_leader
    for records in ([good(2)], [good(2), bad(3)], [good(2, 2 * MIB)]):
        request = wire.produce_request({(topic, 0): wire.batch(records)})
        assert hints("produce", 11, request) == new_leader

    all_bad = producer.attempt(producer.batch([bad(4)]))
    assert all_bad.error_code.retriable
    assert trio.dead_letters(gate, topic) == []


@pytest.mark.parametrize("mode", ["idempotent", "transactional"])
def test_clients_follow_leaders_without_leaving_headgate(trio, new_gate, name, client, mode):
    topic = trio.create_topic(name, replicas=[[1, 2, 3], [2, 3, 1], [3, 1, 2]])
    gate = new_gate(trio)
    assert sorted(client.admin("brokers", gate.bootstrap)) == list(stand_ins(gate).values())
    client.open(gate.bootstrap, mode)
    client.join(gate.bootstrap, topic, group=topic)
    for leader in (1, 2, 3):
        trio.move_leader(topic, to=leader)
        kept = [good(leader * 10 + index, partition=index) for index in range(3)]
        # A client that had found a way round headgate would get this one into the topic.
        client.produce(topic, [bad(leader), *kept])
        assert sorted(client.poll(3), key=lambda record: record.partition) == kept
    assert len(trio.stored(topic)) == 9
    assert originals(trio.dead_letters(gate, topic)) == [bad(1), bad(2), bad(3)]


@pytest.mark.parametrize("spoil", [Spoil.HOLD, Spoil.HOLD_ACK])
def test_a_leader_change_in_the_middle_of_a_split(
    trio, trio_relay, new_gate, name, client, background, spoil
):
    topic = trio.create_topic(name, replicas=[[2, 3]])
    gate = new_gate(trio_relay)
    sent = [good(1, 4 * MIB), good(2)]
    client.open(gate.bootstrap, "idempotent")
    with trio_relay.fault(topic, spoil, skip=2, times=1) as fault:
        delivery = background.submit(client.produce, topic, sent)
        fault.wait_until_hit()
        trio.move_leader(topic, to=3)
    delivery.result()
    assert trio.records(topic) == sent


@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_a_killed_leader_costs_no_record(trio, trio_relay, new_gate, name, client, background):
    topic = trio.create_topic(name, replicas=[[3, 2]])
    gate = new_gate(trio_relay)
    client.open(gate.bootstrap, "idempotent")
    try:
        with trio_relay.fault(topic, Spoil.HOLD, skip=2, times=1) as fault:
            delivery = background.submit(client.produce, topic, [good(1, 4 * MIB), bad(2), good(3)])
            fault.wait_until_hit()
            trio.brokers[3].process.kill()
        delivery.result()
        assert trio.records(topic) == [good(1, 4 * MIB), good(3)]
        assert set(originals(trio.dead_letters(gate, topic))) == {bad(2)}
    finally:
        trio.brokers[3].process.kill()
        trio.brokers[3].start()
        trio.wait_for_brokers()


def test_a_frozen_broker_gets_its_client_a_retriable_answer(trio, new_gate, name, raw):
    topic = trio.create_topic(name, replicas=[[2]])
    producer = raw(new_gate(trio), topic, "idempotent")
    producer.produce([good(1)])
    batch = producer.batch([good(2), bad(3)])
    with trio.brokers[2].process.paused():
        assert producer.attempt(batch, timeout_s=2).error_code == ErrorCode.request_timed_out
    producer.retry(batch)
    assert trio.stored(topic) == [good(1), good(2)]


def test_every_sidecar_follows_a_port_that_changes_hands(trio, new_gate, name, raw):
    first = new_gate(trio)
    second = new_gate(
        trio, state_topic=first.state_topic, dead_letter_topic=first.dead_letter_topic
    )
    # Brokers 1 and 2 lose their ports to two others, and each comes back to the other's port.
    changes = [
        {"nodes": [7, 8], "gone": [1, 2]},
        {"nodes": [2], "gone": [7]},
        {"nodes": [1], "gone": [8]},
    ]
    records = [
        replace(good(0), key=b"broker/%d" % index, value=json.dumps({"version": 1} | it).encode())
        for index, it in enumerate(changes)
    ]
    raw(trio, first.state_topic).produce(records)
    topic = trio.create_topic(name, replicas=[[2]])

    def check(gate, number):
        wait_for("the new order", lambda: listed_by(gate) == stand_ins(gate, [2, 1, 3]))
        assert not accepts(gate.port + 4)
        raw(gate, topic).produce([good(number)])

    check(first, 1)
    check(second, 2)
    second.crash_and_restart()
    check(second, 3)
    assert trio.stored(topic) == [good(1), good(2), good(3)]


def test_a_broker_that_joins_gets_a_port_that_outlasts_restarts(tmp_path, new_gate, name, raw):
    with closing(Cluster(tmp_path / "kafka")) as cluster:
        gate = new_gate(cluster)
        assert listed_by(gate) == stand_ins(gate, [1])
        second = cluster.add_broker()
        assert listed_by(gate) == stand_ins(gate, [1, 2])
        second.process.stop()
        cluster.add_broker()
        topic = cluster.create_topic(name, replicas=[[3]])
        raw(gate, topic).produce([good(1), bad(2)])

        gate.crash_and_restart()
        assert accepts(gate.port + 1)
        assert accepts(gate.port + 3)
        assert listed_by(gate) == {node: stand_ins(gate)[node] for node in (1, 3)}
        raw(gate, topic).produce([good(3)])
        assert cluster.stored(topic) == [good(1), good(3)]
