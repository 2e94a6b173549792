"""One interface to the three stock clients, each of which runs as a program in tests/clients.

A driver reads one JSON command a line and answers `{"ok": ...}` or `{"error": "..."}`. Bytes travel
as base64. It holds at most one producer and one consumer, and the methods below are its commands.
"""

import json
import select
import subprocess
import sys
import uuid
from base64 import b64decode, b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from harness.records import Record
from rig import downloads
from rig.jvm import java
from rig.process import PATIENCE_S, wait_for

CLIENTS = ("java", "librdkafka", "franz-go")
MODES = ("plain", "idempotent", "transactional")
CODECS = ("gzip", "snappy", "lz4", "zstd")


class ClientError(Exception):
    """What the client library reported to its application."""


def _command_line(client: str) -> list[str]:
    if client == "java":
        return java(downloads.java_driver_class_path(), "Driver", heap="2g")
    if client == "franz-go":
        return [str(downloads.franz_go_driver())]
    return [sys.executable, str(downloads.TESTS / "clients/librdkafka/main.py")]


def _encode(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()


def _decode(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)


class Driver:
    def __init__(self, client: str, log: Path) -> None:
        self.client = client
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

    def send(self, topic: str, records: Iterable[Record]) -> None:
        described = [
            {
                "topic": topic,
                "partition": record.partition,
                "timestamp": record.timestamp,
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
        ending by then, by an abort or by a commit."""
        if self.client == "java":
            wait_for("the client to note the failure", self._is_in_error_state)
            try:
                self.commit()
            except ClientError:
                pass
            else:
                raise AssertionError("a refused transaction was committed")
        self.abort()

    def _is_in_error_state(self) -> bool:
        """Inside a transaction `begin` always fails, and changes nothing."""
        try:
            self.begin()
        except ClientError as error:
            return "we are in an error state" in str(error)
        raise AssertionError("no transaction was open")

    def produce(self, topic: str, records: Iterable[Record]) -> None:
        """Sends and flushes, in a transaction of its own if the producer is transactional."""
        if self._transactional:
            self.begin()
        self.send(topic, records)
        self.flush()
        if self._transactional:
            self.commit()

    def join(
        self, bootstrap: str, topic: str, group: str, native: Mapping[str, object] | None = None
    ) -> None:
        """Opens a `read_committed` consumer in a group."""
        self._call("join", bootstrap=bootstrap, topic=topic, group=group, native=native or {})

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
                _command_line(self.client),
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
