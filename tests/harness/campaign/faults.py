"""The kinds of fault. Each waits to meet traffic, undoes itself, and says whether it hit."""

import functools
import json
import logging
import random
import signal
import subprocess
import threading
import time
import tomllib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from kio.schema.errors import ErrorCode

from harness.campaign.evidence import Restart, Span
from harness.campaign.stage import (
    ADAPTING_TOPIC,
    CONTROLLER,
    DEAD_LETTERS,
    HOLDING_TOPICS,
    LEADERS,
    SESSION_TIMEOUT_S,
    SIDECARS,
    TOPICS,
    Stage,
)
from harness.campaign.traffic import Events
from harness.relay import Spoil
from rig.process import wait_for

_log = logging.getLogger(__name__)

# A fault that meets nothing in this time is withdrawn, since another may be holding all traffic up.
_AIM_S = 6
# A release that takes longer is stopped, as an operator might, since each round waits for it.
_RELEASE_S = 20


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
            "kill a sidecar": functools.partial(self._restart_sidecar, signal.SIGKILL),
            "stop a sidecar": functools.partial(self._restart_sidecar, signal.SIGTERM),
            "kill a leader": self._kill_leader,
            "kill the controller": self._kill_controller,
            "pause a leader": self._pause_leader,
            "cut a client's request": functools.partial(in_front, Spoil.TEAR),
            "cut an answer to a client": functools.partial(in_front, Spoil.TEAR_ACK),
            "drop an ack to a client": functools.partial(in_front, Spoil.DROP_ACK),
            "cut a request to a broker": functools.partial(behind, Spoil.TEAR),
            "cut a broker's answer": functools.partial(behind, Spoil.TEAR_ACK),
            "drop a broker's ack": functools.partial(behind, Spoil.DROP_ACK),
            "delay the brokers": self._delay_brokers,
            "stop the registry": self._stop_registry,
            "deny the dead-letter topic": self._deny_dead_letters,
            "change a policy": self._change_policy,
            "release a change": self._release_change,
            "adapt a new change": self._adapt_change,
        }
        # With two brokers down nothing could be written, and so nothing could go wrong.
        self._one_broker = threading.Lock()
        # The harness sends its own requests to the controller's broker.
        self._controller = threading.Lock()

    @contextmanager
    def _write_in_flight(self, dice: random.Random) -> Iterator[int | None]:
        """Holds a write or its ack, and gives the broker that it is for."""
        topic = dice.choice([*TOPICS, DEAD_LETTERS])
        action = dice.choice([Spoil.HOLD, Spoil.HOLD_ACK])
        with self._stage.relay.fault(topic, action, dice.randrange(4), 1, LEADERS) as fault:
            yield fault.node if _happens(lambda: fault.hits) else None

    def _restart_sidecar(self, how: signal.Signals, dice: random.Random) -> bool:
        number = dice.randrange(SIDECARS)
        sidecar = self._stage.sidecars[number]
        gate, is_kill = sidecar.gate, how == signal.SIGKILL
        with sidecar.restarting:
            with self._write_in_flight(dice) as node:
                if not node:
                    return False
                start = time.monotonic()
                assert gate.process.running, f"headgate stopped by itself; see {gate.process.log}"
                gate.process.send(how)
                _log.info("sent %s to sidecar %d", how.name, number)
            assert gate.process.wait() == (-how if is_kill else 0), gate.process.log
            span = Span(start, time.monotonic())
            self._stage.evidence.restarts.append(Restart(number, span, is_kill))
            gate.start()
        return True

    def _kill_leader(self, dice: random.Random) -> bool:
        with self._one_broker:
            return self._kill_broker(dice)

    def _kill_controller(self, dice: random.Random) -> bool:
        with self._one_broker, self._controller:
            return self._kill_broker(dice, CONTROLLER)

    def _kill_broker(self, dice: random.Random, victim: int | None = None) -> bool:
        kafka = self._stage.kafka
        with self._write_in_flight(dice) as leader:
            if not leader:
                return False
            broker = kafka.brokers[victim or leader]
            broker.process.kill()
            _log.info("killed broker %d", broker.node_id)
        broker.start()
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

    def _spoil_in_front(self, action: Spoil, dice: random.Random) -> bool:
        with dice.choice(self._stage.sidecars).front.fault(action) as hit:
            return hit.wait(_AIM_S)

    def _spoil_behind(self, action: Spoil, dice: random.Random) -> bool:
        topic = dice.choice([*TOPICS, DEAD_LETTERS])
        with self._stage.relay.fault(topic, action, dice.randrange(4), 1, behind=None) as fault:
            return _happens(lambda: fault.hits)

    def _delay_brokers(self, dice: random.Random) -> bool:
        relay = self._stage.relay
        usual_s, before = relay.delay_s, relay.pipelined
        relay.delay_s += dice.uniform(0.005, 0.05)
        if hit := _happens(lambda: relay.pipelined > before):
            _linger(dice)
        relay.delay_s = usual_s
        return hit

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

        with self._controller:
            before = denials()
            self._stage.kafka.make_read_only(DEAD_LETTERS, "ANONYMOUS")
            if hit := _happens(lambda: denials() > before):
                _linger(dice)
            self._stage.kafka.lift_restrictions(DEAD_LETTERS)
        return hit

    def _change_policy(self, dice: random.Random) -> bool:
        topic = dice.choice(HOLDING_TOPICS)
        mode, verdict = dice.choice([("observe", "observed"), ("block", "blocked")])
        met = functools.partial(self._count, topic, verdict)
        before, start = met(), time.monotonic()
        self._enforce(topic, mode)
        hit = _happens(lambda: met() not in (0, before))
        self._enforce(topic, "dead-letter")
        if mode == "observe":
            self._stage.evidence.lenient.append((topic, Span(start, time.monotonic())))
        return hit

    def _count(self, topic: str, verdict: str) -> float:
        return self._stage.metric("headgate_records_total", topic=topic, verdict=verdict)

    def _enforce(self, topic: str, mode: str) -> None:
        def in_force() -> bool:
            answers = [it.gate.probe(f"/v1/policies/{topic}") for it in self._stage.sidecars]
            return all(
                status == 200 and tomllib.loads(json.loads(body)["text"])["mode"] == mode
                for status, body in answers
            )

        self._stage.write_policy(topic, mode)
        wait_for(f"{topic} to be under `{mode}`", in_force)

    def _release_change(self, dice: random.Random) -> bool:
        """A release that was stopped is finished by the next one."""
        topic = dice.choice(HOLDING_TOPICS)
        change = self._events.latest_change(topic)
        self._stage.evidence.releases.setdefault((topic, change), time.monotonic())
        words = ("changes", "approve", "--replay", "--topic", topic, "--json")
        with self._stage.operator.start(*words) as release:
            try:
                output, errors = release.communicate(timeout=_RELEASE_S)
            except subprocess.TimeoutExpired:
                release.terminate()
                output, errors = release.communicate()
        _log.info("the release of %s ends with %d: %s", topic, release.returncode, errors.strip())
        if release.returncode not in (0, 1):
            return False
        replay = json.loads(output)["replay"]
        _log.info("it has replayed %d, and opened %s", replay["replayed"], replay["released"])
        if not replay["replayed"]:
            return False
        self._events.change(topic)
        return True

    def _adapt_change(self, _: random.Random) -> bool:
        self._events.change(ADAPTING_TOPIC)
        before = self._count(ADAPTING_TOPIC, "adapted")
        return _happens(lambda: self._count(ADAPTING_TOPIC, "adapted") not in (0, before))
