"""The kinds of fault. Each waits to meet traffic, undoes itself, and says whether it hit."""

import functools
import json
import logging
import random
import threading
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import httpx
from kio.schema.errors import ErrorCode

from harness.campaign.evidence import Span
from harness.campaign.stage import DEAD_LETTERS, SESSION_TIMEOUT_S, TOPICS, VICTIMS, Stage
from harness.campaign.traffic import Events
from harness.relay import Spoil
from rig.process import wait_for

_log = logging.getLogger(__name__)

# A fault that meets nothing in this time is withdrawn, since another may be holding all traffic up.
_AIM_S = 6


def _happens(probe: Callable[[], object]) -> bool:
    try:
        return bool(wait_for("a hit", probe, _AIM_S))
    except TimeoutError:
        return False


def _linger(dice: random.Random) -> None:
    time.sleep(dice.uniform(0.2, 3))


class Faults:
    def __init__(self, stage: Stage, events: Events) -> None:
        self._stage = stage
        self._events = events
        in_front, behind = self._spoil_in_front, self._spoil_behind
        self.kinds: dict[str, Callable[[random.Random], bool]] = {
            "kill headgate": self._kill_headgate,
            "kill a leader": self._kill_leader,
            "pause a leader": self._pause_leader,
            "cut a client's request": functools.partial(in_front, Spoil.TEAR),
            "cut an answer to a client": functools.partial(in_front, Spoil.TEAR_ACK),
            "drop an ack to a client": functools.partial(in_front, Spoil.DROP_ACK),
            "cut a request to a broker": functools.partial(behind, Spoil.TEAR),
            "cut a broker's answer": functools.partial(behind, Spoil.TEAR_ACK),
            "drop a broker's ack": functools.partial(behind, Spoil.DROP_ACK),
            "stop the registry": self._stop_registry,
            "deny the dead-letter topic": self._deny_dead_letters,
            "change a policy": self._change_policy,
        }
        # With two brokers down nothing could be written, and so nothing could go wrong.
        self._one_broker = threading.Lock()

    @contextmanager
    def _write_in_flight(self, dice: random.Random) -> Iterator[int | None]:
        """Holds a write or its ack, and gives the broker that it is for."""
        topic = dice.choice([*TOPICS, DEAD_LETTERS])
        action = dice.choice([Spoil.HOLD, Spoil.HOLD_ACK])
        with self._stage.relay.fault(topic, action, dice.randrange(4), 1, VICTIMS) as fault:
            yield fault.node if _happens(lambda: fault.hits) else None

    def _kill_headgate(self, dice: random.Random) -> bool:
        gate = self._stage.gate
        with self._write_in_flight(dice) as node:
            if not node:
                return False
            start = time.monotonic()
            assert gate.process.running, f"headgate stopped by itself; see {gate.process.log}"
            gate.process.kill()
            self._stage.evidence.kills.append(Span(start, time.monotonic()))
            _log.info("killed headgate")
        gate.start()
        return True

    def _kill_leader(self, dice: random.Random) -> bool:
        kafka = self._stage.kafka
        with self._one_broker:
            with self._write_in_flight(dice) as node:
                if not node:
                    return False
                kafka.brokers[node].process.kill()
                _log.info("killed broker %d", node)
            kafka.brokers[node].start()
            kafka.wait_for_brokers()
            kafka.heal()
        return True

    def _pause_leader(self, dice: random.Random) -> bool:
        kafka = self._stage.kafka
        with self._one_broker, ExitStack() as pause:
            with self._write_in_flight(dice) as node:
                if not node:
                    return False
                pause.enter_context(kafka.brokers[node].process.paused())
                _log.info("paused broker %d", node)
            # The longer pauses cost it its partitions, and it wakes up believing that it leads.
            time.sleep(dice.uniform(0.25, 1.75) * SESSION_TIMEOUT_S)
            pause.close()
            kafka.heal()
        return True

    def _spoil_in_front(self, action: Spoil, _: random.Random) -> bool:
        with self._stage.front.fault(action) as hit:
            return hit.wait(_AIM_S)

    def _spoil_behind(self, action: Spoil, dice: random.Random) -> bool:
        topic = dice.choice([*TOPICS, DEAD_LETTERS])
        with self._stage.relay.fault(topic, action, dice.randrange(4), 1) as fault:
            return _happens(lambda: fault.hits)

    def _stop_registry(self, dice: random.Random) -> bool:
        registry = self._stage.registry
        with registry.down(dice.choice(["hangs-up", "silent", "503"])):
            schema_id = self._events.renew_id()
            if hit := _happens(lambda: registry.fetches(schema_id)):
                _linger(dice)
        return hit

    def _deny_dead_letters(self, dice: random.Random) -> bool:
        def denials() -> int:
            return self._stage.relay.answers[DEAD_LETTERS, ErrorCode.topic_authorization_failed]

        before = denials()
        self._stage.kafka.make_read_only(DEAD_LETTERS, "ANONYMOUS")
        if hit := _happens(lambda: denials() > before):
            _linger(dice)
        self._stage.kafka.lift_restrictions(DEAD_LETTERS)
        return hit

    def _change_policy(self, dice: random.Random) -> bool:
        topic = dice.choice(TOPICS)
        mode, verdict = dice.choice([("observe", "observed"), ("block", "blocked")])

        def met() -> float:
            """Starts again from nothing when headgate is killed."""
            try:
                return self._stage.gate.metric(
                    "headgate_records_total", topic=topic, verdict=verdict
                )
            except httpx.TransportError:
                return 0

        before, start = met(), time.monotonic()
        self._enforce(topic, mode)
        hit = _happens(lambda: met() not in (0, before))
        self._enforce(topic, "dead-letter")
        if mode == "observe":
            self._stage.evidence.lenient.append((topic, Span(start, time.monotonic())))
        return hit

    def _enforce(self, topic: str, mode: str) -> None:
        def in_force() -> bool:
            status, body = self._stage.gate.probe(f"/v1/policies/{topic}")
            return status == 200 and tomllib.loads(json.loads(body)["text"])["mode"] == mode

        self._stage.write_policy(topic, mode)
        wait_for(f"{topic} to be under `{mode}`", in_force)
