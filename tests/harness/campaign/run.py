"""One campaign from start to end: traffic, rounds of faults, approval and replay, and the check."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness.campaign.checker import Check
from harness.campaign.evidence import Evidence
from harness.campaign.faults import Faults
from harness.campaign.stage import HOLDING_TOPICS, SIDECARS, Stage
from harness.campaign.traffic import Events, Producer
from harness.records import Record
from rig import clients
from rig.process import wait_for

_log = logging.getLogger(__name__)

_FAULTS_AT_ONCE = 3
# Of all producers together, however many there are.
_BURSTS_A_SECOND = 12
# No new fault starts while a producer has been stuck this long, so none meets its own time limits.
_STUCK_S = 15


@dataclass(frozen=True)
class Report:
    hits: Counter[str]
    evidence: Evidence
    check: Check


class _Campaign:
    def __init__(self, stage: Stage, seed: int, names: Sequence[str]) -> None:
        events = Events(stage)
        self._seed = seed
        self._faults = Faults(stage, events)
        kinds = [(name, mode) for name in names for mode in clients.ALL[name].modes]
        self._producers = [
            Producer(stage, events, kind, (seed + place) % SIDECARS, seed)
            for place, kind in enumerate(kinds)
        ]
        self._sending: list[Future[None]] = []

    def wage(self, count: int) -> Counter[str]:
        """Each round has every kind once, in an order of its own."""
        dice, enough = random.Random(self._seed), threading.Event()
        hits: Counter[str] = Counter()
        with (
            ThreadPoolExecutor(len(self._producers)) as senders,
            ThreadPoolExecutor(_FAULTS_AT_ONCE) as strikers,
        ):
            pause_s = len(self._producers) / _BURSTS_A_SECOND
            self._sending = [senders.submit(it.run, enough, pause_s) for it in self._producers]
            try:
                while left := count - hits.total():
                    kinds = dice.sample(list(self._faults.kinds), len(self._faults.kinds))[:left]
                    seeds = [dice.getrandbits(64) for _ in kinds]
                    hits.update(strikers.map(self._strike, kinds, seeds))
                    _log.info("%d faults have hit", hits.total())
                # Every producer must get through once more, with nothing in its way.
                calm = time.monotonic()
                self._wait_for_producers(lambda: calm)
            finally:
                enough.set()
        for sending in self._sending:
            sending.result()
        return hits

    def _strike(self, kind: str, seed: int) -> str:
        dice = random.Random(seed)

        def hits() -> bool:
            time.sleep(dice.uniform(0, 2))
            self._wait_for_producers(lambda: time.monotonic() - _STUCK_S)
            _log.info("%s: begins", kind)
            hit = self._faults.kinds[kind](dice)
            _log.info("%s: %s", kind, "hit, and is over" if hit else "met nothing")
            return hit

        wait_for(f"`{kind}` to hit", hits, timeout_s=300)
        return kind

    def _wait_for_producers(self, since: Callable[[], float]) -> None:
        def all_heard() -> bool:
            for sending in self._sending:
                if sending.done():
                    sending.result()
            return all(it.last_heard and it.last_heard > since() for it in self._producers)

        wait_for("every producer to finish a burst", all_heard)


def run(home: Path, seed: int, faults: int, names: Sequence[str], delay_s: float = 0) -> Report:
    """`names` are those of the clients. Leaves every part's log and data under `home`."""
    with ExitStack() as parts:
        stage = Stage(home, parts, delay_s)
        hits = _Campaign(stage, seed, names).wage(faults)
        evidence = stage.evidence
        stage.kafka.heal()
        evidence.topics = {
            topic: [record for record in records if not _is_replayed(record)]
            for topic, records in stage.read_topics().items()
        }
        evidence.letters = stage.read_letters()
        _log.info("approving and replaying")
        pending = {change["topic"] for change in stage.operator.json("changes", "list")}
        for topic in pending & set(HOLDING_TOPICS):
            stage.operator.approve(topic)
        # The bad records still wait, which is exit code 1.
        _log.info("replay says %s", stage.operator.replay("--topic", "campaign-*", code=1))
        evidence.replayed = stage.read_topics()
    return Report(hits, evidence, Check(evidence))


def _is_replayed(record: Record) -> bool:
    return any(name.startswith("headgate.replay.") for name, _ in record.headers)
