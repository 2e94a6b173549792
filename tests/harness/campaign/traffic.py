"""Nine producers, each stock client in each mode, sending good, bad and oversized records."""

import itertools
import logging
import random
import threading
import time
from contextlib import closing

from harness.campaign.evidence import SERIAL, Burst, Outcome, Quality, Sent, Span
from harness.campaign.stage import AVRO_TOPIC, PARTITIONS, TOPIC_LIMIT_BYTES, TOPICS, Stage
from harness.driver import CODECS, ClientError, Driver
from harness.events import KIB, avro, avro_schema, connect_json, noise
from harness.records import RECENTLY_MS, Record
from rig.process import wait_for

_log = logging.getLogger(__name__)

_QUALITIES = {Quality.GOOD: 76, Quality.HELD: 12, Quality.BAD: 12}
_OVERSIZED_SHARE = 0.05
_ABORTED_SHARE = 0.15
# A key is used for a while and never again, so the fold shows the state all along the run.
_RECORDS_FOR_A_KEY_SET = 40
_ROW, _ROW_WITHOUT_NOTE = (
    avro_schema(id="int", note="string", extra="string"),
    avro_schema(id="int", extra="string"),
)


def _settings(client: str, mode: str) -> dict[str, object]:
    """Quick retries, and batches small enough that several are in flight."""
    if client == "franz-go":
        # Otherwise it takes a cut in a connection's first request for missing TLS or SASL.
        return {"AlwaysRetryEOF": True}
    quick: dict[str, object] = {"reconnect.backoff.max.ms": 500, "retry.backoff.max.ms": 500}
    if client == "java":
        return quick | {"batch.size": KIB}
    # Without idempotence librdkafka itself reorders batches on a retry, so each burst is one batch.
    return quick | ({"linger.ms": 10_000} if mode == "plain" else {"batch.num.messages": 2})


class Events:
    """Makes the values of both topics."""

    def __init__(self, stage: Stage) -> None:
        self._registry = stage.registry
        self._held_id = self._registry.register(f"{AVRO_TOPIC}-value", _ROW_WITHOUT_NOTE)
        self.renew_id()

    def renew_id(self) -> int:
        """Moves good Avro records to an id that headgate has to ask the registry for."""
        self._id = self._registry.register(f"{AVRO_TOPIC}-value", _ROW)
        return self._id

    def value(self, topic: str, quality: Quality, number: int, text: str) -> bytes:
        row: dict[str, object] = {"id": number, "note": "n", "extra": text}
        if quality is Quality.HELD:
            del row["note"]
        if topic != AVRO_TOPIC:
            return connect_json(row | {"id": "text"} if quality is Quality.BAD else row)
        if quality is Quality.HELD:
            return avro(self._held_id, _ROW_WITHOUT_NOTE, row)
        whole = avro(self._id, _ROW, row)
        return whole[:-1] if quality is Quality.BAD else whole


class Producer:
    def __init__(self, stage: Stage, events: Events, client: str, mode: str, seed: int) -> None:
        self.name = f"{client}-{mode}"
        # When its last burst with no error ended.
        self.last_heard: float | None = None
        self._stage = stage
        self._events = events
        self._client = client
        self._mode = mode
        self._dice = random.Random(f"{seed} {self.name}")
        self._codec = self._dice.choice(["none", *CODECS])
        self._numbers = itertools.count()

    def run(self, enough: threading.Event) -> None:
        with closing(Driver(self._client, self._stage.home / f"{self.name}.log")) as driver:
            wait_for(f"{self.name} to open", lambda: self._open(driver))
            # These set the baselines, before any record can differ from them.
            self._send(driver, [self._draw(topic, Quality.GOOD) for topic in TOPICS], commit=True)
            while not enough.wait(self._dice.uniform(0.2, 1.2)):
                qualities = self._dice.choices(
                    list(_QUALITIES), list(_QUALITIES.values()), k=self._dice.randrange(4, 20)
                )
                # A good record shows what became of a commit in doubt.
                qualities.insert(self._dice.randrange(len(qualities)), Quality.GOOD)
                burst = [self._draw(self._dice.choice(TOPICS), quality) for quality in qualities]
                self._send(driver, burst, commit=self._dice.random() > _ABORTED_SHARE)

    def _open(self, driver: Driver) -> bool:
        settings = _settings(self._client, self._mode)
        try:
            driver.reset()
            driver.open(self._stage.bootstrap, self._mode, self._codec, "all", settings, self.name)
        except ClientError as error:
            _log.info("%s cannot open: %s", self.name, error)
            return False
        return True

    def _draw(self, topic: str, quality: Quality) -> Sent:
        dice, number = self._dice, next(self._numbers)
        # The least of these fit once compressed, and the rest take up to four chunks.
        oversized = dice.randrange(TOPIC_LIMIT_BYTES, 3 * TOPIC_LIMIT_BYTES)
        size = oversized if dice.random() < _OVERSIZED_SHARE else 24
        # A bad record is never replayed, so it has no place in any key's history.
        slot = "bad" if quality is Quality.BAD else dice.randrange(3)
        record = Record(
            f"{self.name}/{number // _RECORDS_FOR_A_KEY_SET}/{slot}".encode(),
            self._events.value(topic, quality, number, noise(number, size)),
            ((SERIAL, f"{self.name}/{number}".encode()), ("empty", None)),
            RECENTLY_MS + number,
            dice.randrange(PARTITIONS),
        )
        return Sent(topic, record, quality)

    def _send(self, driver: Driver, burst: list[Sent], commit: bool) -> None:
        transactional = self._mode == "transactional"
        start, error = time.monotonic(), ""
        outcome = Outcome.ABORTED if transactional else Outcome.FAILED
        try:
            if transactional:
                driver.begin()
            for topic in TOPICS:
                driver.send(topic, [sent.record for sent in burst if sent.topic == topic])
            driver.flush()
            if transactional and commit:
                outcome = Outcome.IN_DOUBT
                driver.commit()
            if commit or not transactional:
                outcome = Outcome.ACKNOWLEDGED
        except ClientError as reported:
            error = str(reported)
            _log.info("%s: %s, after %s", self.name, outcome.name, error)
        if transactional and outcome is not Outcome.ACKNOWLEDGED:
            self._abort(driver, is_fenced="PRODUCER_FENCED" in error)
        span = Span(start, time.monotonic())
        self.last_heard = self.last_heard if error else span.end
        self._stage.evidence.bursts.append(
            Burst(self.name, self._mode, tuple(burst), span, outcome, error)
        )

    def _abort(self, driver: Driver, is_fenced: bool) -> None:
        """A coordinator that moves during an abort can fence. franz-go's abort then succeeds."""
        try:
            driver.abort()
            if not is_fenced:
                return
        except ClientError as error:
            _log.info("%s cannot abort: %s", self.name, error)
        # A successor with the same transactional id ends whatever is open.
        _log.info("%s opens again", self.name)
        wait_for(f"{self.name} to open", lambda: self._open(driver))
