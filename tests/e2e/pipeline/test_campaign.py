"""One round of the fault campaign, and its checker shown to catch what is planted in the result."""

from collections import defaultdict
from dataclasses import replace

import pytest

from harness.campaign.checker import Broken, Check
from harness.campaign.evidence import SERIAL, Outcome, Quality
from harness.campaign.run import run
from harness.campaign.stage import JSON_TOPIC
from harness.driver import MODES

KINDS = 12


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    return run(tmp_path_factory.mktemp("campaign"), seed=1, faults=KINDS)


def verdicts(evidence, **changes):
    return {breach.broken for breach in Check(replace(evidence, **changes)).breaches}


def with_topic(evidence, records):
    return verdicts(evidence, topics=evidence.topics | {JSON_TOPIC: records})


def stored(evidence, mode):
    """The longest run of good, acknowledged records of one producer on one partition."""
    producers = {
        sent.record.header(SERIAL): burst.producer
        for burst in evidence.bursts
        if (burst.mode, burst.outcome) == (mode, Outcome.ACKNOWLEDGED)
        for sent in burst.sent
        if sent.quality is Quality.GOOD
    }
    runs = defaultdict(list)
    for record in evidence.topics[JSON_TOPIC]:
        if producer := producers.get(record.header(SERIAL)):
            runs[producer, record.partition].append(record)
    return max(runs.values(), key=len)


def test_every_promise_holds_under_each_kind_of_fault(report):
    assert [str(breach) for breach in report.check.breaches] == []
    assert list(report.hits.values()) == [1] * KINDS
    for quality in Quality:
        assert report.check.figures[f"acknowledged records, {quality.name.lower()}"] > 0


@pytest.mark.parametrize("mode", MODES)
def test_the_checker_catches_a_loss(report, mode):
    lost = stored(report.evidence, mode)[0]
    rest = [record for record in report.evidence.topics[JSON_TOPIC] if record != lost]
    assert with_topic(report.evidence, rest) == {Broken.LOST}


def test_the_checker_catches_lost_dead_letters(report):
    assert verdicts(report.evidence, letters=[]) >= {Broken.LOST}


@pytest.mark.parametrize("mode", MODES)
def test_the_checker_catches_a_reorder(report, mode):
    first, records = stored(report.evidence, mode)[0], report.evidence.topics[JSON_TOPIC]
    late = replace(first, offset=max(record.offset for record in records) + 1)
    rest = [record for record in records if record != first]
    assert with_topic(report.evidence, [*rest, late]) == {Broken.REORDERED}


@pytest.mark.parametrize(("mode", "copies"), [("transactional", 1), ("idempotent", 2)])
def test_the_checker_catches_a_duplicate(report, mode, copies):
    # The one kill of headgate may excuse one copy from an idempotent producer.
    records = report.evidence.topics[JSON_TOPIC] + stored(report.evidence, mode)[:1] * copies
    assert with_topic(report.evidence, records) == {Broken.REPEATED}


def test_the_checker_catches_a_changed_value(report):
    changed = replace(stored(report.evidence, "idempotent")[0], value=b"{}")
    records = [*report.evidence.topics[JSON_TOPIC], changed]
    assert with_topic(report.evidence, records) == {Broken.CHANGED}


def test_the_checker_catches_a_replay_that_did_nothing(report):
    assert verdicts(report.evidence, replayed=report.evidence.topics) >= {Broken.NOT_REPLAYED}
