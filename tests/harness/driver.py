"""One interface to the stock clients, each of which runs as a program in tests/clients.

A driver reads one JSON command a line and answers `{"ok": ...}` or `{"error": "..."}`. Bytes travel
as base64. It holds at most one producer and one consumer, and the methods below are its commands.
Only the drivers of `CLIENTS` have `seek` and `admin`.
"""

import json
import select
import subprocess
import uuid
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.records import Record
from rig import clients
from rig.process import PATIENCE_S, wait_for

# Most tests run on these three. Those in tests/e2e/clients run on all of `rig.clients.ALL`.
CLIENTS = ("java", "librdkafka", "franz-go")
MODES = clients.MODES
CODECS = clients.CODECS


class ClientError(Exception):
    """What the client library reported to its application."""


def _encode(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def _decode(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)


class Driver:
    def __init__(self, client: str, log: Path) -> None:
        self.client = client
        self.abilities = clients.ALL[client]
        self._log = log
        self._transactional = False
        self._start()

    def open(
        self,
        bootstrap: str,
        mode: str = "plain",
        codec: str = "none",
        acks: str = "all",
        native: Mapping[str, object] | None = None,
        transactional_id: str | None = None,
    ) -> None:
        """Opens the producer. `native` holds further settings; franz-go's is `AlwaysRetryEOF`."""
        assert mode in self.abilities.modes, f"{self.client} has no {mode} producer"
        self._transactional = mode == "transactional"
        self._call(
            "open",
            bootstrap=bootstrap,
            mode=mode,
            codec=codec,
            acks=acks,
            transactional_id=transactional_id or str(uuid.uuid4()),
            native=native or {},
        )

    def writable(self, records: Iterable[Record]) -> list[Record]:
        """The records, without their null headers if this client cannot write those."""
        if self.abilities.writes_null_headers:
            return list(records)
        return [
            replace(it, headers=tuple(header for header in it.headers if header[1] is not None))
            for it in records
        ]

    def send(self, topic: str, records: Iterable[Record], timestamps: bool = True) -> None:
        """Without `timestamps`, it is left to the client to set them."""
        described = [
            {
                "topic": topic,
                "partition": record.partition,
                "timestamp": record.timestamp if timestamps else None,
                "key": _encode(record.key),
                "value": _encode(record.value),
                "headers": [{"key": key, "value": _encode(data)} for key, data in record.headers],
            }
            for record in records
        ]
        self._call("send", records=described)

    def flush(self) -> None:
        """Waits for every record sent, and raises if any of them failed."""
        if failures := self._call("flush"):
            raise ClientError("; ".join(dict.fromkeys(failures)))

    def begin(self) -> None:
        self._call("begin")

    def commit(self) -> None:
        self._call("commit")

    def abort(self) -> None:
        self._call("abort")

    def abort_after_refusal(self) -> None:
        """Java reports a failed send before noting it, and keeps its epoch if the transaction is
        ending by then, by an abort or by a commit. kafka-python aborts by itself, and takes no
        command until it has a new epoch."""
        if self.client == "kafka-python":
            wait_for("the client's own abort", self._begins)
        if self.client == "java":
            wait_for("the client to note the failure", self._is_in_error_state)
            try:
                self.commit()
            except ClientError:
                pass
            else:
                raise AssertionError("a refused transaction was committed")
        self.abort()

    def _begins(self) -> bool:
        try:
            self.begin()
        except ClientError:
            return False
        return True

    def _is_in_error_state(self) -> bool:
        """Inside a transaction `begin` always fails, and changes nothing."""
        try:
            self.begin()
        except ClientError as error:
            return "we are in an error state" in str(error)
        raise AssertionError("no transaction was open")

    def produce(self, topic: str, records: Iterable[Record], timestamps: bool = True) -> None:
        """Sends and flushes, in a transaction of its own if the producer is transactional."""
        if self._transactional:
            self.begin()
        self.send(topic, records, timestamps)
        self.flush()
        if self._transactional:
            self.commit()

    def join(
        self,
        bootstrap: str,
        topic: str,
        group: str,
        native: Mapping[str, object] | None = None,
        committed: bool = True,
    ) -> None:
        """Opens a consumer in a group. It is `read_committed` if `committed`."""
        self._call(
            "join",
            bootstrap=bootstrap,
            topic=topic,
            group=group,
            native=native or {},
            committed=committed,
        )

    def assign(self, bootstrap: str, topic: str, offset: int = 0, committed: bool = True) -> None:
        """Opens a consumer of partition 0, in no group."""
        self._call(
            "assign",
            bootstrap=bootstrap,
            topic=topic,
            offset=offset,
            native={},
            committed=committed,
        )

    def poll(self, count: int) -> list[Record]:
        """Waits for at least `count` records."""
        return [
            Record(
                _decode(record["key"]),
                _decode(record["value"]),
                tuple((header["key"], _decode(header["value"])) for header in record["headers"]),
                record["timestamp"],
                record["partition"],
                record["offset"],
            )
            for record in self._call("poll", count=count)
        ]

    def poll_through(self, last: Record) -> list[Record]:
        """All that the consumer gets until it has had the key of `last`."""
        received: list[Record] = []
        while last.key not in [record.key for record in received]:
            received += self.poll(1)
        return received

    def seek(self, topic: str, offset: int) -> None:
        """Moves within partition 0, which the consumer must have polled."""
        self._call("seek", topic=topic, offset=offset)

    def leave(self) -> None:
        """Commits what was polled and leaves the group."""
        self._call("leave")

    def admin(self, op: str, bootstrap: str, **arguments: object) -> Any:
        """`brokers`, `create_topic`, `retention_ms` or `delete_topic`, on a new admin client."""
        return self._call(op, bootstrap=bootstrap, **arguments)

    def reset(self) -> None:
        """Drops the producer and consumer, by force if a command is still running."""
        if self._busy:
            self.close()
            self._start()
        else:
            self._call("close")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._busy = False
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self.abilities.command_line(),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )

    def _call(self, op: str, **arguments: object) -> Any:
        commands, replies = self._process.stdin, self._process.stdout
        assert commands
        assert replies
        self._busy = True
        print(json.dumps({"op": op, "client_id": self.client, **arguments}), file=commands)
        commands.flush()
        if not select.select([replies], [], [], PATIENCE_S)[0] or not (line := replies.readline()):
            raise TimeoutError(f"{self.client} did not finish `{op}`; see {self._log}")
        self._busy = False
        reply = json.loads(line)
        if "error" in reply:
            raise ClientError(reply["error"])
        return reply["ok"]
