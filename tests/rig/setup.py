"""Fetches and builds, ahead of the tests, the parts that they would otherwise get on first use."""

import os
import subprocess
import tempfile
from contextlib import closing
from pathlib import Path
from unittest import mock

from rig import clients, downloads, jvm, mysql, s3, validators
from rig.connect import Connect
from rig.kafka import Kafka


def quick() -> None:
    downloads.java_driver_class_path()
    downloads.java_driver_class_path(downloads.JAVA_PRODUCER)


def everything() -> None:
    quick()
    downloads.connect_plugins()
    downloads.chdb()
    for client in clients.ALL.values():
        client.command_line()
    validators.from_pypi("hadolint")
    validators.compose()
    s3.program()
    if mysqld := mysql.program():
        mysql.empty_data(mysqld)
    downloads.build_once(jvm.class_archive().parent, _archive_classes)


def _archive_classes(into: Path) -> None:
    """Archives the classes that a broker and a worker load, which halves the cost of each start."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch)
        with (
            mock.patch.dict(os.environ, JDK_JAVA_OPTIONS=f"-XX:DumpLoadedClassList={home}/%p.lst"),
            closing(Kafka(home / "kafka")) as kafka,
        ):
            Connect(home / "connect", kafka.bootstrap).close()
        # A killed JVM may leave half a last line, and each list has ids of its own.
        lines = (line for it in home.glob("*.lst") for line in it.read_text().splitlines()[:-1])
        classes = dict.fromkeys(line.split(" id: ")[0] for line in lines if " source: " not in line)
        (home / "classes").write_text("".join(f"{name}\n" for name in classes))
        files = [
            f"-XX:SharedClassListFile={home / 'classes'}",
            f"-XX:SharedArchiveFile={into / jvm.class_archive().name}",
        ]
        quiet = ["-Xlog:disable", "-Xlog:all=error:stderr"]
        dump = ["java", "-Xshare:dump", *quiet, *files, "-cp", downloads.kafka_class_path()]
        subprocess.run(dump, check=True)
