"""Reads the commands that tests/harness/driver.py describes, and answers them."""

import json
import sys
from base64 import b64decode, b64encode
from collections.abc import Iterable
from typing import Any

Command = dict[str, Any]
Described = dict[str, Any]
Headers = Iterable[tuple[str, bytes | None]]


def serve(driver: object, reported: type[Exception]) -> None:
    """Calls the driver's method for each command. `reported` is the client's own kind of error."""
    for line in sys.stdin:
        command = json.loads(line)
        try:
            reply = {"ok": getattr(driver, command["op"])(command)}
        except reported as error:
            reply = {"error": str(error)}
        print(json.dumps(reply), flush=True)


def content(record: Described) -> dict[str, Any]:
    """The arguments that every client's way to send a record has in common."""
    return {
        "topic": record["topic"],
        "partition": record["partition"],
        "key": _decode(record["key"]),
        "value": _decode(record["value"]),
        "headers": [(header["key"], _decode(header["value"])) for header in record["headers"]],
    }


def describe(
    partition: int,
    offset: int,
    timestamp: int,
    key: bytes | None,
    value: bytes | None,
    headers: Headers,
) -> Described:
    return {
        "partition": partition,
        "offset": offset,
        "timestamp": timestamp,
        "key": _encode(key),
        "value": _encode(value),
        "headers": [{"key": name, "value": _encode(data)} for name, data in headers],
    }


def _decode(text: str | None) -> bytes | None:
    return None if text is None else b64decode(text)


def _encode(data: bytes | None) -> str | None:
    return None if data is None else b64encode(data).decode()
