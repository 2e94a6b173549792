"""A producer for one partition that sends exactly the batches it is told to."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from kio.schema.errors import ErrorCode

from harness import wire
from harness.records import Record
from rig.process import wait_for


class RawProducer:
    """`mode` is `plain`, `idempotent` or `transactional`; the last needs a lone broker."""

    def __init__(self, bootstrap: str, topic: str, mode: str = "plain") -> None:
        self.produce_version = 11
        self._bootstrap = bootstrap
        self._topic = topic
        self.identity = wire.PLAIN
        self._next_sequence = 0
        self._connect()
        if mode != "plain":
            self._initialise(topic if mode == "transactional" else None)

    def reconnect(self) -> None:
        self.close()
        self._connect()

    def move_to(self, bootstrap: str) -> None:
        self._bootstrap = bootstrap
        self.reconnect()

    def close(self) -> None:
        self.connection.socket.close()

    def batch(self, records: Sequence[Record], gzipped: bool = False) -> bytes:
        """The next batch in sequence."""
        sequence = -1 if self.identity == wire.PLAIN else self._next_sequence
        self._next_sequence += len(records)
        return wire.batch(records, self.identity, sequence, gzipped)

    def rewind(self, to: int) -> None:
        self._next_sequence = to

    def send(self, batch: bytes, timeout_s: float = 60, acks: int = -1) -> None:
        self.send_all([batch], timeout_s, acks)

    def send_all(self, batches: Sequence[bytes], timeout_s: float = 60, acks: int = -1) -> None:
        """A request for each, all in one write."""
        frames = []
        for batch in batches:
            request = wire.produce_request(
                {(self._topic, 0): batch}, acks, timeout_s, self.identity.transactional_id
            )
            frames.append(self.connection.frame("produce", self.produce_version, **request))
        self.connection.socket.sendall(b"".join(frames))

    def answer(self) -> Any:
        return self.connection.receive().responses[0].partition_responses[0]

    def attempt(self, batch: bytes, timeout_s: float = 60) -> Any:
        self.send(batch, timeout_s)
        return self.answer()

    def produce(self, records: Sequence[Record]) -> Any:
        """Sends one batch, which must be acknowledged at the first attempt."""
        answer = self.attempt(self.batch(records))
        assert answer.error_code == ErrorCode.none, answer
        return answer

    def retry(self, batch: bytes) -> Any:
        """Sends a batch again and again, as a stock client would, until it is acknowledged."""

        def acknowledged() -> Any:
            try:
                answer = self.attempt(batch)
            except ConnectionError:
                self.reconnect()
                return None
            assert answer.error_code == ErrorCode.none or answer.error_code.retriable, answer
            return answer if answer.error_code == ErrorCode.none else None

        return wait_for("an acknowledgement", acknowledged)

    def begin(self) -> None:
        def joined() -> bool:
            answer = self.connection.call(
                "add_partitions_to_txn",
                3,
                v3_and_below_transactional_id=self.identity.transactional_id,
                v3_and_below_producer_id=self.identity.producer_id,
                v3_and_below_producer_epoch=self.identity.epoch,
                v3_and_below_topics=[{"name": self._topic, "partitions": [0]}],
            )
            partition = answer.results_by_topic_v3_and_below[0].results_by_partition[0]
            return bool(partition.partition_error_code == ErrorCode.none)

        wait_for("the partition to join the transaction", joined)

    def end(self, commit: bool) -> Any:
        answer = self.connection.call(
            "end_txn",
            3,
            transactional_id=self.identity.transactional_id,
            producer_id=self.identity.producer_id,
            producer_epoch=self.identity.epoch,
            committed=commit,
        )
        return answer.error_code

    def _connect(self) -> None:
        with wire.Connection(self._bootstrap) as seed:
            leader = seed.metadata(self._topic).topics[0].partitions[0].leader_id
            self.connection = wire.Connection(seed.brokers()[leader])

    def _initialise(self, transactional_id: str | None) -> None:
        def issued() -> Any:
            if transactional_id:
                self.connection.call("find_coordinator", 3, key=transactional_id, key_type=1)
            answer = self.connection.call(
                "init_producer_id",
                4,
                transactional_id=transactional_id,
                transaction_timeout=timedelta(minutes=5),
            )
            return answer if answer.error_code == ErrorCode.none else None

        answer = wait_for("a producer id", issued)
        self.identity = wire.Identity(answer.producer_id, answer.producer_epoch, transactional_id)
