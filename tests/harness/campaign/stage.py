"""The parts that a campaign runs on: clients → fronts → two sidecars → relay → three brokers."""

import threading
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import httpx
import tomli_w

from harness.campaign.evidence import Evidence, whole_records
from harness.campaign.front import FRONT_HOST, Front
from harness.events import KIB
from harness.fake_registry import Registry
from harness.operator import Operator
from harness.records import DeadLetter, Record
from harness.relay import Relay
from harness.topics import Cluster
from rig.headgate import Headgate
from rig.kafka import Broker
from rig.ports import HOST
from rig.process import wait_for

JSON_TOPIC, AVRO_TOPIC = HOLDING_TOPICS = ("campaign-json", "campaign-avro")
ADAPTING_TOPIC = "campaign-adapting"
TOPICS = (*HOLDING_TOPICS, ADAPTING_TOPIC)
SIDECARS = 2
DEAD_LETTERS = "headgate.dead-letters"
PARTITIONS = 2
TOPIC_LIMIT_BYTES = 16 * KIB
# Node 1 is the only controller. It holds a replica of everything, and is the last choice to lead.
CONTROLLER = 1
LEADERS = (2, 3)
SESSION_TIMEOUT_S = 4

_ON_2, _ON_3 = [2, 3, 1], [3, 2, 1]
_LAYOUT: dict[str, tuple[list[list[int]], dict[str, object]]] = {
    JSON_TOPIC: ([_ON_2, _ON_3], {"max_message_bytes": TOPIC_LIMIT_BYTES}),
    AVRO_TOPIC: ([_ON_3, _ON_2], {"max_message_bytes": TOPIC_LIMIT_BYTES}),
    ADAPTING_TOPIC: ([_ON_2, _ON_3], {"max_message_bytes": TOPIC_LIMIT_BYTES}),
    DEAD_LETTERS: ([_ON_2, _ON_3], {"max_message_bytes": TOPIC_LIMIT_BYTES, "retention_ms": -1}),
    "headgate.state": ([_ON_2], {"cleanup_policy": "compact"}),
    "__transaction_state": ([_ON_3], {"cleanup_policy": "compact"}),
}


class Trio(Cluster):
    def __init__(self, home: Path) -> None:
        super().__init__(home, brokers=3)

    def lay_out(self) -> None:
        for topic, (replicas, config) in _LAYOUT.items():
            self.create_topic(topic, len(replicas), replicas, min_insync_replicas=2, **config)

    def heal(self) -> None:
        """Waits until every replica is in sync, and every partition has its first leader again."""

        def healed() -> bool:
            self._call("elect_leaders", 2, election_type=0, topic_partitions=None)
            return all(
                len(partition.isr_nodes) == 3 and partition.leader_id == partition.replica_nodes[0]
                for topic in _LAYOUT
                for partition in self._describe(topic).partitions
            )

        wait_for("the cluster to heal", healed)

    def _settings_of(self, broker: Broker) -> dict[str, object]:
        return super()._settings_of(broker) | {
            "broker.session.timeout.ms": SESSION_TIMEOUT_S * 1000,
            "replica.fetch.backoff.ms": 200,
        }

    def _wait_for_metadata(self) -> None:
        """Some broker may be down. A fault waits for its own effect instead."""


@dataclass(frozen=True)
class Sidecar:
    gate: Headgate
    front: Front
    # Held while it is stopped and started.
    restarting: threading.Lock = field(default_factory=threading.Lock)

    @property
    def bootstrap(self) -> str:
        return f"{FRONT_HOST}:{self.gate.port}"


class Stage:
    def __init__(self, home: Path, parts: ExitStack, delay_s: float) -> None:
        """Starts every part, and leaves stopping them to `parts`."""
        self.home = home
        self.evidence = Evidence()
        self.kafka = parts.enter_context(closing(Trio(home / "kafka")))
        self.kafka.lay_out()
        self.relay = parts.enter_context(closing(Relay(self.kafka)))
        self.registry = parts.enter_context(closing(Registry()))
        seeds = ",".join(f"{HOST}:{broker.relay_port}" for broker in self.kafka.brokers.values())
        self.sidecars = []
        for number in range(SIDECARS):
            flags = {"registry": self.registry.url, "advertise": FRONT_HOST}
            gate = parts.enter_context(
                closing(Headgate(home / f"sidecar-{number}", seeds, **flags))
            )
            front = parts.enter_context(closing(Front(range(gate.port, gate.port + 4))))
            self.sidecars.append(Sidecar(gate, front))
        for topic in TOPICS:
            self.write_policy(topic, "adapt" if topic == ADAPTING_TOPIC else "dead-letter")
        for sidecar in self.sidecars:
            sidecar.gate.start()
        self.relay.delay_s = delay_s
        brokers = ",".join(broker.address for broker in self.kafka.brokers.values())
        self.operator = Operator(self.sidecars[0].gate, kafka=brokers)

    def write_policy(self, topic: str, mode: str) -> None:
        for sidecar in self.sidecars:
            # Renamed into place, since a headgate that is starting would stop at half a file.
            draft = self.home / "policy.draft"
            draft.write_text(tomli_w.dumps({"topics": [topic], "mode": mode}))
            draft.rename(sidecar.gate.policies / f"{topic}.toml")

    def metric(self, name: str, **labels: str) -> float:
        """The sum over the sidecars that answer. Each counts from nothing after a restart."""
        total = 0.0
        for sidecar in self.sidecars:
            with suppress(httpx.TransportError):
                total += sidecar.gate.metric(name, **labels)
        return total

    def read_topics(self) -> dict[str, list[Record]]:
        return {topic: whole_records(self.kafka.stored(topic)) for topic in TOPICS}

    def read_letters(self) -> list[DeadLetter]:
        # Each chunk of a dead letter is stamped as it is written; the record's time is a header.
        stored = (replace(it, timestamp=-1) for it in self.kafka.stored(DEAD_LETTERS))
        return [DeadLetter(letter) for letter in whole_records(stored)]
