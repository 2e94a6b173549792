"""Drives librdkafka by the commands that tests/harness/driver.py describes."""

from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, ResourceType

from commands import Command, Described, content, describe, serve


def _connection(command: Command) -> dict[str, Any]:
    return {"bootstrap.servers": command["bootstrap"], "client.id": command["client_id"]}


def _describe(message: Any) -> Described:
    place = message.partition(), message.offset(), message.timestamp()[1]
    return describe(*place, message.key(), message.value(), message.headers() or [])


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
            # 0 stands for "now".
            timestamp = record["timestamp"] or 0
            self._producer.produce(
                **content(record), timestamp=timestamp, on_delivery=self._delivered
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
        self._open_consumer(command, command["group"])
        self._consumer.subscribe([command["topic"]])

    def assign(self, command: Command) -> None:
        # The binding demands a group's name, although this consumer joins none.
        self._open_consumer(command, "unused")
        self._consumer.assign([TopicPartition(command["topic"], 0, command["offset"])])

    def _open_consumer(self, command: Command, group: str) -> None:
        config = _connection(command) | {
            "group.id": group,
            "isolation.level": "read_committed" if command["committed"] else "read_uncommitted",
            "auto.offset.reset": "earliest",
            "enable.auto.commit": False,
            "fetch.wait.max.ms": 100,
            "receive.message.max.bytes": 200_000_000,
            "check.crcs": True,
        }
        self._consumer = Consumer(config | command["native"])

    def poll(self, command: Command) -> list[Described]:
        received: list[Described] = []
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


if __name__ == "__main__":
    serve(Driver(), KafkaException)
