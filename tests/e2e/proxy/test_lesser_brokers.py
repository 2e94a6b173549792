"""Brokers that lack an API or a version. The relay hides it, in front of a real broker."""

import pytest
from kio.schema.errors import ErrorCode

from harness import wire
from harness.doctor import Report
from harness.events import bad, good, with_dropped_column
from harness.records import originals

FETCH, METADATA, CREATE_TOPICS, END_TXN, DESCRIBE_CONFIGS = 1, 3, 19, 26, 32
DESCRIBE_PRODUCERS = 61
# What Kafka 2.2 speaks of these two.
NO_RIGHTS = {METADATA: 7, FETCH: 10}


@pytest.fixture
def lesser(relay):
    yield relay
    relay.max_versions = {}


@pytest.fixture
def connect_to(raw):
    """A raw producer that asks for versions first, as stock clients do."""

    def connect(gate, topic, mode="plain"):
        producer = raw(gate, topic, mode)
        producer.connection.call("api_versions", 0)
        return producer

    return connect


@pytest.mark.parametrize("mode", ["plain", "idempotent"])
def test_where_no_rights_are_reported_only_a_writer_leaves_a_trace(
    kafka, lesser, new_gate, topic, connect_to, mode
):
    lesser.max_versions = NO_RIGHTS
    gate = new_gate(lesser)
    kafka.make_read_only(topic, user="ANONYMOUS")
    for records in ([bad(1)], [good(2)], [good(3), bad(4)]):
        producer = connect_to(gate, topic, mode)
        answer = producer.attempt(producer.batch(records))
        assert answer.error_code == ErrorCode.topic_authorization_failed
    assert kafka.dead_letters(gate, topic) == []

    kafka.lift_restrictions(topic)
    producer = connect_to(gate, topic, mode)
    producer.produce([bad(5)])
    producer.produce([with_dropped_column(6)])
    assert kafka.stored(topic) == [with_dropped_column(6)]
    assert originals(kafka.dead_letters(gate, topic)) == [bad(5)]


def test_an_answer_that_proves_no_right_holds_back_bad_records_only(
    kafka, lesser, new_gate, topic, connect_to
):
    lesser.max_versions = NO_RIGHTS
    gate = new_gate(lesser)
    connect_to(gate, topic).produce([good(1)])
    with lesser.fault(topic, ErrorCode.broker_not_available):
        producer = connect_to(gate, topic)
        answer = producer.attempt(producer.batch([bad(2)]))
    assert answer.error_code.retriable
    assert "whether this client may write" in answer.error_message
    with lesser.fault(topic, ErrorCode.broker_not_available, times=1) as fault:
        connect_to(gate, topic).produce([good(3)])
    assert fault.hits == 1
    assert kafka.stored(topic) == [good(1), good(3)]
    assert kafka.dead_letters(gate, topic) == []


def wait_for_refusal(gate, cause):
    gate.launch()
    gate.process.wait_for("the refusal", lambda: cause in gate.probe("/readyz")[1])
    assert gate.probe("/readyz")[0] == 503


def test_with_no_describe_configs_no_topic_is_trusted_to_keep_its_records(kafka, lesser, new_gate):
    lesser.max_versions = {DESCRIBE_CONFIGS: -1}
    gate = new_gate(lesser, start=False)
    kafka.create_topic(gate.state_topic, retention_ms=3_600_000)
    wait_for_refusal(gate, "no DescribeConfigs")
    assert kafka.stored(gate.state_topic) == []
    assert not kafka.config(gate.dead_letter_topic)
    report = Report(gate)
    assert report.serious == {"missing-api"}
    assert "no DescribeConfigs" in report.problem("missing-api")


def test_with_no_create_topics_the_settings_of_topics_still_count(kafka, lesser, new_gate):
    lesser.max_versions = {CREATE_TOPICS: -1}
    gate = new_gate(lesser, start=False)
    wait_for_refusal(gate, "no CreateTopics; create it with cleanup.policy=compact")
    kafka.create_topic(gate.dead_letter_topic, retention_ms=3_600_000)
    kafka.create_topic(gate.state_topic, cleanup_policy="compact")
    gate.process.wait_for("the next refusal", lambda: "expire" in gate.probe("/readyz")[1])
    kafka.configure(gate.dead_letter_topic, "retention.ms", -1)
    gate.wait_until_ready()


def test_the_doctor_says_what_headgate_cannot_do_on_a_cluster(lesser, new_gate):
    gate = new_gate(lesser, start=False)
    checks = {"missing-api", "unreported-rights", "hidden-api"}
    report = Report(gate)
    assert report.of("kafka").keys() & checks == {"hidden-api"}
    assert "share groups" in report.problem("hidden-api")

    share_fetch = 78
    lesser.max_versions = NO_RIGHTS | {END_TXN: -1, DESCRIBE_PRODUCERS: -1, share_fetch: -1}
    report = Report(gate)
    found = {check: it for check, it in report.of("kafka").items() if check in checks}
    assert found == {"missing-api": "warning", "unreported-rights": "advice"}
    transactions, producers = report.problem("missing-api").splitlines()
    assert "no transactions" in transactions
    assert "no DescribeProducers" in producers


def test_a_client_that_asks_for_no_versions_is_served_in_those_of_the_broker(
    kafka, lesser, new_gate, topic
):
    lesser.max_versions = NO_RIGHTS
    with wire.Connection(new_gate(lesser).bootstrap) as connection:
        request = wire.produce_request({(topic, 0): wire.batch([good(1)])})
        connection.call("produce", 3, **request)
    # Only an answer with no rights in it, so one below version 8, leads to the empty write.
    assert lesser.answers[topic, ErrorCode.unknown_topic_or_partition] == 1
    assert kafka.stored(topic) == [good(1)]
