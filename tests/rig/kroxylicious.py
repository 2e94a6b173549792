"""Kroxylicious with no filter, in front of a cluster of one broker."""

import json
import subprocess
from pathlib import Path

from rig import downloads
from rig.ports import HOST, Ports, accepts
from rig.process import Process


def _class_path() -> str:
    pom = downloads.TESTS / "rig/maven/kroxylicious.xml"
    source = downloads.TESTS / "rig/RunKroxylicious.java"

    def build(into: Path) -> None:
        downloads._copy_jars(pom, into)
        subprocess.run(["javac", "-proc:none", "-cp", f"{into}/*", "-d", into, source], check=True)

    home = downloads._built("kroxylicious", [pom, source], build)
    return f"{home}:{home}/*"


class Kroxylicious:
    def __init__(self, home: Path, kafka: str) -> None:
        home.mkdir(parents=True)
        self._ports = Ports()
        self.bootstrap = f"{HOST}:{self._ports[0]}"
        ports = {
            "bootstrapAddress": self.bootstrap,
            "nodeIdRanges": [{"name": "brokers", "start": 1, "end": 1}],
        }
        cluster = {
            "name": "rig",
            "targetCluster": {"bootstrapServers": kafka},
            "gateways": [{"name": "plain", "portIdentifiesNode": ports}],
        }
        configuration = json.dumps({"virtualClusters": [cluster]})
        # This JVM is measured, so it keeps its default compilers and heap.
        command = ["java", "-cp", _class_path(), "RunKroxylicious", configuration]
        self.process = Process(command, home / "kroxylicious.log")
        try:
            self.process.wait_for("Kroxylicious listens", lambda: accepts(self._ports[0]))
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self.process.kill()
        self._ports.release()
