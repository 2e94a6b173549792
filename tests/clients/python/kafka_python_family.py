"""What kafka-python has in common with aiokafka, which was derived from it."""

from typing import Any

from commands import Command, Described, describe


def _connection(command: Command) -> dict[str, Any]:
    return {"bootstrap_servers": command["bootstrap"], "client_id": command["client_id"]}


def producer_settings(command: Command) -> dict[str, Any]:
    settings = _connection(command) | {
        "acks": "all" if command["acks"] == "all" else int(command["acks"]),
        "compression_type": None if command["codec"] == "none" else command["codec"],
        "enable_idempotence": command["mode"] != "plain",
        "linger_ms": 100,
        "max_request_size": 160 << 20,
    }
    if command["mode"] == "transactional":
        settings["transactional_id"] = command["transactional_id"]
    return settings


def consumer_settings(command: Command) -> dict[str, Any]:
    return _connection(command) | {
        "group_id": command.get("group"),
        "auto_offset_reset": "earliest",
        "enable_auto_commit": False,
        "fetch_max_wait_ms": 100,
        "isolation_level": "read_committed" if command["committed"] else "read_uncommitted",
    }


def describe_all(by_partition: dict[Any, list[Any]]) -> list[Described]:
    return [
        describe(it.partition, it.offset, it.timestamp, it.key, it.value, it.headers)
        for records in by_partition.values()
        for it in records
    ]
