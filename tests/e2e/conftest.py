"""Fixtures. Servers and client programs last for the session, and each test has its own topics."""

import functools
import os
import signal
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pytest

from harness.client_cases import case
from harness.driver import CLIENTS, Driver
from harness.fake_registry import Registry
from harness.migration import Migration
from harness.raw_producer import RawProducer
from harness.records import Record
from harness.relay import Relay
from harness.shop import Shop
from harness.tables import Table
from harness.topics import Cluster, unique
from rig import clients
from rig.connect import Connect, Database
from rig.headgate import Headgate
from rig.mysql import Mysql
from rig.mysql import program as mysqld
from rig.postgres import Postgres

_GATES = pytest.StashKey[list[Headgate]]()
# A worker takes a whole file at a time. These start first, so that none is left running alone.
_SLOWEST_FILES = (
    "test_clients_records.py",
    "test_clients_restarts.py",
    "test_clients_retries.py",
    "test_verify_live.py",
    "test_verify_tables.py",
    "test_release_pipeline.py",
    "test_console_pipeline.py",
    "test_sources.py",
    "test_adapting_pipeline.py",
    "test_adapting_mishaps.py",
    "test_adapting.py",
    "test_adapted_captures.py",
    "test_types.py",
    "test_release.py",
    "test_notifications.py",
    "test_erase.py",
    "test_lost_topics.py",
    "test_reassembly.py",
    "test_slow_fetches.py",
    "test_campaign.py",
    "test_brokers.py",
    "test_replay_pipeline.py",
    "test_avro_converter.py",
    "test_debezium.py",
    "test_producers.py",
    "test_manual.py",
    "test_deploy.py",
    "test_replay.py",
    "test_oversize.py",
    "test_mixed_faults.py",
    "test_console_letters.py",
    "test_security.py",
    "test_memory.py",
    "test_registry_front.py",
    "test_dead_letters.py",
)


def pytest_configure() -> None:
    # Ends the run as Ctrl-C does, so that fixtures still stop their servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A sidecar that finds no AWS credentials must not ask a real instance, whatever its release.
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    os.environ["AWS_METADATA_ENDPOINT"] = "http://127.0.0.1:1"


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    ranks = {file: rank for rank, file in enumerate(_SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path.name, len(ranks)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    if report.failed:
        for gate in item.stash.get(_GATES, []):
            if hasattr(gate, "process"):
                report.sections.append((f"end of {gate.process.log}", gate.log()[-3000:]))
    return report


def _sidecar(home: Path, kafka: str, **flags: object) -> Headgate:
    name = unique("sidecar")
    own_topics = {"state_topic": f"{name}.state", "dead_letter_topic": f"{name}.dead-letters"}
    return Headgate(home / name, kafka, **(own_topics | flags))


@pytest.fixture(scope="session")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Cluster]:
    with closing(Cluster(tmp_path_factory.mktemp("kafka"))) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def relay(kafka: Cluster) -> Iterator[Relay]:
    with closing(Relay(kafka)) as relay:
        yield relay


@pytest.fixture(scope="session")
def registry() -> Iterator[Registry]:
    with closing(Registry()) as registry:
        yield registry


@pytest.fixture(scope="session")
def postgres(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Postgres]:
    with closing(Postgres(tmp_path_factory.mktemp("postgres") / "server")) as server:
        yield server


@pytest.fixture(scope="session")
def mysql(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mysql]:
    if not mysqld():
        pytest.skip("needs micromamba, which installs MySQL")
    with closing(Mysql(tmp_path_factory.mktemp("mysql") / "server")) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Mysql]:
    with closing(Mysql(tmp_path_factory.mktemp("mariadb") / "server", mariadb=True)) as server:
        yield server


@pytest.fixture(scope="module", params=["postgres", "mysql"])
def database(request: pytest.FixtureRequest) -> Database:
    """Each shared server in turn. Its `kind` says which, and keeps the two runs' names apart."""
    server: Database = request.getfixturevalue(request.param)
    return server


@pytest.fixture(scope="session")
def _worker(tmp_path_factory: pytest.TempPathFactory, kafka: Cluster) -> Iterator[Connect]:
    home = tmp_path_factory.mktemp("connect") / "worker"
    with closing(Connect(home, kafka.bootstrap, "connect-shared")) as worker:
        yield worker


@pytest.fixture
def connect(_worker: Connect, new_gate: object, new_shop: object) -> Iterator[Connect]:
    """The shared worker. A test's connectors stop while its sidecars and databases still run."""
    yield _worker
    _worker.delete_connectors()


@pytest.fixture
def new_shop(request: pytest.FixtureRequest) -> Iterator[Callable[..., Shop]]:
    """Creates a database with the sample tables, by default on PostgreSQL, until the test ends."""
    with ExitStack() as shops:

        def create(name: str, server: Database | None = None) -> Shop:
            server = server or request.getfixturevalue("postgres")
            shop = Shop(server, name)
            shops.callback(server.drop, name)
            return shops.enter_context(closing(shop))

        yield create


@pytest.fixture
def new_migration(
    kafka: Cluster, postgres: Postgres, connect: Connect, new_shop: Callable[[str], Shop]
) -> Callable[[str, Sequence[Table]], Migration]:
    """Prepares a migration of these tables, in a new shop."""
    return lambda name, tables: Migration(kafka, postgres, connect, new_shop(name), tables)


# Commands read the state and the dead letters from the start, so these last for one file only.
@pytest.fixture(scope="module")
def _shared_gate(
    tmp_path_factory: pytest.TempPathFactory, kafka: Cluster, registry: Registry
) -> Iterator[Headgate]:
    home = tmp_path_factory.mktemp("shared")
    with closing(_sidecar(home, kafka.bootstrap, registry=registry.url)) as gate:
        gate.start()
        yield gate


@pytest.fixture
def gate(request: pytest.FixtureRequest, _shared_gate: Headgate) -> Headgate:
    """A headgate with the default policy, shared by a file's tests that do not disturb it."""
    request.node.stash.setdefault(_GATES, []).append(_shared_gate)
    return _shared_gate


@pytest.fixture(scope="module")
def _shared_relayed_gate(
    tmp_path_factory: pytest.TempPathFactory, relay: Relay
) -> Iterator[Headgate]:
    with closing(_sidecar(tmp_path_factory.mktemp("relayed"), relay.bootstrap)) as gate:
        gate.start()
        yield gate


@pytest.fixture
def relayed_gate(request: pytest.FixtureRequest, _shared_relayed_gate: Headgate) -> Headgate:
    """Like `gate`, but it reaches the broker through `relay`, and has no registry."""
    request.node.stash.setdefault(_GATES, []).append(_shared_relayed_gate)
    return _shared_relayed_gate


@pytest.fixture
def new_gate(request: pytest.FixtureRequest, tmp_path: Path) -> Iterator[Callable[..., Headgate]]:
    """Starts a headgate of the test's own. `policy` applies to every topic named `test-*`."""
    with ExitStack() as gates:

        def start(
            upstream: Cluster | Relay,
            policy: Mapping[str, object] | None = None,
            start: bool = True,
            **flags: object,
        ) -> Headgate:
            gate = gates.enter_context(closing(_sidecar(tmp_path, upstream.bootstrap, **flags)))
            request.node.stash.setdefault(_GATES, []).append(gate)
            if policy is not None:
                gate.write_policy("tests", {"topics": ["test-*"], **policy})
            if start:
                gate.start()
            return gate

        yield start


@pytest.fixture
def name(request: pytest.FixtureRequest) -> str:
    """A topic name after the test, so it starts with `test-`."""
    return unique(request.node.name)


@pytest.fixture
def topic(kafka: Cluster, name: str) -> str:
    """A new topic of one partition, with Kafka's default settings."""
    return kafka.create_topic(name)


@pytest.fixture
def raw() -> Iterator[Callable[..., RawProducer]]:
    """Connects a `RawProducer` to a headgate or a cluster."""
    with ExitStack() as producers:

        def connect(server: Any, topic: str, mode: str = "plain") -> RawProducer:
            return producers.enter_context(closing(RawProducer(server.bootstrap, topic, mode)))

        yield connect


@pytest.fixture
def chunks_of(
    kafka: Cluster, gate: Headgate, raw: Callable[..., RawProducer]
) -> Callable[[Record], list[Record]]:
    """Gives a record's chunks, for a test to write to the broker in its own way."""

    def cut(record: Record) -> list[Record]:
        scratch = kafka.create_topic(unique("scratch"))
        raw(gate, scratch).produce([record])
        return kafka.stored(scratch)

    return cut


@pytest.fixture(scope="session")
def _drivers(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Callable[[str], Driver]]:
    logs = tmp_path_factory.mktemp("clients")
    with ExitStack() as drivers:

        @functools.cache
        def started(client: str) -> Driver:
            return drivers.enter_context(closing(Driver(client, logs / f"{client}.log")))

        yield started


@pytest.fixture(params=[case(it) for it in CLIENTS])
def client(request: pytest.FixtureRequest, _drivers: Callable[[str], Driver]) -> Iterator[Driver]:
    """Java, librdkafka and franz-go in turn. `parametrize(..., indirect=True)` picks by name."""
    driver = _drivers(request.param)
    yield driver
    driver.reset()


@pytest.fixture(params=[case(it) for it in clients.ALL])
def any_client(
    request: pytest.FixtureRequest, _drivers: Callable[[str], Driver]
) -> Iterator[Driver]:
    """Like `client`, but every stock client in turn, the two old releases included."""
    driver = _drivers(request.param)
    yield driver
    driver.reset()


@pytest.fixture
def background() -> Iterator[ThreadPoolExecutor]:
    """Runs a call that is meant to block while the test acts."""
    pool = ThreadPoolExecutor(max_workers=32)
    yield pool
    pool.shutdown(wait=False)
