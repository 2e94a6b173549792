"""One round of the fault campaign, and its checker shown to catch what is planted in the result."""

import os
import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from harness.campaign.checker import Broken, Check
from harness.campaign.evidence import SERIAL, Burst, Evidence, Outcome, Quality, Restart, Sent, Span
from harness.campaign.run import run
from harness.campaign.stage import ADAPTING_TOPIC, JSON_TOPIC
from harness.driver import CLIENTS, MODES
from harness.records import DeadLetter, Record

KINDS = 17


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    seed = int(os.environ.get("CAMPAIGN_SEED") or random.randrange(1 << 32))
    print(f"CAMPAIGN_SEED={seed} repeats this campaign's faults and records")
    return run(tmp_path_factory.mktemp("campaign"), seed, KINDS, CLIENTS)


def made_up():
    """A flawless run with no clock in it: a burst in each mode, while headgate is killed once."""
    span, qualities = Span(0, 1), [Quality.GOOD, Quality.BAD, Quality.GOOD, Quality.HELD]
    evidence, topic, copies = Evidence(restarts=[Restart(0, span, is_kill=True)]), [], []
    for mode in MODES:
        burst = []
        for number, quality in enumerate(qualities):
            serial = f"{mode}/{number}".encode()
            record = Record(serial, b"a value", ((SERIAL, serial),))
            burst.append(Sent(JSON_TOPIC, record, quality))
            if quality is Quality.GOOD:
                topic.append(replace(record, offset=len(topic)))
            else:
                evidence.letters.append(letter_of(record, position=len(topic)))
            if quality is Quality.HELD:
                copies.append(record)
        evidence.bursts.append(Burst(mode, mode, tuple(burst), span, Outcome.ACKNOWLEDGED))
    evidence.topics, evidence.replayed = {JSON_TOPIC: topic}, {JSON_TOPIC: topic + copies}
    return evidence


def letter_of(record, position):
    labels = {
        "id": record.header(SERIAL),
        "topic": JSON_TOPIC,
        "partition": record.partition,
        "timestamp": record.timestamp,
        "position": position,
    }
    headers = tuple((f"headgate.{name}", str(value).encode()) for name, value in labels.items())
    return DeadLetter(replace(record, headers=record.headers + headers))


@pytest.fixture(params=[pytest.param("made-up", marks=pytest.mark.quick), "real"])
def evidence(request):
    if request.param == "real":
        return request.getfixturevalue("report").evidence
    assert Check(made_up()).breaches == []
    return made_up()


def verdicts(evidence, **changes):
    """What the changes alone break, whatever became of the run itself."""
    planted = set(Check(replace(evidence, **changes)).breaches) - set(Check(evidence).breaches)
    return {breach.broken for breach in planted}


def with_topic(evidence, records):
    return verdicts(evidence, topics=evidence.topics | {JSON_TOPIC: records})


def stored(evidence, mode):
    """The longest run of good, acknowledged records of one producer on one partition.

    It leaves out those that a fault repeated, since how many there are depends on timing.
    """
    producers = {
        sent.record.header(SERIAL): burst.producer
        for burst in evidence.bursts
        if (burst.mode, burst.outcome) == (mode, Outcome.ACKNOWLEDGED)
        for sent in burst.sent
        if sent.quality is Quality.GOOD
    }
    runs = defaultdict(list)
    for record, copies in Counter(evidence.topics[JSON_TOPIC]).items():
        if copies == 1 and (producer := producers.get(record.header(SERIAL))):
            runs[producer, record.partition].append(record)
    return max(runs.values(), key=len)


def test_every_promise_holds_under_each_kind_of_fault(report):
    assert [str(breach) for breach in report.check.breaches] == []
    assert list(report.hits.values()) == [1] * KINDS
    for quality in Quality:
        assert report.check.figures[f"acknowledged records, {quality.name.lower()}"] > 0


@pytest.mark.parametrize("mode", MODES)
def test_the_checker_catches_a_loss(evidence, mode):
    lost = stored(evidence, mode)[0]
    rest = [record for record in evidence.topics[JSON_TOPIC] if record != lost]
    assert with_topic(evidence, rest) == {Broken.LOST}


def test_the_checker_catches_lost_dead_letters(evidence):
    assert verdicts(evidence, letters=[]) >= {Broken.LOST}


@pytest.mark.parametrize("mode", MODES)
def test_the_checker_catches_a_reorder(evidence, mode):
    first, records = stored(evidence, mode)[0], evidence.topics[JSON_TOPIC]
    late = replace(first, offset=max(record.offset for record in records) + 1)
    rest = [record for record in records if record != first]
    assert with_topic(evidence, [*rest, late]) == {Broken.REORDERED}


@pytest.mark.parametrize(("mode", "copies"), [("transactional", 1), ("idempotent", 3)])
def test_the_checker_catches_a_duplicate(evidence, mode, copies):
    # The kill and the stop of a sidecar may each excuse one copy from an idempotent producer.
    records = evidence.topics[JSON_TOPIC] + stored(evidence, mode)[:1] * copies
    assert with_topic(evidence, records) == {Broken.REPEATED}


def test_the_checker_catches_a_changed_value(evidence):
    changed = replace(stored(evidence, "idempotent")[0], value=b"{}")
    records = [*evidence.topics[JSON_TOPIC], changed]
    assert with_topic(evidence, records) == {Broken.CHANGED}


def test_the_checker_catches_a_replay_that_did_nothing(evidence):
    assert verdicts(evidence, replayed=evidence.topics) >= {Broken.NOT_REPLAYED}


def test_the_checker_catches_an_adapted_value_that_is_wrong(report):
    evidence = report.evidence
    records = evidence.topics[ADAPTING_TOPIC]
    adapted = next(it for it in records if "headgate.adapted" in dict(it.headers))
    filled = replace(
        adapted, value=adapted.value.replace(b"null,", b'"",').replace(b"null}", b'""}')
    )
    topics = evidence.topics | {ADAPTING_TOPIC: [*records, filled]}
    assert verdicts(evidence, topics=topics) == {Broken.CHANGED}
