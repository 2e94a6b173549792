"""Drives librdkafka by the commands that tests/harness/driver.py describes."""

import json
import sys
from base64 import b64decode, b64encode
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

Command = dict[str, Any]


def _connection(command: Command) -> dict[str, Any]:
    return {"bootstrap.servers": command["bootstrap"], "client.id": command["client_id"]}


def _decode(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)


def _encode(data: Any) -> str | None:
    return None if data is None else b64encode(data).decode()


def _describe(message: Message) -> dict[str, Any]:
    headers: Any = message.headers() or []
    return {
        "partition": message.partition(),
        "offset": message.offset(),
        "timestamp": message.timestamp()[1],
        "key": _encode(message.key()),
        "value": _encode(message.value()),
        "headers": [{"key": key, "value": _encode(value)} for key, value in headers],
    }


class Driver:
    """Has a method for each command."""

    _producer: Producer
    _consumer: Consumer

    def open(self, command: Command) -> None:
        mode = command["mode"]
        config = _connection(command) | {
            "acks": command["acks"],
            "compression.type": command["codec"],
            "enable.idempotence": mode != "plain",
            "max.in.flight": 1 if mode == "plain" else 5,
            "linger.ms": 100,
            "message.max.bytes": 160 << 20,
        }
        if mode == "transactional":
            config["transactional.id"] = command["transactional_id"]
        self._failures: list[str] = []
        self._producer = Producer(config | command["native"])
        if mode == "transactional":
            self._producer.init_transactions()

    def send(self, command: Command) -> None:
        for record in command["records"]:
            self._producer.produce(
                record["topic"],
                partition=record["partition"],
                timestamp=record["timestamp"],
                key=_decode(record["key"]),
                value=_decode(record["value"]),
                headers=[(header["key"], _decode(header["value"])) for header in record["headers"]],
                on_delivery=self._delivered,
            )

    def _delivered(self, error: KafkaError | None, _: Message) -> None:
        if error:
            self._failures.append(str(error))

    def flush(self, _: Command) -> list[str]:
        self._producer.flush()
        failures, self._failures = self._failures, []
        return failures

    def begin(self, _: Command) -> None:
        self._producer.begin_transaction()

    def commit(self, _: Command) -> None:
        self._producer.commit_transaction()

    def abort(self, _: Command) -> None:
        self._producer.abort_transaction()

    def join(self, command: Command) -> None:
        config = _connection(command) | {
            "group.id": command["group"],
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 100,
            "receive.message.max.bytes": 200_000_000,
            "check.crcs": True,
        }
        self._consumer = Consumer(config | command["native"])
        self._consumer.subscribe([command["topic"]])

    def poll(self, command: Command) -> list[dict[str, Any]]:
        received: list[dict[str, Any]] = []
        while len(received) < command["count"]:
            if (message := self._consumer.poll(1)) is not None:
                if message.error():
                    raise KafkaException(message.error())
                received.append(_describe(message))
        return received

    def seek(self, command: Command) -> None:
        self._consumer.seek(TopicPartition(command["topic"], 0, command["offset"]))

    def leave(self, _: Command) -> None:
        self._consumer.commit(asynchronous=False)
        self._consumer.close()
        del self._consumer

    def close(self, _: Command) -> None:
        if hasattr(self, "_producer"):
            del self._producer
        if hasattr(self, "_consumer"):
            self._consumer.close()
            del self._consumer

    def brokers(self, command: Command) -> list[str]:
        admin = AdminClient(_connection(command))
        return [f"{node.host}:{node.port}" for node in admin.describe_cluster().result().nodes]

    def create_topic(self, command: Command) -> None:
        admin = AdminClient(_connection(command))
        config = {"retention.ms": command["retention_ms"]}
        topic = NewTopic(command["topic"], command["partitions"], 1, config=config)
        admin.create_topics([topic])[command["topic"]].result()

    def retention_ms(self, command: Command) -> Any:
        admin = AdminClient(_connection(command))
        resource = ConfigResource(ResourceType.TOPIC, command["topic"])
        return admin.describe_configs([resource])[resource].result()["retention.ms"].value

    def delete_topic(self, command: Command) -> None:
        admin = AdminClient(_connection(command))
        admin.delete_topics([command["topic"]])[command["topic"]].result()


def main() -> None:
    driver = Driver()
    for line in sys.stdin:
        command = json.loads(line)
        try:
            reply = {"ok": getattr(driver, command["op"])(command)}
        except KafkaException as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
