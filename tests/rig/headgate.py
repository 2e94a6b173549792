"""A `headgate run` process, seen as an operator sees it: flags, signals, probes, metrics and logs.

The binary is `HEADGATE_BIN`, or the checkout's debug build.
"""

import os
import signal
from collections.abc import Mapping
from pathlib import Path

import httpx
import tomli_w
from prometheus_client.parser import text_string_to_metric_families

from rig import downloads
from rig.ports import HOST, Ports
from rig.process import Process

_DEBUG_BUILD = downloads.CHECKOUT / "target/debug/headgate"
BINARY = Path(os.environ.get("HEADGATE_BIN", _DEBUG_BUILD)).resolve()

_http = httpx.Client(timeout=60, trust_env=False)


class Headgate:
    """Each keyword is a flag: `memory_budget="32MiB"` passes `--memory-budget 32MiB`."""

    process: Process

    def __init__(self, home: Path, kafka: str, **flags: object) -> None:
        self.home = home
        self.policies = home / "policies"
        self.policies.mkdir(parents=True)
        self._ports = Ports()
        self.port = self._ports[2]
        self.bootstrap = f"{HOST}:{self.port}"
        self.admin_url = f"http://{HOST}:{self._ports[0]}"
        self.state_topic = str(flags.get("state_topic", "headgate.state"))
        self.dead_letter_topic = str(flags.get("dead_letter_topic", "headgate.dead-letters"))
        self.flags = {
            "kafka": kafka,
            "listen": self.bootstrap,
            "admin": f"{HOST}:{self._ports[0]}",
            "registry_listen": f"{HOST}:{self._ports[1]}",
            "policies": self.policies,
            **flags,
        }

    def launch(self, environment: Mapping[str, str] | None = None) -> None:
        if not BINARY.exists():
            raise RuntimeError(f"{BINARY} is missing: run `cargo build`, or set HEADGATE_BIN")
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in self.flags.items()]
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("HEADGATE_")}
        self.process = Process(
            [BINARY, "run", *flags],
            self.home / "headgate.log",
            cwd=self.home,
            env={**inherited, **(environment or {})},
        )

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        self.process.wait_for("headgate is ready", lambda: self.probe("/readyz")[0] == 200)

    def crash_and_restart(self) -> None:
        self.process.kill()
        self.start()

    def write_policy(self, name: str, policy: Mapping[str, object]) -> None:
        (self.policies / f"{name}.toml").write_text(tomli_w.dumps(policy))

    def reload_policies(self) -> None:
        def reloads() -> int:
            return self.log().count("policies reloaded")

        before = reloads()
        self.process.send(signal.SIGHUP)
        self.process.wait_for("the policies are reloaded", lambda: reloads() > before)

    def probe(self, path: str) -> tuple[int, str]:
        """The status and body of an admin endpoint; the status is 0 when nothing answers."""
        try:
            answer = _http.get(self.admin_url + path)
        except httpx.TransportError as error:
            return 0, str(error)
        return answer.status_code, answer.text

    def metric(self, name: str, **labels: str) -> float:
        """The sum of the samples that carry these labels."""
        text = _http.get(self.admin_url + "/metrics").raise_for_status().text
        # The parser is slow, and a shared sidecar has thousands of series.
        wanted = "\n".join(line for line in text.splitlines() if line.startswith(name))
        return sum(
            sample.value
            for family in text_string_to_metric_families(wanted)
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def log(self) -> str:
        return self.process.log.read_text(errors="replace")

    def close(self) -> None:
        if hasattr(self, "process"):
            self.process.kill()
        self._ports.release()
