"""Types the commands of a page of the manual at a pipeline with a held table.

The pipeline has the manual's own addresses, so it lives in a `Network`. A command that names
anything else is not run, and `obstacle` says why.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import tomllib
from contextlib import closing
from pathlib import Path

from harness import manual
from harness.events import avro, avro_schema, bad, record
from harness.operator import changes
from harness.raw_producer import RawProducer
from harness.registry_port import RegistryPort
from harness.topics import Cluster, unique
from rig.downloads import CHECKOUT
from rig.headgate import BINARY, Headgate
from rig.kafka import Broker
from rig.network import Network
from rig.process import PATIENCE_S, Process
from rig.services import running

HOSTS = {"kafka": "127.0.0.1"}
ORDERS, PAYMENTS = "shop.public.orders", "shop.public.payments"

_ADDRESS = re.compile(r"(localhost|127\.0\.0\.1|kafka):9092|(localhost|127\.0\.0\.1):919[012]")
_NEEDS = {
    r"--(kafka-.*|tls-.*)": "a secured cluster",
    r"--postgres.*": "a database",
    r"--connect(-.*)?": "Kafka Connect",
    r"--registry": "an outside registry",
    r"--store": "object storage",
    r"--(state|dead-letter)-topic": "another pipeline",
    r"--console": "someone to end it",
}
_TAKES_A_PATH = re.compile(r"--(.*-file|file|config|connector|policies|schemas|registry-dump)")


class ClusterOn9092(Cluster):
    def _settings_of(self, broker: Broker) -> dict[str, object]:
        broker.port, broker.address = 9092, "127.0.0.1:9092"
        return super()._settings_of(broker)


class Typist:
    """`shop.public.orders` has a change that holds three events, and payments a broken record."""

    def __init__(self, home: Path, network: Network, kafka: Cluster, page: Path) -> None:
        self._network = network
        self._change_id = ""
        self.folder = home / "folder"
        self._write_files(page)
        own = {"state_topic": unique("state"), "dead_letter_topic": unique("dead-letters")}
        ports = {"admin": 9190, "registry_listen": 9191, "listen": 9192}
        addresses = {flag: f"127.0.0.1:{port}" for flag, port in ports.items()}
        self.gate = Headgate(home / "sidecar", kafka.bootstrap, **own, **addresses)
        self.gate.bootstrap = addresses["listen"]
        self.gate.admin_url = f"http://{addresses['admin']}"
        self._environment = {
            "PATH": os.environ["PATH"],
            "USER": "operator",
            "HEADGATE_KAFKA": kafka.bootstrap,
            **{f"HEADGATE_{name.upper()}": topic for name, topic in own.items()},
        }

    def _prepare(self) -> None:
        """Done just before the first command runs, since some pages have none that can."""
        if self._change_id:
            return
        self.gate.start()
        with closing(RawProducer(self.gate.bootstrap, ORDERS)) as producer:
            for kind, totals in (("int", [1]), ("string", ["2", "3", "4"])):
                schema = avro_schema(total=kind)
                id_ = RegistryPort(self.gate).register(f"{ORDERS}-value", schema)
                rows = [record(int(str(it)), avro(id_, schema, {"total": it})) for it in totals]
                producer.produce(rows)
        with closing(RawProducer(self.gate.bootstrap, PAYMENTS)) as producer:
            producer.produce([bad(7)])
        [change] = changes(self.gate, "list")
        self._change_id = change["id"]

    def close(self) -> None:
        self.gate.close()

    def obstacle(self, arguments: list[str], command: manual.Command) -> str | None:
        """What the pipeline lacks for this command, if anything."""
        words = [part for word in arguments for part in _split_flag(word)]
        for name, value in command.variables.items():
            if name.startswith("HEADGATE_"):
                words += ["--" + name.removeprefix("HEADGATE_").lower().replace("_", "-"), value]
        if "--config" in words and (file := self.folder / _after("--config", words)).is_file():
            for key, value in tomllib.loads(file.read_text()).items():
                words += [f"--{key}", ",".join(value) if isinstance(value, list) else str(value)]
        for before, word in zip(["", *words], words, strict=False):
            for flag, need in _NEEDS.items():
                if re.fullmatch(flag, word):
                    return need
            if "$" in word or re.fullmatch(r"[A-Z_]+|[0-9a-f]{32}", word):
                return f"a value for {word}"
            for address in re.findall(r"[\w.\-\]]+:\d+|\w+://[^/:]+(?=/|$)", word):
                if not _ADDRESS.fullmatch(address):
                    return f"the address {address}"
            is_path = (
                _TAKES_A_PATH.fullmatch(before)
                or re.search(r"/|\.(avsc|jsonl?|proto)$", word)
                or (before in ("events", "policies") and not word.startswith("--"))
            )
            if is_path and not (word[0] != "/" and (self.folder / word).exists()):
                return f"the file {word}"
            if before in ("--topic", "tail") and word not in (ORDERS, PAYMENTS):
                return f"the topic {word}"
        return "another program's output" if command.reads_input else None

    def headgate(self, arguments: list[str], command: manual.Command) -> tuple[int, str]:
        """Its status and its output. A sidecar is stopped once it is ready, and so is a `tail`."""
        if arguments[0] == "run":
            return self._sidecar(arguments, command)
        ends = ["--exit"] if arguments[0] == "tail" and "--exit" not in arguments else []
        return self.run([str(BINARY), *arguments, *ends], command)

    def run(self, words: list[str], command: manual.Command) -> tuple[int, str]:
        self._prepare()
        done = subprocess.run(
            self._network.with_hosts(
                [re.sub(r"\b[0-9a-f]{12}\b", self._change_id, it) for it in words]
            ),
            cwd=self.folder,
            env=self._environment | command.variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        if command.output_file and re.fullmatch(r"[\w.\-]+", command.output_file):
            (self.folder / command.output_file).write_text(done.stdout)
        return done.returncode, done.stdout + (done.stderr if done.returncode else "")

    def edit(self, name: str) -> None:
        """Corrects the broken payment in an exported file."""
        file = self.folder / name
        assert '"text 7"' in file.read_text()
        file.write_text(file.read_text().replace('"text 7"', "7"))

    def _sidecar(self, arguments: list[str], command: manual.Command) -> tuple[int, str]:
        self._prepare()
        self.gate.process.kill()
        words = self._network.with_hosts([BINARY, *arguments])
        variables = self._environment | command.variables
        with running(Process(words, self.folder / "run.log", cwd=self.folder, env=variables)) as it:
            it.wait_for("it is ready", lambda: self.gate.probe("/readyz")[0] == 200)
            status = it.stop(signal.SIGTERM)
        self.gate.start()
        return status, it.log.read_text()

    def _write_files(self, page: Path) -> None:
        """Those that pages take for granted, and the page's TOML blocks that open with a name."""
        note = {"name": "note", "type": ["null", "string"], "default": None}
        new = avro_schema(id="long")
        files = {
            "old.avsc": json.dumps(avro_schema(id="int")),
            "new.avsc": json.dumps(new | {"fields": [*new["fields"], note]}),
            "shop.toml": 'topics = ["shop.*"]\n',
            "drafts/a.toml": 'topics = ["a"]\nmod = "observe"\n',
        }
        for block in manual.blocks(page, "toml"):
            if named := re.match(r"# ((?:\w+/)?[\w-]+\.toml)\n", block):
                files[named[1]] = block
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)
        (self.folder / "policies").mkdir(exist_ok=True)
        shutil.copy(CHECKOUT / "tests/captures/shop.plain.jsonl", self.folder / "orders.jsonl")


def _after(flag: str, words: list[str]) -> str:
    return words[words.index(flag) + 1]


def _split_flag(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]
