"""A bare Kafka client, for tests that must choose exact batches, sequences and retries.

It never retries or refreshes anything by itself. Messages are kio's, built from plain dictionaries.
"""

import dataclasses
import gzip
import io
import itertools
import socket
import struct
import typing
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import Any

from crc32c import crc32c
from kio.index import load_entity_schema, load_response_from_request
from kio.records.writers import write_signed_compact_bytes
from kio.serial import entity_reader, entity_writer
from kio.serial.writers import write_signed_varint, write_signed_varlong
from kio.static.constants import EntityType

from harness.records import Record
from rig.process import PATIENCE_S

BATCH_HEADER_BYTES = 61
_GZIP = 0x01
_TRANSACTIONAL = 0x10


def build(schema: Any, given: Mapping[str, Any]) -> Any:
    """A kio message from dictionaries and lists. Left out, an array is empty and a flag off."""
    values = dict(given)
    for field in dataclasses.fields(schema):
        kind = field.type
        if type(None) in typing.get_args(kind):
            kind = typing.get_args(kind)[0]
        if kind is bool:
            values.setdefault(field.name, False)
        elif typing.get_origin(kind) is tuple and (items := given.get(field.name, ())) is not None:
            item = typing.get_args(kind)[0]
            values[field.name] = tuple(build(item, i) if isinstance(i, dict) else i for i in items)
    return schema(**values)


def encode(header: Mapping[str, Any], message: Any) -> bytes:
    """A frame's content. `header` may hold more than this version of the header has room for."""
    schema = message.__header_schema__
    buffer = io.BytesIO()
    entity_writer(schema)(
        buffer, schema(**{f.name: header[f.name] for f in dataclasses.fields(schema)})
    )
    entity_writer(type(message))(buffer, message)
    return buffer.getvalue()


def decode(schema: Any, frame: bytes) -> tuple[Any, Any]:
    header, header_size = entity_reader(schema.__header_schema__)(frame, 0)
    message, size = entity_reader(schema)(frame, header_size)
    assert header_size + size == len(frame), f"bytes left over after a {schema.__name__}"
    return header, message


def read_frame(peer: socket.socket) -> bytes:
    def exactly(size: int) -> bytes:
        parts = []
        while size:
            if not (part := peer.recv(min(size, 1 << 20))):
                raise ConnectionResetError("the peer closed the connection")
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    return exactly(int.from_bytes(exactly(4)))


def sized(frame: bytes) -> bytes:
    return len(frame).to_bytes(4) + frame


@dataclasses.dataclass(frozen=True)
class Identity:
    producer_id: int = -1
    epoch: int = -1
    transactional_id: str | None = None


PLAIN = Identity()


def batch(
    records: Sequence[Record], sender: Identity = PLAIN, sequence: int = -1, gzipped: bool = False
) -> bytes:
    first_timestamp = records[0].timestamp
    body = io.BytesIO()
    for index, record in enumerate(records):
        write_signed_compact_bytes(body, _record(record, index, first_timestamp))
    checked = struct.pack(
        ">hiqqqhii",
        (_GZIP if gzipped else 0) | (_TRANSACTIONAL if sender.transactional_id else 0),
        len(records) - 1,
        first_timestamp,
        max(record.timestamp for record in records),
        sender.producer_id,
        sender.epoch,
        sequence,
        len(records),
    ) + (gzip.compress(body.getvalue(), 1, mtime=0) if gzipped else body.getvalue())
    return struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked


def _record(record: Record, index: int, first_timestamp: int) -> bytes:
    out = io.BytesIO()
    out.write(b"\0")
    write_signed_varlong(out, record.timestamp - first_timestamp)
    write_signed_varint(out, index)
    write_signed_compact_bytes(out, record.key)
    write_signed_compact_bytes(out, record.value)
    write_signed_varint(out, len(record.headers))
    for name, value in record.headers:
        write_signed_compact_bytes(out, name.encode(errors="surrogateescape"))
        write_signed_compact_bytes(out, value)
    return out.getvalue()


def produce_request(
    batches: Mapping[tuple[str, int], bytes],
    acks: int = -1,
    timeout_s: float = 60,
    transactional_id: str | None = None,
) -> dict[str, Any]:
    topics: dict[str, list[dict[str, Any]]] = {}
    for (topic, partition), records in batches.items():
        topics.setdefault(topic, []).append({"index": partition, "records": records})
    return {
        "transactional_id": transactional_id,
        "acks": acks,
        "timeout": timedelta(seconds=timeout_s),
        "topic_data": [{"name": name, "partition_data": data} for name, data in topics.items()],
    }


def fetch_request(topic_id: object, leader_epoch: int = -1, offset: int = 0) -> dict[str, Any]:
    partition = {
        "partition": 0,
        "current_leader_epoch": leader_epoch,
        "fetch_offset": offset,
        "partition_max_bytes": 64 << 20,
    }
    return {
        "max_wait": timedelta(0),
        "min_bytes": 0,
        "topics": [{"topic_id": topic_id, "partitions": [partition]}],
    }


class Connection:
    def __init__(self, address: str, client_id: str = "wire") -> None:
        host, port = address.split(":")
        self.socket = socket.create_connection((host, int(port)), PATIENCE_S)
        self._client_id = client_id
        self._correlation_ids = itertools.count(1)
        self._awaited: list[tuple[int, Any]] = []

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def frame(self, api: str, version: int, **fields: Any) -> bytes:
        """A request's bytes, which the caller must send before `receive`."""
        request = build(load_entity_schema(api, version, EntityType.request), fields)
        correlation_id = next(self._correlation_ids)
        if fields.get("acks") != 0:
            self._awaited.append((correlation_id, load_response_from_request(request)))
        header = {
            "request_api_key": request.__api_key__,
            "request_api_version": version,
            "correlation_id": correlation_id,
            "client_id": self._client_id,
        }
        return sized(encode(header, request))

    def send(self, api: str, version: int, **fields: Any) -> None:
        self.socket.sendall(self.frame(api, version, **fields))

    def receive(self) -> Any:
        correlation_id, schema = self._awaited.pop(0)
        header, response = decode(schema, read_frame(self.socket))
        assert header.correlation_id == correlation_id, "responses are out of order"
        return response

    def call(self, api: str, version: int, **fields: Any) -> Any:
        self.send(api, version, **fields)
        return self.receive()

    def metadata(self, *topics: str) -> Any:
        wanted = [{"name": topic, "topic_id": None} for topic in topics]
        return self.call("metadata", 12, topics=wanted)

    def brokers(self) -> dict[int, str]:
        return {node.node_id: address_of(node) for node in self.metadata().brokers}


def address_of(node: Any) -> str:
    return f"{node.host}:{node.port}"
