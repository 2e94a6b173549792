"""Takes a release's steps with the binary under test, and gives what each answered.

A step is JSON: `do` names a method of `Runner`, and `with` holds its arguments. Pinned steps never
change, so a method may gain arguments and fields in its answer, and must lose none.
"""

import itertools
import json
import re
import shutil
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import httpx
from confluent_kafka import Consumer, TopicPartition
from kio.schema.errors import ErrorCode
from prometheus_client.openmetrics.parser import text_string_to_metric_families

from harness import wire
from harness.operator import Operator
from harness.raw_producer import RawProducer
from harness.records import Record, join_chunks
from harness.registry_port import RegistryPort
from harness.topics import Cluster
from release import fixtures
from release.folder import Json, Release, from_json, spell, to_json
from rig.headgate import Headgate
from rig.postgres import Postgres
from rig.process import PATIENCE_S, wait_for

# In a path, `{subject=orders}` is sent as `orders` and listed among the offers as `{subject}`.
PARAMETER = re.compile(r"\{(\w+)=([^}]*)\}")
_PINNED_HEADERS = ("content-type", "etag", "location")
_http = httpx.Client(timeout=PATIENCE_S, trust_env=False)


@contextmanager
def runner(
    release: Release, run: str, kafka: Cluster, postgres: Postgres, home: Path
) -> Iterator["Runner"]:
    """The run `writing` begins with empty topics, and `reading` with the release's fixtures."""
    topics = release.read("topics")
    with ExitStack() as stack:
        stack.callback(fixtures.delete, kafka, topics)
        if run == "reading":
            fixtures.load(kafka, release)
            shutil.copytree(release.path / "store", home / "store")
            # What an operator must do after moving the topics to another cluster.
            (home / "store/@cluster").write_text(kafka.cluster_id)
        else:
            fixtures.create(kafka, [it for it in topics if not it.get("made_by_headgate")])
            (home / "store").mkdir(parents=True)
        # For the sidecar to report on. It ends with the connection.
        slot = "SELECT pg_create_logical_replication_slot('pinned_' || %s, 'pgoutput', true)"
        stack.enter_context(postgres.connect("postgres")).execute(slot, [run])
        yield Runner(release, kafka, postgres.url("postgres"), home, stack)


class Runner:
    def __init__(
        self, release: Release, kafka: Cluster, postgres: str, home: Path, stack: ExitStack
    ) -> None:
        self.home = home
        self.gates: dict[str, Headgate] = {}
        self._release, self._kafka, self._postgres, self._stack = release, kafka, postgres, stack
        self._producers: dict[tuple[str, str, str], RawProducer] = {}
        self._job = ""

    def take(self, step: Json) -> Any:
        return getattr(self, step["do"])(**step["with"])

    def take_all(self, steps: Sequence[Json]) -> list[Any]:
        """Commands that only read run beside the other steps that do, since they mostly wait."""
        answers: list[Any] = []
        with ThreadPoolExecutor(6) as pool:
            for only_read, neighbours in itertools.groupby(steps, lambda it: it.get("only_reads")):
                group = dict(enumerate(neighbours))
                commands = [at for at, it in group.items() if only_read and it["do"] == "command"]
                begun = {at: pool.submit(self.take, group[at]) for at in commands}
                taken = {at: self.take(it) for at, it in group.items() if at not in begun}
                answers += [begun[at].result() if at in begun else taken[at] for at in group]
        return answers

    def start(self, sidecar: str, environment: Json, registry_of: str | None = None) -> None:
        """Starts it on the release's `<sidecar>.toml` and `<sidecar>-policies`."""
        flags = {"postgres": self._postgres}
        if registry_of:
            flags = {"registry": RegistryPort(self.gates[registry_of]).url}
        gate = Headgate(
            self.home / sidecar, self._kafka.bootstrap, config=f"{sidecar}.toml", **flags
        )
        self.gates[sidecar] = self._stack.enter_context(closing(gate))
        shutil.copytree(self._release.path / "files", gate.home, dirs_exist_ok=True)
        shutil.copytree(gate.home / f"{sidecar}-policies", gate.policies, dirs_exist_ok=True)
        gate.launch(environment)
        gate.wait_until_ready()

    def stop(self, sidecar: str) -> Json:
        return {"exit": self.gates[sidecar].process.stop()}

    def command(self, sidecar: str, words: list[str], variables: Json | None = None) -> Json:
        """`variables` are named without their `HEADGATE_`."""
        gate = self.gates[sidecar]
        settings = {"config": f"{sidecar}.toml", "admin": gate.flags["admin"]} | (variables or {})
        words = [word.replace("{postgres}", self._postgres) for word in words]
        with Operator(gate, **settings).start(*words) as process:
            output, errors = process.communicate(timeout=PATIENCE_S)
        answer = {"exit": process.returncode, "output": output, "errors": errors}
        with suppress(ValueError):
            answer["json"] = json.loads(output)
        with suppress(ValueError):
            answer["lines"] = [json.loads(line) for line in output.splitlines()]
        return answer

    def admin(self, sidecar: str, method: str, path: str, **request: Any) -> Json:
        url = self.gates[sidecar].admin_url + path.replace("{job}", self._job)
        return _call(method, url, request)

    def registry(self, sidecar: str, method: str, path: str, **request: Any) -> Json:
        url = RegistryPort(self.gates[sidecar]).url + PARAMETER.sub(r"\2", path)
        return _call(method, url, request)

    def job(self, sidecar: str, path: str, headers: Json, **order: Any) -> Json:
        started = self.admin(sidecar, "POST", path, headers=headers, json=order)
        self._job = started["json"].get("id", "")

        def ended() -> Json | None:
            now = self.admin(sidecar, "GET", "/v1/jobs/{job}", headers=headers)
            return None if now["json"].get("state") == "running" else now

        return {"started": started, "ended": wait_for("the job to end", ended)}

    def count_letters(self, sidecar: str, headers: Json) -> None:
        def is_counted() -> Any:
            return self.admin(sidecar, "GET", "/v1/topics", headers=headers)["json"]["counted_at"]

        wait_for("the dead letters to be counted", is_counted)

    def produce(
        self, sidecar: str, topic: str, records: list[Json], transaction: str | None = None
    ) -> Json:
        """Sends one batch. `transaction` is `commit` or `abort`."""
        producer = self._producer(sidecar, topic, "transactional" if transaction else "plain")
        sent, before = [from_json(it) for it in records], self._verdicts(sidecar, topic)
        if transaction:
            producer.begin()
        request = wire.produce_request(
            {(topic, sent[0].partition): producer.batch(sent)},
            transactional_id=producer.identity.transactional_id,
        )

        def answered() -> Any:
            producer.connection.send("produce", 11, **request)
            answer = producer.answer()
            # A sidecar that has yet to learn of a topic or a schema asks for a retry, unjudged.
            is_final = not answer.error_code.retriable or self._verdicts(sidecar, topic) != before
            return answer if is_final else None

        answer = wait_for(f"an answer from {topic}", answered)
        if transaction:
            assert producer.end(transaction == "commit") == ErrorCode.none
            self._kafka.stored(topic)  # Waits for the marker.
        if answer.error_code == ErrorCode.none:
            wait_for(
                "the verdicts to be counted",
                lambda: (self._verdicts(sidecar, topic) - before).total() >= len(sent),
            )
        verdicts = sorted((self._verdicts(sidecar, topic) - before).elements())
        return {"error": answer.error_code.name, "verdicts": verdicts}

    def append(self, topic: str, record: Json) -> None:
        """Writes to the broker, past the sidecars."""
        with closing(RawProducer(self._kafka.bootstrap, topic)) as producer:
            producer.produce([from_json(record)])

    def consume(self, sidecar: str, topic: str) -> list[Json]:
        """The committed records of partition 0, as librdkafka gets them through the sidecar."""
        consumer = Consumer(
            {
                "bootstrap.servers": self.gates[sidecar].bootstrap,
                "group.id": "release",
                "enable.auto.commit": False,
                "enable.partition.eof": True,
                "check.crcs": True,
                "fetch.wait.max.ms": 5,
                "log_level": 0,
            }
        )
        records = []
        with closing(consumer):
            consumer.assign([TopicPartition(topic, 0, 0)])
            it: Any
            while not (it := wait_for("a record", lambda: consumer.consume(1, 1))[0]).error():
                place = it.timestamp()[1], it.partition(), it.offset()
                records.append(Record(it.key(), it.value(), tuple(it.headers() or ()), *place))
        return [to_json(it) for it in records]

    def fetch_once(self, sidecar: str, topic: str) -> None:
        request = wire.fetch_request(fixtures.topic_id(self._kafka, topic))
        self._producer(sidecar, topic, "plain").connection.call("fetch", 16, **request)

    def state(self, topic: str) -> Json:
        """The topic's settings, and its records by kind."""
        kinds: dict[str, list[Json]] = {}
        for record in self._kafka.stored(topic):
            key = (record.key or b"").decode()
            entry = {"key": key, "value": json.loads(record.value or b"")}
            kinds.setdefault(key.split("/")[0], []).append(entry)
        return {"cleanup.policy": self._kafka.config(topic)["cleanup.policy"], "kinds": kinds}

    def stored(self, topic: str) -> Json:
        """What a reader of the broker finds, and what the documented formats make of that."""
        records = self._kafka.stored(topic)
        # A letter's chunks may differ in timestamp.
        timeless = [replace(it, timestamp=0) for it in records if it.is_chunk]
        pointers = [it for it in records if "headgate.claim.id" in dict(it.headers)]
        names = [f"{topic}/{it.header('headgate.claim.id')}" for it in pointers]
        return {
            "records": [_by_header(it) for it in records],
            "joined": [_by_header(it) for it in join_chunks(timeless)],
            "bodies": [spell((self.home / "store" / name).read_bytes()) for name in names],
        }

    def put_body(self, name: str, text: str) -> None:
        (self.home / "store" / name).write_text(text)

    def store_marker(self) -> bool:
        return (self.home / "store/@cluster").read_text() == self._kafka.cluster_id

    def metrics(self, sidecar: str, awaited: Sequence[str] = ()) -> Json:
        """Each family's type, and the name and labels of each series."""
        families: Json = {}

        def has_awaited() -> bool:
            for it in self._families(sidecar):
                series = [[sample.name, sample.labels] for sample in it.samples]
                families[it.name] = {"type": it.type, "series": series}
            return all(families.get(name, {}).get("series") for name in awaited)

        # A series that never comes is reported among the offers that are gone.
        with suppress(TimeoutError):
            wait_for("the series", has_awaited, 30)
        return families

    def api_versions(self, sidecar: str) -> list[list[int]]:
        with wire.Connection(self.gates[sidecar].bootstrap) as connection:
            apis = connection.call("api_versions", 2).api_keys
        return [[it.api_key, it.min_version, it.max_version] for it in apis]

    def _producer(self, sidecar: str, topic: str, mode: str) -> RawProducer:
        address = self.gates[sidecar].bootstrap
        if (address, topic, mode) not in self._producers:
            producer = self._stack.enter_context(closing(RawProducer(address, topic, mode)))
            self._producers[address, topic, mode] = producer
        return self._producers[address, topic, mode]

    def _families(self, sidecar: str, part: str = "") -> list[Any]:
        """From the lines that hold `part`, since parsing them all is slow."""
        lines = self.gates[sidecar].probe("/metrics")[1].splitlines(keepends=True)
        page = "".join(it for it in lines if part in it or it.startswith("#"))
        return list(text_string_to_metric_families(page))  # type: ignore[no-untyped-call]

    def _verdicts(self, sidecar: str, topic: str) -> Counter[str]:
        return Counter(
            {
                f"{it.labels['verdict']} {it.labels['rule']}".strip(): int(it.value)
                for family in self._families(sidecar, f'topic="{topic}"')
                for it in family.samples
                if it.name == "headgate_records_total"
            }
        )


def _call(method: str, url: str, request: Json) -> Json:
    reply = _http.request(method, url, **request)
    headers = {name: reply.headers[name] for name in _PINNED_HEADERS if name in reply.headers}
    answer: Json = {"status": reply.status_code, "headers": headers}
    with suppress(ValueError):
        answer["json"] = reply.json()
    return answer


def _by_header(record: Record) -> Json:
    """With headers by name, since a later release may add some."""
    headers: dict[str, list[Any]] = {}
    for name, value in record.headers:
        headers.setdefault(name, []).append(spell(value))
    return to_json(record) | {"headers": headers}
