"""Copies a release's topics from a lone broker to files, and from the files to another broker."""

import io
import itertools
import struct
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import timedelta
from typing import Any

from kio.schema.errors import ErrorCode

from harness import wire
from harness.raw_producer import RawProducer
from harness.records import Record
from harness.topics import Cluster
from release.folder import Json, Release, from_json, to_json
from rig.process import wait_for

_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")
_TRANSACTIONAL, _CONTROL = 0x10, 0x20
_TOPIC_RESOURCE = 2
# The fixtures only grow older, and Kafka must neither delete nor compact them for that.
_CENTURY_MS = 100 * 365 * 24 * 3600 * 1000
_AGELESS = {"retention.ms": -1, "segment.ms": _CENTURY_MS, "delete.retention.ms": _CENTURY_MS}


def create(kafka: Cluster, topics: Sequence[Json]) -> None:
    def one(topic: Json) -> None:
        kafka.create_topic(topic["name"], topic["partitions"], (), **_AGELESS | topic["settings"])

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(one, topics))


def delete(kafka: Cluster, topics: Sequence[Json]) -> None:
    names = [topic["name"] for topic in topics]
    names += [f"{name}.in-use" for name in names if name.endswith(".state")]
    with wire.Connection(kafka.bootstrap) as broker:

        def are_gone() -> bool:
            found = {it.error_code for it in broker.metadata(*names).topics}
            return found == {ErrorCode.unknown_topic_or_partition}

        broker.call("delete_topics", 5, topic_names=names, timeout=timedelta(seconds=60))
        wait_for("the release's topics to be deleted", are_gone)


def topic_id(kafka: Cluster, topic: str) -> Any:
    with wire.Connection(kafka.bootstrap) as broker:
        return broker.metadata(topic).topics[0].topic_id


def dump(kafka: Cluster, topic: Json) -> Iterator[Json]:
    """Every record, aborted ones too, with the facts of its batch; and every transaction's end."""
    kafka.stored(topic["name"])  # Waits for the last markers.
    records = kafka.stored(topic["name"], committed=False)
    for partition in range(topic["partitions"]):
        for batch in _batches(kafka, topic["name"], partition):
            first = int.from_bytes(batch[:8])
            flags, last, _, _, producer, epoch = struct.unpack_from(">hiqqqh", batch, 21)
            facts: Json = {"transaction": [producer, epoch]} if flags & _TRANSACTIONAL else {}
            if flags & _CONTROL:
                # The record's key ends in its type, and is followed by 8 bytes.
                marker = "commit" if batch[-9] else "abort"
                yield {"partition": partition, "offset": first, "marker": marker} | facts
            for record in records:
                if record.partition == partition and first <= record.offset <= first + last:
                    yield to_json(record) | {"batch": first, "codec": _CODECS[flags & 7]} | facts


def _batches(kafka: Cluster, topic: str, partition: int) -> Iterator[bytes]:
    request = wire.fetch_request(topic_id(kafka, topic))
    request["topics"][0]["partitions"][0]["partition"] = partition
    with wire.Connection(kafka.bootstrap) as broker:
        log = io.BytesIO(broker.call("fetch", 16, **request).responses[0].partitions[0].records)
    while start := log.read(12):
        yield start + log.read(int.from_bytes(start[8:]))


def load(kafka: Cluster, release: Release) -> None:
    """Puts each record back at its offset, in its batch and in its transaction.

    Only ids that Kafka hands out are replaced: a topic's in a mark, and a producer's in a letter.
    """
    topics = release.read("topics")
    logs = {it["name"]: release.read(f"topics/{it['name']}") for it in topics}
    # The tests' own producer has only gzip, so the broker applies any other codec.
    for_loading = {
        name: {"compression.type": line["codec"], "max.message.bytes": 1 << 20}
        for name, log in logs.items()
        for line in log
        if line.get("codec") in _CODECS[2:]
    }
    create(
        kafka,
        [it | {"settings": it["settings"] | for_loading.get(it["name"], {})} for it in topics],
    )
    ids = {it["id"]: str(topic_id(kafka, it["name"])) for it in topics}
    loader = _Loader(kafka, ids)
    # A letter names a producer of its topic, so that is loaded first.
    for is_late in (False, True):
        names = [name for name, log in logs.items() if any(map(_producer_of, log)) == is_late]
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(loader.load, names, [logs[name] for name in names]))
    for topic in topics:
        if topic["name"] in for_loading:
            usual = {"compression.type": "producer", "max.message.bytes": 1 << 20}
            _configure(kafka, topic["name"], usual | topic["settings"])


def _configure(kafka: Cluster, topic: str, settings: Json) -> None:
    texts = {name: str(value) for name, value in settings.items()}
    changes = [{"name": name, "config_operation": 0, "value": it} for name, it in texts.items()]
    resource = {"resource_type": _TOPIC_RESOURCE, "resource_name": topic, "configs": changes}
    with wire.Connection(kafka.bootstrap) as broker:
        broker.call("incremental_alter_configs", 1, resources=[resource])
    wait_for(f"{topic}'s settings", lambda: texts.items() <= kafka.config(topic).items())


def _producer_of(letter: Json) -> tuple[str, int, int] | None:
    headers = dict(letter.get("headers", ()))
    if "headgate.producer-id" not in headers:
        return None
    producer, epoch = headers["headgate.producer-id"], headers["headgate.producer-epoch"]
    return headers["headgate.topic"], int(producer), int(epoch)


class _Loader:
    def __init__(self, kafka: Cluster, topic_ids: dict[str, str]) -> None:
        self._kafka = kafka
        self._topic_ids = topic_ids
        self._producers: dict[tuple[str, int, int], wire.Identity] = {}

    def load(self, topic: str, log: list[Json]) -> None:
        has_transactions = any("transaction" in line for line in log)
        mode = "transactional" if has_transactions else "plain"
        batches = itertools.groupby(
            log, lambda it: (it["partition"], it.get("batch", it["offset"]))
        )
        with closing(RawProducer(self._kafka.bootstrap, topic, mode)) as producer:
            for (partition, offset), lines in batches:
                self._write(producer, topic, partition, offset, list(lines))

    def _write(
        self, producer: RawProducer, topic: str, partition: int, offset: int, lines: list[Json]
    ) -> None:
        first, is_gzipped = lines[0], lines[0].get("codec") == "gzip"
        if "transaction" in first:
            assert partition == 0, "transactions are loaded only on partition 0"
            recorded_id, recorded_epoch = first["transaction"]
            self._producers[topic, recorded_id, recorded_epoch] = producer.identity
            producer.begin()
        if "marker" in first:
            assert producer.end(first["marker"] == "commit") == ErrorCode.none
            request = wire.fetch_request(topic_id(self._kafka, topic), offset=offset)

            def is_written() -> bool:
                found = producer.connection.call("fetch", 16, **request).responses[0]
                return bool(found.partitions[0].high_watermark > offset)

            wait_for(f"the marker at {offset} of {topic}", is_written)
            return
        records = [self._record(line) for line in lines]
        if "transaction" in first:
            answer = producer.retry(producer.batch(records, is_gzipped))
        else:
            batch = {(topic, partition): wire.batch(records, gzipped=is_gzipped)}
            producer.connection.send("produce", 11, **wire.produce_request(batch))
            answer = producer.answer()
        assert (answer.error_code, answer.base_offset) == (ErrorCode.none, offset), (topic, answer)

    def _record(self, line: Json) -> Record:
        record = from_json(line)
        if record.value and (record.key or b"").startswith(b"resolved/"):
            value = record.value
            for old, new in self._topic_ids.items():
                value = value.replace(old.encode(), new.encode())
            return replace(record, value=value)
        if recorded := _producer_of(line):
            now = self._producers[recorded]
            ids = {
                "headgate.producer-id": b"%d" % now.producer_id,
                "headgate.producer-epoch": b"%d" % now.epoch,
            }
            return replace(record, headers=tuple((k, ids.get(k, v)) for k, v in record.headers))
        return record
