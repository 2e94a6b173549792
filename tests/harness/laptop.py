"""Commands as run by someone who knows only where a pipeline's state topic is."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from rig.headgate import BINARY, Headgate
from rig.process import PATIENCE_S


class Laptop:
    """`warnings` holds what the last command wrote to standard error."""

    def __init__(self, gate: Headgate, directory: Path) -> None:
        self.directory = directory
        self.warnings = ""
        self._environment = {
            **{k: v for k, v in os.environ.items() if not k.startswith("HEADGATE_")},
            "HEADGATE_KAFKA": str(gate.flags["kafka"]),
            "HEADGATE_STATE_TOPIC": gate.state_topic,
        }
        directory.mkdir(exist_ok=True)

    def run(self, *arguments: object, code: int | None = 0) -> str:
        """What the command prints: its standard output, or its errors if it cannot run."""
        done = subprocess.run(
            [BINARY, *map(str, arguments)],
            env=self._environment,
            cwd=self.directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
            check=False,
        )
        assert code in (None, done.returncode), done.stdout + done.stderr
        self.warnings = done.stderr
        return done.stderr if done.returncode == 2 else done.stdout

    def json(self, *arguments: object, code: int | None = 0) -> Any:
        return json.loads(self.run(*arguments, "--json", code=code))

    def replay(self, *arguments: object) -> tuple[int, list[str]]:
        """How many dead letters were replayed, and why any were left."""
        summary = self.json("replay", *arguments, code=None)
        return summary["replayed"], [left["cause"] for left in summary["left"]]

    def findings(self, check: str) -> list[Any]:
        return [it for it in self.json("doctor", code=None)["findings"] if it["check"] == check]
