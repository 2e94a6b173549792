"""Drives kafka-python by the commands that tests/harness/driver.py describes."""

import logging
import time
from typing import Any

import kafka
from kafka.errors import KafkaError

from commands import Command, Described, content, serve
from kafka_python_family import consumer_settings, describe_all, producer_settings

# Release 2.0 refuses settings that it does not know, and by default retries nothing.
_OLD = kafka.__version__.startswith("2.0.")


def _keep_requests_for_an_absent_coordinator(client: Any) -> None:
    """The sender forgets its request if this call raises, and retries it on `False`."""
    await_ready = client.await_ready

    def is_ready(*arguments: object, **keywords: object) -> bool:
        try:
            return bool(await_ready(*arguments, **keywords))
        except kafka.errors.KafkaConnectionError:
            time.sleep(0.05)
            return False

    client.await_ready = is_ready


class Driver:
    """Has a method for each command."""

    _producer: Any = None
    _consumer: Any = None

    def open(self, command: Command) -> None:
        settings = producer_settings(command) | {"batch_size": 1 << 19}
        if command["mode"] == "plain":
            settings["max_in_flight_requests_per_connection"] = 1
        if _OLD:
            del settings["enable_idempotence"]
            settings |= {"retries": 100, "buffer_memory": 320 << 20}
        self._unflushed: list[Any] = []
        self._producer = kafka.KafkaProducer(**settings | command["native"])
        if command["mode"] == "transactional":
            _keep_requests_for_an_absent_coordinator(self._producer._sender._client)
            self._producer.init_transactions()

    def send(self, command: Command) -> None:
        for record in command["records"]:
            delivery = self._producer.send(**content(record), timestamp_ms=record["timestamp"])
            self._unflushed.append(delivery)

    def flush(self, _: Command) -> list[str]:
        self._producer.flush()
        deliveries, self._unflushed = self._unflushed, []
        return [str(it.exception) for it in deliveries if not it.succeeded()]

    def begin(self, _: Command) -> None:
        self._producer.begin_transaction()

    def commit(self, _: Command) -> None:
        self._producer.commit_transaction()

    def abort(self, _: Command) -> None:
        self._producer.abort_transaction()

    def join(self, command: Command) -> None:
        self._open_consumer(command)
        self._consumer.subscribe([command["topic"]])

    def assign(self, command: Command) -> None:
        self._open_consumer(command)
        partition = kafka.TopicPartition(command["topic"], 0)
        self._consumer.assign([partition])
        self._consumer.seek(partition, command["offset"])

    def _open_consumer(self, command: Command) -> None:
        settings = consumer_settings(command)
        if not _OLD:
            settings["receive_message_max_bytes"] = 200_000_000
        elif not command["committed"]:
            del settings["isolation_level"]
        self._consumer = kafka.KafkaConsumer(**settings | command["native"])

    def poll(self, command: Command) -> list[Described]:
        received: list[Described] = []
        while len(received) < command["count"]:
            received += describe_all(self._consumer.poll(1000))
        return received

    def leave(self, _: Command) -> None:
        self._consumer.commit()
        self._consumer.close()
        self._consumer = None

    def close(self, _: Command) -> None:
        if self._producer:
            self._producer.close(timeout=0)
        if self._consumer:
            self._consumer.close()
        self._producer = self._consumer = None


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    serve(Driver(), KafkaError)
