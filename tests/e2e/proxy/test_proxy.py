"""Clients work through headgate unchanged, and good records arrive as they were sent."""

from dataclasses import replace
from datetime import timedelta

import pytest
from kio.schema.errors import ErrorCode
from kio.schema.streams_group_heartbeat.v0.request import Topology

from harness import wire
from harness.driver import CODECS, MODES, ClientError
from harness.events import bad, compressible, good
from harness.records import originals
from harness.relay import SASL_CLIENT_ID
from rig.kafka import SASL_PASSWORD, SASL_USER
from rig.process import wait_for

CODEC_IDS = {"none": 0, "gzip": 1, "snappy": 2, "lz4": 3, "zstd": 4}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.quick
def test_records_pass_both_ways_unchanged(kafka, gate, topic, client, mode):
    sent = [good(1), replace(good(2), key=None), replace(good(3), value=None)]
    client.open(gate.bootstrap, mode)
    client.produce(topic, sent)
    client.join(gate.bootstrap, topic, group=topic)
    assert client.poll(3) == sent
    assert kafka.stored(topic) == sent


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.quick
def test_a_compressed_batch_is_judged_record_by_record(kafka, gate, topic, client, codec):
    kept = [compressible(number, 40_000) for number in range(5)]
    client.open(gate.bootstrap, "idempotent", codec)
    client.produce(topic, [*kept[:2], bad(9), *kept[2:]])
    assert kafka.stored(topic) == kept
    assert originals(kafka.dead_letters(gate, topic)) == [bad(9)]


@pytest.mark.parametrize("acks", ["0", "1", "all"])
def test_every_acks_setting_is_served(kafka, gate, topic, client, acks):
    client.open(gate.bootstrap, acks=acks)
    client.produce(topic, [good(1)])
    client.produce(topic, [good(2), bad(3), good(4)])
    client.produce(topic, [good(5)])
    wait_for("the last record", lambda: good(5) in kafka.stored(topic))
    assert kafka.stored(topic) == [good(1), good(2), good(4), good(5)]
    assert originals(wait_for("a letter", lambda: kafka.dead_letters(gate, topic))) == [bad(3)]


def test_acks_0_gets_no_response_whatever_the_verdict(kafka, gate, topic, raw):
    producer = raw(gate, topic)
    for records in ([good(1)], [bad(2)], [good(3), bad(4)]):
        producer.send(producer.batch(records), acks=0)
    producer.produce([good(5)])
    assert kafka.stored(topic) == [good(1), good(3), good(5)]


@pytest.mark.parametrize("codec", CODEC_IDS)
@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_a_clean_batch_is_stored_byte_for_byte(kafka, gate, topic, client, raw, codec):
    direct = kafka.create_topic(f"{topic}.direct")
    client.open(kafka.bootstrap, codec=codec)
    client.produce(direct, [compressible(number, 5000) for number in range(5)])
    batch = kafka.first_batch(direct)
    assert batch[22] & 7 == CODEC_IDS[codec]

    assert raw(gate, topic).attempt(batch).error_code == ErrorCode.none
    assert kafka.first_batch(topic) == batch


@pytest.mark.quick
def test_a_clean_idempotent_batch_changes_only_in_its_header(kafka, gate, topic, raw):
    producer = raw(gate, topic, "idempotent")
    batch = producer.batch([good(1), good(2)], gzipped=True)
    producer.retry(batch)
    assert kafka.first_batch(topic)[wire.BATCH_HEADER_BYTES :] == batch[wire.BATCH_HEADER_BYTES :]


@pytest.mark.parametrize(
    ("client", "native"),
    [
        ("java", {}),
        ("java", {"group.protocol": "consumer"}),
        ("librdkafka", {}),
        ("librdkafka", {"group.protocol": "consumer"}),
        ("franz-go", {}),
    ],
    indirect=["client"],
)
def test_a_group_resumes_from_its_committed_offsets(kafka, gate, name, client, native):
    topic = kafka.create_topic(name, partitions=3)
    client.open(gate.bootstrap)
    for numbers in (range(6), range(6, 12)):
        sent = [good(number, partition=number % 3) for number in numbers]
        client.produce(topic, sent)
        client.join(gate.bootstrap, topic, group=topic, native=native)
        assert sorted(client.poll(6), key=lambda record: record.timestamp) == sent
        client.leave()


def test_an_admin_client_manages_topics(kafka, gate, name, client):
    client.admin("create_topic", gate.bootstrap, topic=name, partitions=2, retention_ms="7200000")
    wait_for("the topic", lambda: kafka.config(name))
    assert client.admin("retention_ms", gate.bootstrap, topic=name) == "7200000"
    client.admin("delete_topic", gate.bootstrap, topic=name)
    wait_for("the topic to go", lambda: not kafka.config(name))


@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_a_topic_created_by_its_first_record_is_judged(kafka, gate, name, client):
    client.open(gate.bootstrap, "idempotent")
    client.produce(name, [bad(1), good(2)])
    assert kafka.stored(name) == [good(2)]
    assert originals(kafka.dead_letters(gate, name)) == [bad(1)]


@pytest.mark.quick
def test_pipelined_requests_are_answered_in_order(gate, topic, raw):
    producer = raw(gate, topic)
    producer.send(producer.batch([good(1), bad(2)]))
    producer.connection.send("api_versions", 0)
    producer.send(producer.batch([good(3)]))
    assert producer.answer().base_offset == 0
    assert producer.connection.receive().api_keys
    assert producer.answer().base_offset == 1


@pytest.mark.parametrize("version", range(3, 12))
@pytest.mark.quick
def test_every_produce_version_is_judged(kafka, gate, topic, raw, version):
    request = wire.produce_request({(topic, 0): wire.batch([bad(1), good(2)])})
    answer = raw(gate, topic).connection.call("produce", version, **request)
    assert answer.responses[0].partition_responses[0].error_code == ErrorCode.none
    assert kafka.stored(topic) == [good(2)]


def test_a_produce_version_that_was_not_advertised_is_not_forwarded(kafka, gate, topic, raw):
    connection = raw(gate, topic).connection
    with pytest.raises(ConnectionError):
        connection.call("produce", 12, **wire.produce_request({(topic, 0): wire.batch([bad(1)])}))
    assert kafka.stored(topic) == []


def test_share_groups_are_not_offered_since_they_leak_addresses(kafka, gate):
    def offered_by(server):
        with wire.Connection(server.bootstrap) as connection:
            return {api.api_key for api in connection.call("api_versions", 0).api_keys}

    share_fetch_and_acknowledge = {78, 79}
    assert share_fetch_and_acknowledge <= offered_by(kafka)
    assert share_fetch_and_acknowledge.isdisjoint(offered_by(gate))


def test_a_member_joins_a_streams_group_and_is_described(gate, topic):
    with wire.Connection(gate.bootstrap) as connection:
        offered = {it.api_key: it.max_version for it in connection.call("api_versions", 0).api_keys}
        assert (offered[88], offered[89]) == (0, 0)
        # Kafka makes the topic of its groups when it is first asked for a coordinator.
        connection.call("find_coordinator", 3, key=topic)
        topology = {
            "epoch": 0,
            "subtopologies": [{"subtopology_id": "0", "source_topics": [topic]}],
        }
        join = {
            "group_id": topic,
            "member_id": "member",
            "member_epoch": 0,
            "endpoint_information_epoch": 0,
            "rebalance_timeout": timedelta(seconds=60),
            "topology": wire.build(Topology, topology),
            "process_id": "process",
            "task_offsets": None,
            "task_end_offsets": None,
        }

        def joined():
            answer = connection.call("streams_group_heartbeat", 0, **join)
            error = answer.error_code
            assert error == ErrorCode.none or error.retriable, answer.error_message
            return error == ErrorCode.none

        wait_for("the group", joined)
        [group] = connection.call("streams_group_describe", 0, group_ids=[topic]).groups
        assert [it.member_id for it in group.members] == ["member"]
        assert group.topology.subtopologies[0].source_topics == (topic,)


def test_a_newer_api_versions_request_is_told_to_step_down(gate):
    with wire.Connection(gate.bootstrap) as connection:
        request = bytearray(connection.frame("api_versions", 0))
        request[6:8] = (99).to_bytes(2)
        no_tagged_fields = b"\0"
        connection.socket.sendall(wire.sized(request[4:] + no_tagged_fields))
        refusal = connection.receive()
        assert refusal.error_code == ErrorCode.unsupported_version
        assert 18 in [api.api_key for api in refusal.api_keys]
        assert connection.call("api_versions", 0).error_code == ErrorCode.none


@pytest.mark.quick
def test_a_corrupt_batch_is_refused_and_not_repaired(kafka, gate, topic, raw):
    batch = wire.batch([good(1), bad(2)]).replace(b"key-1", b"key-7")
    assert raw(gate, topic).attempt(batch).error_code == ErrorCode.corrupt_message
    assert kafka.stored(topic) == []
    assert kafka.dead_letters(gate, topic) == []


@pytest.mark.parametrize(
    "junk",
    [b"\xff" * 40, wire.sized(b"\0") * 8, wire.sized(b"\0\0\0\x09" + b"\xff" * 40)],
    ids=["negative-length", "no-header", "broken-produce"],
)
@pytest.mark.quick
def test_junk_costs_only_its_own_connection(gate, topic, raw, junk):
    bystander = raw(gate, topic)
    with wire.Connection(gate.bootstrap) as connection:
        connection.socket.sendall(junk)
        with pytest.raises(ConnectionError):
            wire.read_frame(connection.socket)
    assert bystander.produce([good(1)]).base_offset == 0


def sasl(password):
    login = "org.apache.kafka.common.security.plain.PlainLoginModule"
    return {
        "client.id": SASL_CLIENT_ID,
        "security.protocol": "SASL_PLAINTEXT",
        "sasl.mechanism": "PLAIN",
        "sasl.jaas.config": f'{login} required username="{SASL_USER}" password="{password}";',
    }


@pytest.mark.parametrize("client", ["java"], indirect=True)
def test_a_client_writes_under_its_own_sasl_identity(kafka, relay, new_gate, topic, client):
    kafka.make_read_only(topic, user="ANONYMOUS")
    gate = new_gate(relay)
    client.open(gate.bootstrap, "idempotent", native=sasl(SASL_PASSWORD))
    client.produce(topic, [bad(1)])
    client.produce(topic, [good(2), bad(3)])
    assert kafka.stored(topic) == [good(2)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(1), bad(3)]

    client.reset()
    client.open(gate.bootstrap, native=sasl("mistyped"))
    with pytest.raises(ClientError, match="Authentication"):
        client.produce(topic, [good(4)])
