"""A producer for each stock client in each mode, sending good, bad and oversized records."""

import itertools
import json
import logging
import random
import threading
import time
from collections import defaultdict
from contextlib import closing
from dataclasses import replace

from harness.campaign.evidence import SERIAL, Burst, Outcome, Quality, Sent, Span
from harness.campaign.stage import (
    ADAPTING_TOPIC,
    AVRO_TOPIC,
    HOLDING_TOPICS,
    PARTITIONS,
    TOPIC_LIMIT_BYTES,
    TOPICS,
    Stage,
)
from harness.driver import ClientError, Driver
from harness.events import KIB, avro, avro_schema, connect_json, noise
from harness.records import RECENTLY_MS, Record
from rig import clients
from rig.process import wait_for

_log = logging.getLogger(__name__)

_QUALITIES = {Quality.GOOD: 76, Quality.HELD: 12, Quality.BAD: 12}
_OVERSIZED_SHARE = 0.05
_ABORTED_SHARE = 0.15
# A key is used for a while and never again, so the fold shows the state all along the run.
_RECORDS_FOR_A_KEY_SET = 40
_ROW = avro_schema(id="int", note="string", extra="string")
_NULLABLE = [f"nullable{index}" for index in range(8)]


def _settings(client: str, mode: str) -> dict[str, object]:
    """Quick retries, and batches small enough that several are in flight."""
    if client == "franz-go":
        # Otherwise it takes a cut in a connection's first request for missing TLS or SASL.
        return {"AlwaysRetryEOF": True}
    quick: dict[str, object] = {"reconnect.backoff.max.ms": 500, "retry.backoff.max.ms": 500}
    if client == "java":
        return quick | {"batch.size": KIB}
    if client != "librdkafka":
        return {}
    # Without idempotence librdkafka itself reorders batches on a retry, so each burst is one batch.
    return quick | ({"linger.ms": 10_000} if mode == "plain" else {"batch.num.messages": 2})


class Events:
    """Makes the records of every topic."""

    def __init__(self, stage: Stage) -> None:
        self._registry = stage.registry
        # The number of each topic's latest change, and the schema's id if it has one.
        self._changes: dict[str, tuple[int, int]] = dict.fromkeys(TOPICS, (0, 0))
        for topic in TOPICS:
            self.change(topic)
        self.renew_id()

    def renew_id(self) -> int:
        """Moves good Avro records to an id that headgate has to ask the registry for."""
        self._id = self._registry.register(f"{AVRO_TOPIC}-value", _ROW)
        return self._id

    def latest_change(self, topic: str) -> int:
        return self._changes[topic][0]

    def change(self, topic: str) -> None:
        """Gives the topic's held or adapted records a schema that it has not seen."""
        change, schema_id = self.latest_change(topic) + 1, 0
        if topic == AVRO_TOPIC:
            schema_id = self._registry.register(f"{topic}-value", _held_schema(change))
        self._changes[topic] = change, schema_id

    def make(self, topic: str, quality: Quality, shell: Record, number: int, text: str) -> Sent:
        """Gives `shell` its value."""
        (change, schema_id), adapted_row = self._changes[topic], ""
        row: dict[str, object] = {"id": number, "note": "n", "extra": text}
        if topic == ADAPTING_TOPIC:
            row |= dict.fromkeys(_NULLABLE, "set")
        if quality is Quality.HELD and topic not in HOLDING_TOPICS:
            dropped = [it for bit, it in enumerate(_NULLABLE) if (change % 255 + 1) >> bit & 1]
            quality, adapted_row = Quality.ADAPTED, json.dumps(row | dict.fromkeys(dropped))
            row = {name: value for name, value in row.items() if name not in dropped}
        elif quality is Quality.HELD:
            row[f"note{change}"] = row.pop("note")
        if topic != AVRO_TOPIC:
            texts = {name: "string" for name in row if name != "id"}
            value = connect_json(row | {"id": "text"} if quality is Quality.BAD else row, **texts)
        elif quality is Quality.HELD:
            value = avro(schema_id, _held_schema(change), row)
        else:
            value = avro(self._id, _ROW, row)[: -1 if quality is Quality.BAD else None]
        return Sent(topic, replace(shell, value=value), quality, change, adapted_row)


def _held_schema(change: int) -> dict[str, object]:
    """It lacks the `note` of every schema before it."""
    return avro_schema("Row", id="int", extra="string", **{f"note{change}": "string"})


class Producer:
    def __init__(
        self, stage: Stage, events: Events, kind: tuple[str, str], sidecar: int, seed: int
    ) -> None:
        """`kind` is the client and its mode."""
        self.name = "-".join(kind)
        # When its last burst with no error ended.
        self.last_heard: float | None = None
        self._stage = stage
        self._events = events
        self._client, self._mode = kind
        self._abilities = clients.ALL[self._client]
        self._sidecar = sidecar
        self._dice = random.Random(f"{seed} {self.name}")
        self._codec = self._dice.choice(["none", *self._abilities.codecs])
        self._numbers = itertools.count()

    def run(self, enough: threading.Event, pause_s: float) -> None:
        with closing(Driver(self._client, self._stage.home / f"{self.name}.log")) as driver:
            wait_for(f"{self.name} to open", lambda: self._open(driver))
            # These set the baselines, before any record can differ from them.
            self._send(driver, [self._draw(topic, Quality.GOOD) for topic in TOPICS], commit=True)
            while not enough.wait(self._dice.uniform(0.3, 1.7) * pause_s):
                qualities = self._dice.choices(
                    list(_QUALITIES), list(_QUALITIES.values()), k=self._dice.randrange(4, 20)
                )
                # A good record shows what became of a commit in doubt.
                qualities.insert(self._dice.randrange(len(qualities)), Quality.GOOD)
                burst = [self._draw(self._dice.choice(TOPICS), quality) for quality in qualities]
                self._send(driver, burst, commit=self._dice.random() > _ABORTED_SHARE)

    def _open(self, driver: Driver) -> bool:
        settings = _settings(self._client, self._mode)
        bootstrap = self._stage.sidecars[self._sidecar].bootstrap
        try:
            driver.reset()
            driver.open(bootstrap, self._mode, self._codec, "all", settings, self.name)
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
        empty = None if self._abilities.writes_null_headers else b""
        shell = Record(
            f"{self.name}/{number // _RECORDS_FOR_A_KEY_SET}/{slot}".encode(),
            None,
            ((SERIAL, f"{self.name}/{number}".encode()), ("empty", empty)),
            RECENTLY_MS + number,
            dice.randrange(PARTITIONS),
        )
        return self._events.make(topic, quality, shell, number, noise(number, size))

    def _send(self, driver: Driver, burst: list[Sent], commit: bool) -> None:
        transactional = self._mode == "transactional"
        start, error = time.monotonic(), ""
        outcome = Outcome.ABORTED if transactional else Outcome.FAILED
        try:
            if transactional:
                driver.begin()
            for (topic, _), records in self._calls(burst).items():
                driver.send(topic, records)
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
            Burst(self.name, self._mode, tuple(burst), span, outcome, error, self._sidecar)
        )

    def _calls(self, burst: list[Sent]) -> dict[tuple[str, int], list[Record]]:
        """kafkajs gets a call for each partition, for the reason in docs/reference/clients.md."""
        calls = defaultdict(list)
        for sent in burst:
            partition = sent.record.partition if self._client == "kafkajs" else 0
            calls[sent.topic, partition].append(sent.record)
        return calls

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
