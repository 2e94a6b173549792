"""Holds a campaign's evidence against docs/reference/guarantees.md, never asking headgate."""

import enum
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from harness.campaign.evidence import SERIAL, Burst, Evidence, Outcome, Quality, Restart, Sent, Span
from harness.operator import unranked
from harness.records import DeadLetter, Record

# How the clients name the errors that a record's content can earn from a broker.
_CONTENT_ERROR = re.compile(
    "too.?large|invalid.?(record|msg|timestamp)|corrupt|out.?of.?order", re.IGNORECASE
)

_ADAPTED = "headgate.adapted"
_PASSING = (Quality.GOOD, Quality.ADAPTED)


class Broken(enum.Enum):
    LOST = "an acknowledged record is neither in its topic nor a dead letter"
    CHANGED = "a stored record is not one that was sent to that topic"
    REORDERED = "a good record came before one that was sent earlier"
    REFUSED = "a good record is a dead letter"
    LET_THROUGH = "a violation is in its topic, though the policy was enforcing"
    PRODUCER_FAILED = "a producer got an error that it should have been spared"
    REPEATED = "a record is stored more often than its producer's guarantee allows"
    SHARED_ID = "two records' dead letters have one id"
    ABORTED_VISIBLE = "a record of an aborted transaction can be read"
    NOT_REPLAYED = "an approved record is not in its topic after replay"
    WRONG_FOLD = "after replay, a key's last record is not the last that was sent"


@dataclass(frozen=True)
class Breach:
    broken: Broken
    detail: str

    def __str__(self) -> str:
        return f"{self.broken.value}: {self.detail}"


@dataclass
class _Trace:
    """One sent record, and everywhere that it was found."""

    sent: Sent
    burst: Burst
    offsets: list[int] = field(default_factory=list)
    letters: list[DeadLetter] = field(default_factory=list)
    copies_after_replay: int = 0

    def breach(self, broken: Broken, remark: str = "") -> Breach:
        record, span = self.sent.record, self.burst.span
        positions = [letter["position"] for letter in self.letters]
        return Breach(
            broken,
            f"{record.header(SERIAL)} ({self.sent.quality.name}, {self.burst.outcome.name}, "
            f"{span.start:.2f} to {span.end:.2f}) for {self.sent.topic}/{record.partition} is at "
            f"{self.offsets}, with dead letters for {positions} {remark}".rstrip(),
        )

    @property
    def key(self) -> tuple[str, int, bytes | None]:
        return self.sent.topic, self.sent.record.partition, self.sent.record.key


class Check:
    """`breaches` is empty if every promise held. `figures` counts what was seen on the way."""

    def __init__(self, evidence: Evidence) -> None:
        self.breaches: list[Breach] = []
        self.figures: Counter[str] = Counter()
        self._evidence = evidence
        self._previous: dict[str, Burst] = {}
        everything = ((sent, burst) for burst in evidence.bursts for sent in burst.sent)
        self._traces = {
            sent.record.header(SERIAL): _Trace(sent, burst) for sent, burst in everything
        }
        for topic, records in evidence.topics.items():
            for record, trace in self._identify(topic, records):
                trace.offsets.append(record.offset)
        for letter in evidence.letters:
            for _, trace in self._identify(letter["topic"], [letter.original]):
                trace.letters.append(letter)
        tops = {}
        for topic, records in evidence.replayed.items():
            for _, trace in self._identify(topic, unranked(records)):
                trace.copies_after_replay += 1
                tops[trace.key] = trace

        owed: list[_Trace] = []
        for burst in evidence.bursts:
            traces = [self._traces[sent.record.header(SERIAL)] for sent in burst.sent]
            self.breaches += self._check_error(burst)
            # A commit in doubt must be all or nothing, so any of its records shows which it was.
            is_owed = burst.outcome is Outcome.ACKNOWLEDGED or (
                burst.outcome is Outcome.IN_DOUBT and any(trace.offsets for trace in traces)
            )
            owed += traces if is_owed else []
            for trace in traces:
                self.breaches += self._check_record(trace, is_owed)
        self.breaches += self._check_order()
        self.breaches += self._check_ids()
        self.breaches += self._check_fold(owed, tops)

    def _identify(self, topic: str, records: Iterable[Record]) -> Iterator[tuple[Record, _Trace]]:
        for record in records:
            trace = self._traces.get((dict(record.headers).get(SERIAL) or b"").decode())
            if trace and trace.sent.topic == topic and _is_delivery_of(trace.sent, record):
                yield record, trace
            else:
                self.breaches.append(Breach(Broken.CHANGED, f"{record} of {topic}"))

    def _check_error(self, burst: Burst) -> Iterator[Breach]:
        if burst.mode == "transactional":
            self.figures[f"transactions {burst.outcome.name.lower().replace('_', ' ')}"] += 1
            since = Span(self._previous.get(burst.producer, burst).span.start, burst.span.end)
            is_killed = [it.is_kill for it in self._restarts(burst, since)]
            cause = "a kill" if any(is_killed) else "a stop" if is_killed else "another fault"
            self.figures[f"transactions failed by {cause}"] += bool(burst.error)
            self._previous[burst.producer] = burst
        if burst.outcome is Outcome.FAILED or _CONTENT_ERROR.search(burst.error):
            detail = f"{burst.producer} at {burst.span.end:.2f}: {burst.error}"
            yield Breach(Broken.PRODUCER_FAILED, detail)

    def _check_record(self, trace: _Trace, is_owed: bool) -> Iterator[Breach]:
        quality, copies = trace.sent.quality, len(trace.offsets)
        ids = {letter["id"] for letter in trace.letters}
        if is_owed:
            self.figures[f"acknowledged records, {quality.name.lower()}"] += 1
            if not copies and not ids:
                yield trace.breach(Broken.LOST)
            elif quality is Quality.HELD and not trace.copies_after_replay:
                yield trace.breach(Broken.NOT_REPLAYED)
        elif trace.burst.mode == "transactional" and (copies or trace.copies_after_replay):
            yield trace.breach(Broken.ABORTED_VISIBLE)

        if quality in _PASSING and ids:
            yield trace.breach(Broken.REFUSED)
        released = self._evidence.releases.get((trace.sent.topic, trace.sent.change), math.inf)
        if quality is Quality.HELD and copies and released <= trace.burst.span.end:
            self.figures["records delivered after their change's release"] += 1
        elif quality not in _PASSING and copies:
            self.figures["violations delivered under `observe`"] += 1
            if not self._was_lenient(trace):
                yield trace.breach(Broken.LET_THROUGH)
        if quality is Quality.BAD and trace.copies_after_replay and not copies:
            yield trace.breach(Broken.LET_THROUGH, "and was replayed")

        # Dead letters are written at least once, and those with one id count as one.
        self.figures["repeated dead letters"] += len(trace.letters) - len(ids)
        if (repeats := copies + len(ids) - 1) > 0:
            self.figures[f"repeated records, {trace.burst.mode}"] += repeats
            if repeats > self._repeats_allowed(trace.burst):
                yield trace.breach(Broken.REPEATED)

    def _was_lenient(self, trace: _Trace) -> bool:
        return any(
            topic == trace.sent.topic and span.overlaps(trace.burst.span)
            for topic, span in self._evidence.lenient
        )

    def _restarts(self, burst: Burst, during: Span) -> list[Restart]:
        restarts = self._evidence.restarts
        return [it for it in restarts if it.sidecar == burst.sidecar and it.span.overlaps(during)]

    def _repeats_allowed(self, burst: Burst) -> float:
        if burst.mode == "idempotent":
            return len(self._restarts(burst, burst.span))
        return math.inf if burst.mode == "plain" else 0

    def _check_order(self) -> Iterator[Breach]:
        """Among one producer's good records on one partition, by their first copies."""
        previous: dict[tuple[str, str, int], _Trace] = {}
        for trace in self._traces.values():
            if trace.sent.quality in _PASSING and trace.offsets:
                lane = trace.burst.producer, trace.sent.topic, trace.sent.record.partition
                if (earlier := previous.get(lane)) and trace.offsets[0] < earlier.offsets[0]:
                    yield trace.breach(Broken.REORDERED, f"but follows one at {earlier.offsets}")
                previous[lane] = trace

    def _check_ids(self) -> Iterator[Breach]:
        owners: dict[str, list[_Trace]] = defaultdict(list)
        for trace in self._traces.values():
            for id_ in {letter["id"] for letter in trace.letters}:
                owners[id_].append(trace)
        return (traces[1].breach(Broken.SHARED_ID) for traces in owners.values() if traces[1:])

    def _check_fold(
        self, owed: list[_Trace], tops: dict[tuple[str, int, bytes | None], _Trace]
    ) -> Iterator[Breach]:
        lasts = {trace.key: trace for trace in owed if trace.sent.quality is not Quality.BAD}
        for key, last in lasts.items():
            self.figures["keys folded"] += 1
            top = tops.get(key)
            if top is last or (top and top.burst.outcome is Outcome.FAILED):
                continue
            if top and _is_late_repeat(top, last):
                self.figures["keys under a late repeat"] += 1
            else:
                found = top.sent.record.header(SERIAL) if top else "nothing"
                yield last.breach(Broken.WRONG_FOLD, f"but {found} is on top")


def _is_delivery_of(sent: Sent, record: Record) -> bool:
    if sent.quality is not Quality.ADAPTED:
        return record == sent.record
    own_headers = tuple(it for it in record.headers if it[0] != _ADAPTED)
    return (
        len(own_headers) == len(record.headers) - 1
        and replace(record, value=sent.record.value, headers=own_headers) == sent.record
        and json.loads(record.value or b"{}").get("payload") == json.loads(sent.adapted_row)
    )


def _is_late_repeat(top: _Trace, last: _Trace) -> bool:
    """Whether a first attempt, already on its way to the broker, landed after its own retry.

    Only sequence numbers can stop that, so it comes with the repeats that are allowed.
    """

    def ranks(trace: _Trace) -> list[float]:
        return [*trace.offsets, *(int(letter["position"]) - 0.5 for letter in trace.letters)]

    mine, theirs = ranks(top), ranks(last)
    is_repeated = len(top.offsets) > 1 or (bool(top.offsets) and bool(top.letters))
    return is_repeated and bool(theirs) and min(mine) <= max(theirs) < max(mine)
