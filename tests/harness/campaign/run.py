"""One campaign from start to end: traffic, rounds of faults, approval and replay, and the check."""

import logging
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from harness.campaign.checker import Check
from harness.campaign.evidence import Evidence
from harness.campaign.faults import Faults
from harness.campaign.stage import TOPICS, Stage
from harness.campaign.traffic import Events, Producer
from harness.driver import CLIENTS, MODES
from harness.operator import Operator
from rig.process import wait_for

_log = logging.getLogger(__name__)

_FAULTS_AT_ONCE = 3
# No new fault starts while a producer has been stuck this long, so none meets its own time limits.
_STUCK_S = 15


@dataclass(frozen=True)
class Report:
    hits: Counter[str]
    evidence: Evidence
    check: Check


class _Campaign:
    def __init__(self, stage: Stage, seed: int) -> None:
        events = Events(stage)
        self._seed = seed
        self._faults = Faults(stage, events)
        self._producers = [
            Producer(stage, events, client, mode, seed) for client in CLIENTS for mode in MODES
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
            self._sending = [senders.submit(producer.run, enough) for producer in self._producers]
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


def run(home: Path, seed: int, faults: int) -> Report:
    """Leaves every part's log and data under `home`."""
    with ExitStack() as parts:
        stage = Stage(home, parts)
        hits = _Campaign(stage, seed).wage(faults)
        evidence = stage.evidence
        stage.kafka.heal()
        evidence.topics, evidence.letters = stage.read_topics(), stage.read_letters()
        _log.info("approving and replaying")
        operator = Operator(stage.gate, kafka=stage.kafka.bootstrap)
        for topic in TOPICS:
            operator.approve(topic)
        # The bad records still wait, which is exit code 1.
        _log.info("replay says %s", operator.replay("--topic", "campaign-*", code=1))
        evidence.replayed = stage.read_topics()
    return Report(hits, evidence, Check(evidence))
