"""An Apache Kafka cluster in KRaft mode, whose brokers can be added, stopped, killed and paused.

Node 1 is also the only controller, so faults are for the other nodes. Besides the listener that
clients use, each broker has two that it advertises at `relay_port`, for a relay to stand in front
of: one plain and one with SASL/PLAIN.
"""

import base64
import subprocess
import uuid
from collections.abc import Sequence
from pathlib import Path

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from rig import downloads
from rig.jvm import java
from rig.ports import HOST, Ports, accepts
from rig.process import Process, write_properties

SASL_USER = "app"
SASL_PASSWORD = "app-password"

_SETTINGS = {
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "DIRECT",
    "listener.security.protocol.map": (
        "DIRECT:PLAINTEXT,RELAYED:PLAINTEXT,SASL:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT"
    ),
    "sasl.enabled.mechanisms": "PLAIN",
    "listener.name.sasl.plain.sasl.jaas.config": (
        "org.apache.kafka.common.security.plain.PlainLoginModule required "
        f'user_{SASL_USER}="{SASL_PASSWORD}";'
    ),
    "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "allow.everyone.if.no.acl.found": "true",
    # The rest makes a small machine enough. Size limits stay at Kafka's defaults.
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 1000,
    "auto.leader.rebalance.enable": "false",
    "broker.heartbeat.interval.ms": 500,
    "metadata.max.idle.interval.ms": 0,
    "log.cleaner.dedupe.buffer.size": 8 << 20,
    "log.cleaner.backoff.ms": 500,
    "log.index.size.max.bytes": 1 << 20,
    "num.network.threads": 2,
    "num.io.threads": 4,
}


class Broker:
    process: Process

    def __init__(self, node_id: int, home: Path, command: Sequence[str]) -> None:
        self.node_id = node_id
        self.home = home
        self._command = command
        self.ports = Ports()
        self.port, self.relayed_port, self.sasl_port, self.relay_port, self.controller_port = (
            self.ports[index] for index in range(5)
        )
        self.address = f"{HOST}:{self.port}"
        self.properties = home / "server.properties"

    def start(self) -> None:
        self.process = Process([*self._command, self.properties], self.home / "broker.log")


class Kafka:
    # What a subclass adds to its brokers: a folder of classes, and options for the JVM.
    plugins: Path | None = None
    java_options: Sequence[str] = ()

    def __init__(self, home: Path, brokers: int = 1) -> None:
        self.brokers: dict[int, Broker] = {}
        self.cluster_id = base64.b64encode(uuid.uuid4().bytes, b"AB").decode().rstrip("=")
        self._home = home
        self._replicas = brokers
        try:
            for _ in range(brokers):
                self._launch()
            self.wait_for_brokers()
        except BaseException:
            self.close()
            raise

    @property
    def bootstrap(self) -> str:
        return self.brokers[1].address

    def add_broker(self) -> Broker:
        broker = self._launch()
        self.wait_for_brokers()
        return broker

    def wait_for_brokers(self) -> None:
        """Waits until every running broker serves clients and knows of all the others."""
        running = {id_: broker for id_, broker in self.brokers.items() if broker.process.running}
        for broker in running.values() or self.brokers.values():
            _wait_until_it_lists(broker, set(running))

    def close(self) -> None:
        for broker in self.brokers.values():
            broker.process.kill()
            broker.ports.release()

    def _launch(self) -> Broker:
        node_id = len(self.brokers) + 1
        class_path = downloads.kafka_class_path() + (f":{self.plugins}" if self.plugins else "")
        program, *arguments = java(class_path, "kafka.Kafka", heap="1g")
        command = [program, *self.java_options, *arguments]
        broker = Broker(node_id, self._home / f"broker-{node_id}", command)
        broker.home.mkdir(parents=True)
        write_properties(broker.properties, _SETTINGS | self._settings_of(broker))
        tool = java(class_path, "kafka.tools.StorageTool", "256m", "warn")
        subprocess.run(
            [*tool, "format", "--cluster-id", self.cluster_id, "--config", str(broker.properties)],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        broker.start()
        self.brokers[node_id] = broker
        return broker

    def _settings_of(self, broker: Broker) -> dict[str, object]:
        controller = self.brokers.get(1, broker)
        bound = {"DIRECT": broker.port, "RELAYED": broker.relayed_port, "SASL": broker.sasl_port}
        advertised = bound | {"RELAYED": broker.relay_port, "SASL": broker.relay_port}
        of_controller = {}
        if broker is controller:
            bound["CONTROLLER"] = broker.controller_port
            of_controller["default.replication.factor"] = self._replicas
        return {
            **of_controller,
            "node.id": broker.node_id,
            "process.roles": "broker,controller" if broker is controller else "broker",
            "controller.quorum.voters": f"1@{HOST}:{controller.controller_port}",
            "listeners": _listeners(bound),
            "advertised.listeners": _listeners(advertised),
            "log.dirs": broker.home / "data",
            "offsets.topic.replication.factor": self._replicas,
            "transaction.state.log.replication.factor": self._replicas,
        }


def _listeners(ports: dict[str, int]) -> str:
    return ",".join(f"{name}://{HOST}:{port}" for name, port in ports.items())


def _wait_until_it_lists(broker: Broker, node_ids: set[int]) -> None:
    broker.process.wait_for(f"broker {broker.node_id} listens", lambda: accepts(broker.port))
    admin = AdminClient({"bootstrap.servers": broker.address, "log_level": 0})

    def lists_them() -> bool:
        try:
            return set(admin.list_topics(timeout=2).brokers) == node_ids
        except KafkaException:
            return False

    broker.process.wait_for(f"broker {broker.node_id} lists brokers {node_ids}", lists_them)
