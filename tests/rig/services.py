"""The other containers of deploy/, played by the rig's own programs with the stated settings.

Each function does what its image's entry point does with that environment and command.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import psycopg

from rig import downloads
from rig.jvm import java
from rig.network import Network
from rig.process import Process, write_properties

_JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"
_CONNECT_VARIABLES = {
    "BOOTSTRAP_SERVERS": "bootstrap.servers",
    "GROUP_ID": "group.id",
    "CONFIG_STORAGE_TOPIC": "config.storage.topic",
    "OFFSET_STORAGE_TOPIC": "offset.storage.topic",
    "STATUS_STORAGE_TOPIC": "status.storage.topic",
}


@contextmanager
def running(process: Process, stop: signal.Signals = signal.SIGKILL) -> Iterator[Process]:
    try:
        yield process
    finally:
        process.stop(stop)


@contextmanager
def kafka(home: Path, network: Network, environment: Mapping[str, str]) -> Iterator[Process]:
    """apache/kafka, whose own class turns the environment into settings and formats the disk."""
    home.mkdir()
    variables = {**environment, "KAFKA_LOG_DIRS": str(home / "data"), "PATH": os.environ["PATH"]}
    setup = java(downloads.kafka_class_path(), "kafka.docker.KafkaDockerWrapper", "256m", "warn")
    folders = ["-D", str(home / "none"), "-M", str(home / "none"), "-F", str(home)]
    subprocess.run(network.with_hosts([*setup, "setup", *folders]), env=variables, check=True)
    server = [*java(downloads.kafka_class_path(), "kafka.Kafka", "1g"), f"{home}/server.properties"]
    with running(Process(network.with_hosts(server), home / "kafka.log")) as process:
        yield process


@contextmanager
def connect(home: Path, network: Network, environment: Mapping[str, str]) -> Iterator[Process]:
    """quay.io/debezium/connect."""
    home.mkdir()
    settings: dict[str, object] = {
        "key.converter": _JSON_CONVERTER,
        "value.converter": _JSON_CONVERTER,
        "plugin.path": downloads.connect_plugins(),
        "plugin.discovery": "service_load",
    }
    variables = dict(environment)
    heap = variables.pop("HEAP_OPTS").removeprefix("-Xmx")
    for name, value in variables.items():
        spelled_out = name.removeprefix("CONNECT_").lower().replace("_", ".")
        settings[spelled_out if name.startswith("CONNECT_") else _CONNECT_VARIABLES[name]] = value
    write_properties(home / "worker.properties", settings)
    main = "org.apache.kafka.connect.cli.ConnectDistributed"
    worker = [*java(downloads.kafka_class_path(), main, heap), f"{home}/worker.properties"]
    with running(Process(network.with_hosts(worker), home / "connect.log")) as process:
        yield process


@contextmanager
def postgres(
    home: Path, environment: Mapping[str, str], command: Sequence[str], script: Path
) -> Iterator[psycopg.Connection[tuple[object, ...]]]:
    """The official image. Gives a connection to its database, once `script` has run there."""
    home.mkdir()
    password, database = environment["POSTGRES_PASSWORD"], environment["POSTGRES_DB"]
    programs = downloads.postgres_bin()
    # The server refuses to run as root, and another account cannot enter pytest's folders.
    with tempfile.TemporaryDirectory(prefix="headgate-postgres-") as folder:
        shutil.chown(folder, "nobody")
        Path(folder, "password").write_text(password)
        options = ["--auth=scram-sha-256", "--username=postgres", "--pwfile=password", "--no-sync"]
        initdb = [str(programs / "initdb"), *options, "--encoding=UTF8", "--no-locale", "data"]
        subprocess.run(initdb, check=True, cwd=folder, user="nobody")
        server = [str(programs / command[0]), *command[1:], "-D", "data", "-h", "0.0.0.0", "-k", ""]
        process = Process(server, home / "postgres.log", cwd=folder, user="nobody")
        with running(process, signal.SIGQUIT):
            ready = [str(programs / "pg_isready"), "--quiet", "--host=127.0.0.1"]
            process.wait_for("PostgreSQL is up", lambda: not subprocess.call(ready))
            url = f"postgresql://postgres:{password}@127.0.0.1"
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute(f"CREATE DATABASE {database}")
            with psycopg.connect(f"{url}/{database}", autocommit=True) as connection:
                connection.execute(script.read_text())
                yield connection
