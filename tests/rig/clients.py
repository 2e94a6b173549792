"""The stock clients: what each can do, and how its program in tests/clients is started."""

import sys
from collections.abc import Callable
from dataclasses import dataclass

from rig import downloads
from rig.jvm import java

MODES = ("plain", "idempotent", "transactional")
CODECS = ("gzip", "snappy", "lz4", "zstd")


@dataclass(frozen=True)
class Client:
    # Installs the program, if this is its first use.
    command_line: Callable[[], list[str]]
    modes: tuple[str, ...] = MODES
    codecs: tuple[str, ...] = CODECS
    writes_null_headers: bool = True
    # Whether its consumer can ask for `read_committed`.
    reads_committed: bool = True
    needs_go: bool = False


def _java() -> list[str]:
    return java(downloads.java_driver_class_path(), "Driver", heap="2g")


def _go(client: str, modfile: str = "go.mod") -> Callable[[], list[str]]:
    return lambda: [str(downloads.go_driver(client, modfile))]


def _python(script: str, packages: str | None = None) -> Callable[[], list[str]]:
    def command_line() -> list[str]:
        path = ["env", f"PYTHONPATH={downloads.python_client(packages)}"] if packages else []
        return [*path, sys.executable, str(downloads.TESTS / "clients/python" / script)]

    return command_line


ALL = {
    "java": Client(_java),
    "librdkafka": Client(_python("drive_librdkafka.py")),
    "franz-go": Client(_go("franz-go"), needs_go=True),
    "sarama": Client(_go("sarama"), needs_go=True),
    "kafka-go": Client(_go("kafka-go"), modes=("plain",), needs_go=True),
    "kafkajs": Client(
        lambda: ["node", str(downloads.kafkajs_driver())],
        codecs=("gzip",),
        writes_null_headers=False,
    ),
    "aiokafka": Client(_python("drive_aiokafka.py", "aiokafka")),
    "kafka-python": Client(
        _python("drive_kafka_python.py", "kafka-python"), writes_null_headers=False
    ),
    # Unlike later releases, this one gives a record a new timestamp after a broken connection.
    "sarama-1.46": Client(_go("sarama", "sarama-1.46.mod"), needs_go=True),
    # Unlike later releases, this one gives transaction markers to the application as records.
    "kafka-python-2.0": Client(
        _python("drive_kafka_python.py", "kafka-python-2.0"),
        modes=("plain",),
        writes_null_headers=False,
        reads_committed=False,
    ),
}
