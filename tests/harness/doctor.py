"""`headgate doctor`, and a sidecar's gauges, as an operator reads them."""

import json
import os
import subprocess
from collections.abc import Mapping
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from rig.headgate import BINARY, Headgate

_SHARED = ("kafka", "listen", "registry_listen", "state_topic", "dead_letter_topic")


def run(
    gate: Headgate, *arguments: object, environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs the doctor with the settings of a sidecar, which need not be running."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("HEADGATE_")}
    shared = {f"HEADGATE_{name.upper()}": str(gate.flags[name]) for name in _SHARED}
    return subprocess.run(
        [BINARY, "doctor", *map(str, arguments)],
        env={**inherited, **shared, **(environment or {})},
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )


class Report:
    def __init__(
        self, gate: Headgate, *arguments: object, environment: Mapping[str, str] | None = None
    ) -> None:
        done = run(gate, "--json", *arguments, environment=environment)
        assert done.stdout, done.stderr
        self.json: dict[str, Any] = json.loads(done.stdout)
        self.findings: list[dict[str, Any]] = self.json["findings"]
        self.serious = {it["check"] for it in self.findings if it["severity"] == "serious"}
        assert self.json["version"] == 1
        assert done.returncode == bool(self.serious), done.stderr
        assert all(it["problem"] and it["fix"] for it in self.findings)

    def of(self, part: str, subject: str | None = None) -> dict[str, str]:
        """Each check's gravest severity, for a part or for one of its subjects."""
        return {
            it["check"]: it["severity"]
            for it in reversed(self.findings)
            if it["part"] == part and (subject is None or subject in it["subjects"])
        }

    def problem(self, check: str) -> str:
        return "\n".join(it["problem"] for it in self.findings if it["check"] == check)

    def remarks(self, heading: str) -> str:
        """What is `checked` or `unchecked`, one a line."""
        return "\n".join(it["what"] for it in self.json[heading])

    def parts(self, heading: str) -> set[str]:
        return {it["part"] for it in self.json[heading]}


def gauge(gate: Headgate, name: str, **labels: str) -> float | None:
    """The value of one series, or `None` if it is absent."""
    status, page = gate.probe("/metrics")
    assert status == 200, page
    for family in text_string_to_metric_families(page):
        for sample in family.samples:
            if sample.name == f"headgate_{name}" and sample.labels == labels:
                return sample.value
    return None
