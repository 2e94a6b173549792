"""Drives aiokafka by the commands that tests/harness/driver.py describes."""

import asyncio
import logging
import threading
from collections.abc import Callable
from typing import Any

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer, TopicPartition
from aiokafka.errors import KafkaError

from commands import Command, Described, content, serve
from kafka_python_family import consumer_settings, describe_all, producer_settings


class Driver:
    """Has a coroutine for each command."""

    _producer: Any = None
    _consumer: Any = None

    async def open(self, command: Command) -> None:
        settings = producer_settings(command) | {"max_batch_size": 1 << 19}
        self._unflushed: list[asyncio.Future[object]] = []
        self._producer = AIOKafkaProducer(**settings | command["native"])
        await self._producer.start()

    async def send(self, command: Command) -> None:
        for record in command["records"]:
            queued = self._producer.send(**content(record), timestamp_ms=record["timestamp"])
            self._unflushed.append(await queued)

    async def flush(self, _: Command) -> list[str]:
        deliveries, self._unflushed = self._unflushed, []
        outcomes = await asyncio.gather(*deliveries, return_exceptions=True)
        return [str(it) for it in outcomes if isinstance(it, BaseException)]

    async def begin(self, _: Command) -> None:
        await self._producer.begin_transaction()

    async def commit(self, _: Command) -> None:
        await self._producer.commit_transaction()

    async def abort(self, _: Command) -> None:
        try:
            await self._producer.abort_transaction()
        except AssertionError as error:
            # This is how it says that an earlier error was fatal.
            raise KafkaError(str(error)) from error

    async def join(self, command: Command) -> None:
        await self._open_consumer(command, command["topic"])

    async def assign(self, command: Command) -> None:
        await self._open_consumer(command)
        partition = TopicPartition(command["topic"], 0)
        self._consumer.assign([partition])
        self._consumer.seek(partition, command["offset"])

    async def _open_consumer(self, command: Command, *topics: str) -> None:
        self._consumer = AIOKafkaConsumer(*topics, **consumer_settings(command) | command["native"])
        await self._consumer.start()

    async def poll(self, command: Command) -> list[Described]:
        received: list[Described] = []
        while len(received) < command["count"]:
            received += describe_all(await self._consumer.getmany(timeout_ms=1000))
        return received

    async def leave(self, _: Command) -> None:
        await self._consumer.commit()
        await self._consumer.stop()
        self._consumer = None

    async def close(self, _: Command) -> None:
        clients, self._producer, self._consumer = (self._producer, self._consumer), None, None
        for client in filter(None, clients):
            await client.stop()


class Blocking:
    """Runs a driver's coroutines on a loop that also goes on between commands."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def __getattr__(self, op: str) -> Callable[[Command], object]:
        method = getattr(self._driver, op)
        return lambda command: asyncio.run_coroutine_threadsafe(
            method(command), self._loop
        ).result()


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    serve(Blocking(Driver()), KafkaError)
