"""A Kafka cluster as tests set it up and inspect it, always directly and never through headgate."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from typing import Any
from uuid import UUID

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from kio.schema.errors import ErrorCode

from harness import wire
from harness.records import DeadLetter, Record, join_chunks
from rig.headgate import Headgate
from rig.kafka import Kafka
from rig.process import PATIENCE_S, wait_for

_TOPIC_RESOURCE = 2
_serial = itertools.count(1)


def unique(stem: str) -> str:
    """A name fit for a topic or a group, which no other test has."""
    return f"{re.sub(r'[^A-Za-z0-9-]+', '-', stem).strip('-')[:120]}-{next(_serial)}"


class Cluster(Kafka):
    def create_topic(
        self,
        name: str,
        partitions: int = 1,
        replicas: Sequence[Sequence[int]] = (),
        **config: object,
    ) -> str:
        """`replicas` lists each partition's brokers, leader first. `a_b=1` sets `a.b`."""
        topic = {
            "name": name,
            "num_partitions": -1 if replicas else partitions,
            "replication_factor": -1,
            "assignments": [
                {"partition_index": index, "broker_ids": brokers}
                for index, brokers in enumerate(replicas)
            ],
            "configs": [
                {"name": key.replace("_", "."), "value": str(value)}
                for key, value in config.items()
            ],
        }
        answer = self._call("create_topics", 7, topics=[topic]).topics[0]
        assert answer.error_code == ErrorCode.none, answer
        wait_for(f"{name} to be served", lambda: self._end_offsets(name))
        return name

    def delete_topic(self, topic: str) -> None:
        patience = timedelta(seconds=PATIENCE_S)
        answer = self._call("delete_topics", 5, topic_names=[topic], timeout=patience)
        assert answer.responses[0].error_code == ErrorCode.none, answer
        self._wait_for_metadata()

    def add_partitions(self, topic: str, total: int) -> None:
        patience = timedelta(seconds=PATIENCE_S)
        growth = {"name": topic, "count": total, "assignments": None}
        self._call("create_partitions", 3, topics=[growth], timeout=patience, validate_only=False)
        wait_for("the new partitions", lambda: len(self._end_offsets(topic)) == total)

    def topic_id(self, topic: str) -> UUID:
        found: UUID = self._describe(topic).topic_id
        return found

    def config(self, topic: str) -> dict[str, str]:
        resource = {"resource_type": _TOPIC_RESOURCE, "resource_name": topic}
        answer = self._call(
            "describe_configs", 4, resources=[resource | {"configuration_keys": None}]
        )
        return {entry.name: entry.value for entry in answer.results[0].configs}

    def configure(self, topic: str, key: str, value: object) -> None:
        change = {"name": key, "config_operation": 0, "value": str(value)}
        resource = {"resource_type": _TOPIC_RESOURCE, "resource_name": topic, "configs": [change]}
        self._call("incremental_alter_configs", 1, resources=[resource])
        wait_for(f"{key} to change", lambda: self.config(topic)[key] == str(value))
        self._wait_for_metadata()

    def make_read_only(self, topic: str, user: str) -> None:
        """Lets everyone do everything to the topic, except that `user` may not write."""
        literal, allow, deny, everything, write = 3, 3, 2, 2, 4
        on_topic = {
            "resource_type": _TOPIC_RESOURCE,
            "resource_name": topic,
            "resource_pattern_type": literal,
            "host": "*",
        }
        rules = [
            on_topic | {"principal": "User:*", "operation": everything, "permission_type": allow},
            on_topic | {"principal": f"User:{user}", "operation": write, "permission_type": deny},
        ]
        results = self._call("create_acls", 3, creations=rules).results
        assert [result.error_code for result in results] == [ErrorCode.none] * 2
        self._wait_for_metadata()

    def lift_restrictions(self, topic: str) -> None:
        any_ = 1
        every_rule = {
            "resource_type_filter": _TOPIC_RESOURCE,
            "resource_name_filter": topic,
            "pattern_type_filter": any_,
            "principal_filter": None,
            "host_filter": None,
            "operation": any_,
            "permission_type": any_,
        }
        assert self._call("delete_acls", 3, filters=[every_rule]).filter_results[0].matching_acls
        self._wait_for_metadata()

    def expire(self, topic: str, before: int) -> None:
        """Moves the start of partition 0, as retention would."""
        patience = timedelta(seconds=PATIENCE_S)
        cut = {"name": topic, "partitions": [{"partition_index": 0, "offset": before}]}
        answer = self._call("delete_records", 2, self.leader(topic), topics=[cut], timeout=patience)
        assert answer.topics[0].partitions[0].low_watermark == before

    def leader(self, topic: str) -> int:
        return int(self._describe(topic).partitions[0].leader_id)

    def move_leader(self, topic: str, to: int) -> None:
        """Hands partition 0 to a broker, and waits until every running broker knows."""
        others = [node for node in self._describe(topic).partitions[0].replica_nodes if node != to]
        order = {"name": topic, "partitions": [{"partition_index": 0, "replicas": [to, *others]}]}
        self._call("alter_partition_reassignments", 0, topics=[order])

        def elected() -> bool:
            preferred = [{"topic": topic, "partitions": [0]}]
            self._call("elect_leaders", 2, election_type=0, topic_partitions=preferred)
            return all(
                self._describe(topic, node).partitions[0].leader_id == to
                for node, broker in self.brokers.items()
                if broker.process.running
            )

        wait_for(f"broker {to} to lead {topic}", elected)

    def first_batch(self, topic: str, offset: int = 0) -> bytes:
        """Partition 0's first batch from an offset on, as the broker stores it."""
        request = wire.fetch_request(self._describe(topic).topic_id, offset=offset)
        answer = self._call("fetch", 16, self.leader(topic), **request)
        stored: bytes = answer.responses[0].partitions[0].records
        return stored[: 12 + int.from_bytes(stored[8:12])]

    def stored(self, topic: str, committed: bool = True) -> list[Record]:
        """All that the topic holds now, by partition and offset, with chunks left as they are."""
        if self._describe(topic).error_code == ErrorCode.unknown_topic_or_partition:
            return []
        ends = wait_for(f"{topic}'s leaders", lambda: self._end_offsets(topic))
        if committed:
            # A commit is acknowledged before its markers are written.
            wait_for(f"transactions on {topic} to end", lambda: self._is_stable(topic, ends))
        consumer = Consumer(
            {
                "bootstrap.servers": self.bootstrap,
                "group.id": "inspector",
                "enable.auto.commit": False,
                "auto.offset.reset": "earliest",
                "enable.partition.eof": True,
                "check.crcs": True,
                "fetch.wait.max.ms": 5,
                "fetch.queue.backoff.ms": 5,
                "isolation.level": "read_committed" if committed else "read_uncommitted",
                "log_level": 0,
            }
        )
        try:
            return _read_to_end(consumer, topic, {index for index, end in ends.items() if end})
        finally:
            consumer.close()

    def records(self, topic: str) -> list[Record]:
        """The topic's committed records, with chunks joined."""
        return join_chunks(self.stored(topic))

    def dead_letters(self, gate: Headgate, topic: str) -> list[DeadLetter]:
        # Each chunk of a dead letter is stamped as it is written; the record's time is a header.
        stored = [replace(it, timestamp=-1) for it in self.stored(gate.dead_letter_topic)]
        letters = map(DeadLetter, join_chunks(stored))
        return [letter for letter in letters if letter["topic"] == topic]

    def _wait_for_metadata(self) -> None:
        # A broker applies metadata in order, so it has every earlier change once it serves this.
        self.create_topic(unique("barrier"))

    def _call(self, api: str, version: int, node: int = 1, **fields: Any) -> Any:
        with wire.Connection(self.brokers[node].address) as connection:
            return connection.call(api, version, **fields)

    def _describe(self, topic: str, node: int = 1) -> Any:
        with wire.Connection(self.brokers[node].address) as connection:
            return connection.metadata(topic).topics[0]

    def _is_stable(self, topic: str, ends: dict[int, int]) -> bool:
        stable = self._end_offsets(topic, committed=True)
        return bool(stable) and all(stable[index] >= end for index, end in ends.items())

    def _end_offsets(self, topic: str, committed: bool = False) -> dict[int, int]:
        """Empty while any partition has no leader that serves it."""
        ends = {}
        for partition in self._describe(topic).partitions:
            leader = self.brokers.get(partition.leader_id)
            if not leader or not leader.process.running:
                return {}
            latest = {"partition_index": partition.partition_index, "timestamp": -1}
            answer = self._call(
                "list_offsets",
                7,
                leader.node_id,
                replica_id=-1,
                isolation_level=int(committed),
                topics=[{"name": topic, "partitions": [latest]}],
            )
            if (found := answer.topics[0].partitions[0]).error_code != ErrorCode.none:
                return {}
            ends[found.partition_index] = found.offset
        return ends


def _read_to_end(consumer: Consumer, topic: str, unread: set[int]) -> list[Record]:
    consumer.assign([TopicPartition(topic, index, 0) for index in unread])
    records = []
    while unread:
        message: Any = consumer.poll(PATIENCE_S)
        if message is None:
            raise TimeoutError(f"reading {topic} stalled")
        if not message.error():
            headers = tuple(message.headers() or ())
            place = message.timestamp()[1], message.partition(), message.offset()
            records.append(Record(message.key(), message.value(), headers, *place))
        elif message.error().code() == KafkaError._PARTITION_EOF:
            unread.discard(message.partition())
        else:
            raise KafkaException(message.error())
    return sorted(records, key=lambda record: (record.partition, record.offset))
