"""A distributed Kafka Connect worker that runs Debezium's connectors."""

import zlib
from collections.abc import Mapping
from pathlib import Path

import httpx

from rig import downloads, mysql, postgres
from rig.jvm import java
from rig.ports import HOST, Ports
from rig.process import Process, write_properties

Database = postgres.Postgres | mysql.Mysql

# What a connector needs in order to hand large rows to headgate and to wait out its restarts.
THROUGH_HEADGATE = {
    "producer.override.max.request.size": str(128 << 20),
    "producer.override.buffer.memory": str(256 << 20),
    "producer.override.enable.idempotence": "true",
    "errors.retry.timeout": "-1",
}


def through(headgate: str) -> dict[str, str]:
    """Sends a connector's events to headgate, on a worker whose own clients go to the brokers."""
    return THROUGH_HEADGATE | {"producer.override.bootstrap.servers": headgate}


def _for_postgres(database: str, name: str) -> dict[str, str]:
    return {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.user": postgres.USER,
        "database.dbname": database,
        "plugin.name": "pgoutput",
        "slot.name": name,
        "status.update.interval.ms": "500",
    }


def _for_mysql(kind: str, database: str, name: str, bootstrap: str) -> dict[str, str]:
    connector = "MariaDbConnector" if kind == "mariadb" else "MySqlConnector"
    return {
        "connector.class": f"io.debezium.connector.{kind}.{connector}",
        "database.user": mysql.USER,
        "database.include.list": database,
        # The server drops a reader of its binlog when another comes with the same id.
        "database.server.id": str(zlib.crc32(name.encode())),
        "schema.history.internal.kafka.bootstrap.servers": bootstrap,
        "schema.history.internal.kafka.topic": f"schema-history.{name}",
        # Other tests' databases are on the same server.
        "schema.history.internal.store.only.captured.databases.ddl": "true",
        "heartbeat.interval.ms": "500",
        "provide.transaction.metadata": "true",
    }


class Connect:
    """A worker whose own clients, and its tasks', all bootstrap from `bootstrap`."""

    def __init__(
        self, home: Path, bootstrap: str, group: str = "connect-rig", exactly_once: bool = False
    ) -> None:
        home.mkdir(parents=True)
        self.group = group
        self._bootstrap = bootstrap
        self._ports = Ports()
        self.url = f"http://{HOST}:{self._ports[0]}"
        self._api = httpx.Client(base_url=self.url, timeout=100, trust_env=False)
        settings: dict[str, object] = {
            "bootstrap.servers": bootstrap,
            "group.id": group,
            "listeners": self.url,
            "plugin.path": downloads.connect_plugins(),
            "plugin.discovery": "service_load",
            "key.converter": "org.apache.kafka.connect.json.JsonConverter",
            "value.converter": "org.apache.kafka.connect.json.JsonConverter",
            "exactly.once.source.support": "enabled" if exactly_once else "disabled",
            "offset.flush.interval.ms": 500,
            "offset.storage.partitions": 1,
            "status.storage.partitions": 1,
            "scheduled.rebalance.max.delay.ms": 0,
        }
        for store in ("config", "offset", "status"):
            settings[f"{store}.storage.topic"] = f"{group}-{store}"
            settings[f"{store}.storage.replication.factor"] = -1
        self.properties = home / "worker.properties"
        write_properties(self.properties, settings)
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        command = java(downloads.kafka_class_path(), main, heap="2g")
        self.process = Process([*command, self.properties], home / "connect.log")
        try:
            self.process.wait_for("Connect is healthy", self._healthy)
        except BaseException:
            self.close()
            raise

    def capture(
        self, server: Database, database: str, settings: Mapping[str, str], name: str = ""
    ) -> None:
        """Starts a connector whose topic prefix is `database`, as by default its name and slot."""
        name = name or database
        config = {
            "database.hostname": HOST,
            "database.port": str(server.port),
            "topic.prefix": database,
            "poll.interval.ms": "50",
        }
        if isinstance(server, postgres.Postgres):
            config |= _for_postgres(database, name)
        else:
            config |= _for_mysql(server.kind, database, name, self._bootstrap)
        self.start(name, {**config, **settings})

    def start(self, connector: str, config: Mapping[str, str]) -> None:
        answer = self._api.put(f"/connectors/{connector}/config", json=config)
        if answer.is_error:
            raise RuntimeError(f"Connect refused the connector: {answer.text}")
        self.process.wait_for("the task starts", lambda: self.task(connector))

    def task(self, connector: str) -> dict[str, str]:
        """The task's `state`, and its `trace` if it failed; empty until the task exists."""
        answer = self._api.get(f"/connectors/{connector}/tasks/0/status")
        return {} if answer.status_code == httpx.codes.NOT_FOUND else answer.json()

    def binlog_position(self, connector: str) -> tuple[str, int]:
        """The file and the offset that a MySQL connector has committed; zero if it has none."""
        answer = self._api.get(f"/connectors/{connector}/offsets").raise_for_status().json()
        offsets = [entry["offset"] for entry in answer["offsets"]]
        return max(((it["file"], it["pos"]) for it in offsets), default=("", 0))

    def pause(self, connector: str) -> None:
        self._api.put(f"/connectors/{connector}/pause").raise_for_status()
        self.process.wait_for("the pause", lambda: self.task(connector)["state"] == "PAUSED")

    def resume(self, connector: str) -> None:
        self._api.put(f"/connectors/{connector}/resume").raise_for_status()

    def restart_task(self, connector: str) -> None:
        self._api.post(f"/connectors/{connector}/tasks/0/restart").raise_for_status()

    def delete_connectors(self) -> None:
        for connector in self._api.get("/connectors").raise_for_status().json():
            self._api.delete(f"/connectors/{connector}").raise_for_status()

    def close(self) -> None:
        self.process.kill()
        self._api.close()
        self._ports.release()

    def _healthy(self) -> bool:
        try:
            return self._api.get("/health").is_success
        except httpx.TransportError:
            return False
