"""A consumer that sends one Fetch at a time, and shows every batch that it gets."""

import struct
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from kio.records.readers import read_signed_compact_string_as_bytes_nullable
from kio.schema.errors import ErrorCode
from kio.serial.readers import read_signed_varint, read_signed_varlong

from harness import wire
from harness.records import Record
from rig.process import wait_for

_CONTROL = 0x20


@dataclass(frozen=True)
class Batch:
    """An uncompressed batch, with its first record's key and value."""

    partition: int
    offset: int
    next_offset: int
    is_marker: bool
    key: bytes | None
    value: bytes | None

    def __repr__(self) -> str:
        return f"<{self.key!r} {self.partition}@{self.offset}>"


def contents(items: list[Batch] | list[Record]) -> list[tuple[bytes | None, int]]:
    """What batches of one record and records can be compared by."""
    return [(item.key, hash(item.value)) for item in items]


def _batches(partition: int, data: bytes) -> Iterator[Batch]:
    while len(data) >= 12 and len(data) >= (size := 12 + int.from_bytes(data[8:12])):
        offset, attributes, last_delta, count = struct.unpack_from(">q13xhi30xi", data)
        assert count > 0, "some clients fail at an empty batch"
        at = wire.BATCH_HEADER_BYTES
        at += read_signed_varint(data, at)[1] + 1
        at += read_signed_varlong(data, at)[1]
        at += read_signed_varint(data, at)[1]
        key, key_size = read_signed_compact_string_as_bytes_nullable(data, at)
        value, _ = read_signed_compact_string_as_bytes_nullable(data, at + key_size)
        next_offset = offset + last_delta + 1
        yield Batch(partition, offset, next_offset, bool(attributes & _CONTROL), key, value)
        data = data[size:]


class RawConsumer:
    """Reads from broker 1. `fields` are further fields of each request."""

    def __init__(
        self,
        bootstrap: str,
        topic: str,
        version: int = 12,
        offsets: Mapping[int, int] | None = None,
        session: bool = False,
        **fields: Any,
    ) -> None:
        self.offsets = dict(offsets or {0: 0})
        # The last response, and what it said of each partition.
        self.response: Any = None
        self.answers: dict[int, Any] = {}
        self._version = version
        self._fields = {"max_wait": timedelta(milliseconds=100), "min_bytes": 1, **fields}
        self._session = (0, 0) if session else None
        self._told: dict[int, int] = {}
        with wire.Connection(bootstrap) as seed:
            self._address = seed.brokers()[1]
            by_id = {"topic_id": seed.metadata(topic).topics[0].topic_id}
        self._topic = by_id if version >= 13 else {"topic": topic}
        self._connection = wire.Connection(self._address, "raw-consumer")

    def reconnect(self) -> None:
        self.close()
        self._connection = wire.Connection(self._address, "raw-consumer")

    def close(self) -> None:
        self._connection.socket.close()

    def fetch(self) -> list[Batch]:
        """Sends one request, and moves past the batches that come."""
        partitions = [
            {"partition": index, "fetch_offset": offset, "partition_max_bytes": 1 << 20}
            for index, offset in self.offsets.items()
            if self._told.get(index) != offset
        ]
        topics = [self._topic | {"partitions": partitions}] if partitions else []
        request: dict[str, Any] = {"topics": topics}
        if self._session:
            request |= dict(zip(("session_id", "session_epoch"), self._session, strict=True))
        self.response = self._connection.call("fetch", self._version, **self._fields, **request)
        if self._session and self.response.session_id:
            self._session = (self.response.session_id, self._session[1] + 1)
            self._told = dict(self.offsets)
        elif self._session:
            self._session, self._told = (0, 0), {}
        self.answers = {
            answer.partition_index: answer
            for topic in self.response.responses
            for answer in topic.partitions
        }
        batches = []
        for index, answer in self.answers.items():
            whole = list(_batches(index, answer.records or b""))
            assert whole or not answer.records, "part of a batch says that a limit is too low"
            assert not whole or whole[0].next_offset > self.offsets[index], "it is behind"
            if whole:
                self.offsets[index] = whole[-1].next_offset
            batches += whole
        return batches

    def read(self, count: int) -> list[Batch]:
        """Fetches until at least `count` batches have come, with no error on the way."""
        batches: list[Batch] = []

        def has_enough() -> bool:
            batches.extend(self.fetch())
            assert {it.error_code for it in self.answers.values()} <= {ErrorCode.none}
            return len(batches) >= count

        wait_for(f"{count} batches", has_enough)
        return batches

    def read_to_end(self, partition: int = 0) -> list[Batch]:
        """Fetches until a response says that the partition has no more for this consumer."""
        batches: list[Batch] = []

        def is_at_end() -> bool:
            batches.extend(self.fetch())
            answer = self.answers.get(partition)
            return bool(answer and answer.last_stable_offset == self.offsets[partition])

        wait_for("the partition's end", is_at_end)
        return batches
