"""Java commands, tuned for a quick start on few cores."""

import functools
import subprocess
from pathlib import Path

from rig import downloads


@functools.cache
def class_archive() -> Path:
    """Where `rig.setup` keeps Kafka's classes, parsed and verified. It suits one JDK only."""
    version = subprocess.run(["java", "-version"], check=True, capture_output=True).stderr
    home = downloads.home_of("classes", version + downloads.kafka_class_path().encode())
    return home / "kafka.jsa"


def java(class_path: str, main: str, heap: str, log_level: str = "info") -> list[str]:
    can_share = class_path.startswith(downloads.kafka_class_path()) and class_archive().exists()
    return [
        "java",
        f"-Xmx{heap}",
        *([f"-XX:SharedArchiveFile={class_archive()}"] if can_share else []),
        "-XX:+UseSerialGC",
        "-XX:TieredStopAtLevel=1",
        "-XX:-UsePerfData",
        # The JVM's own warnings would go to standard output, where a driver answers.
        "-Xlog:disable",
        "-Xlog:all=warning:stderr",
        "-Djava.net.preferIPv4Stack=true",
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
        "-cp",
        class_path,
        main,
    ]
