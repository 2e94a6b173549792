"""Downloads and builds the rig's parts under `RIG_DIR` (default `target/rig`).

A part's directory is named after a hash of its sources, so an edit builds it afresh and several
checkouts can share one `RIG_DIR`.
"""

import functools
import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

TESTS = Path(__file__).resolve().parent.parent
CHECKOUT = TESTS.parent
JAVA_PRODUCER = CHECKOUT / "benches/Produce.java"
RIG_DIR = Path(os.environ.get("RIG_DIR", CHECKOUT / "target/rig")).resolve()


def home_of(name: str, inputs: bytes) -> Path:
    return RIG_DIR / f"{name}-{hashlib.sha256(inputs).hexdigest()[:12]}"


def build_once(home: Path, build: Callable[[Path], object]) -> Path:
    """Has `build` fill a new folder, which becomes `home` only when it is complete."""
    name = home.name.rpartition("-")[0]
    RIG_DIR.mkdir(parents=True, exist_ok=True)
    with FileLock(RIG_DIR / f"{name}.lock"):
        if not home.exists():
            print(f"rig: installing {name}", file=sys.stderr)
            with tempfile.TemporaryDirectory(dir=RIG_DIR) as scratch:
                unfinished = Path(scratch, name)
                unfinished.mkdir()
                build(unfinished)
                unfinished.rename(home)
    return home


def from_conda_forge(package: str, program: str) -> Path | None:
    """A program of a package such as `seaweedfs=4.18`, if micromamba is there to install it."""
    # An environment records its own path, so it cannot be built in one place and then moved.
    home = RIG_DIR / package.replace("=", "-")
    RIG_DIR.mkdir(parents=True, exist_ok=True)
    with FileLock(RIG_DIR / f"{package.partition('=')[0]}.lock"):
        if not (home / "bin" / program).exists():
            if not shutil.which("micromamba"):
                return None
            create = ["micromamba", "create", "--yes", "--quiet", "--prefix", str(home)]
            channel = ["--override-channels", "--channel", "conda-forge"]
            subprocess.run([*create, *channel, package], check=True, stdout=sys.stderr)
    return home / "bin" / program


def _built(name: str, sources: list[Path], build: Callable[[Path], object]) -> Path:
    inputs = b"".join(source.read_bytes() for source in sorted(sources))
    return build_once(home_of(name, inputs), build)


def _copy_jars(pom: Path, into: Path, *options: str) -> None:
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={into}"]
    subprocess.run(
        ["mvn", "--quiet", "--batch-mode", "--file", str(pom), *goal, *options],
        check=True,
        stdout=sys.stderr,
    )


def _copy_avro_converter(requirement: Path, into: Path) -> None:
    wanted = ("avro-1", "common-utils-", "commons-compress-", "guava-", "swagger-annotations-1")
    wanted_of_confluent = ("kafka-avro-", "kafka-connect-avro-", "kafka-schema-")
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--disable-pip-version-check"]
    into.mkdir()
    with tempfile.TemporaryDirectory(dir=RIG_DIR) as scratch:
        subprocess.run([*download, "--no-deps", "-r", requirement, "-d", scratch], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            for member in wheel.namelist():
                if Path(member).name.startswith(wanted + wanted_of_confluent):
                    (into / Path(member).name).write_bytes(wheel.read(member))
    # This release is older than the manifests by which Connect finds plugins.
    with zipfile.ZipFile(into / "manifest.jar", "w") as jar:
        service = "META-INF/services/org.apache.kafka.connect.storage.Converter"
        jar.writestr(service, "io.confluent.connect.avro.AvroConverter\n")


@functools.cache
def kafka_class_path() -> str:
    pom = TESTS / "rig/maven/kafka.xml"
    return f"{_built('kafka', [pom], lambda into: _copy_jars(pom, into))}/*"


@functools.cache
def connect_plugins() -> Path:
    pom = TESTS / "rig/maven/debezium.xml"
    provided_by_connect = "-DexcludeGroupIds=org.apache.kafka,org.slf4j"
    converter = TESTS / "rig/avro-converter.txt"

    def build(into: Path) -> None:
        _copy_jars(pom, into / "debezium", provided_by_connect)
        _copy_avro_converter(converter, into / "avro-converter")

    return _built("plugins", [pom, converter], build)


@functools.cache
def java_driver_class_path(source: Path = TESTS / "clients/java/Driver.java") -> str:
    # `path` is off because some of Kafka's dependencies name jars that they do not ship.
    javac = ["javac", "-Xlint:all,-path", "-Werror", "-proc:none", "-cp", kafka_class_path()]
    classes = _built(
        f"java-{source.stem.lower()}",
        [source, TESTS / "rig/maven/kafka.xml"],
        lambda into: subprocess.run([*javac, "-d", into, source], check=True),
    )
    # The class archive serves only a path that starts with the one that it was made from.
    return f"{kafka_class_path()}:{classes}"


@functools.cache
def go_driver(client: str, modfile: str = "go.mod") -> Path:
    """`modfile` names the file that pins the client's version."""
    module = TESTS / "clients/go"
    build = ["go", "build", "-buildvcs=false", f"-modfile={modfile}", "-o"]
    home = _built(
        f"{client}-driver",
        [module / modfile, *module.glob("driver/*.go"), *module.glob(f"{client}/*.go")],
        lambda into: subprocess.run(
            [*build, into / "driver", f"./{client}"], cwd=module, check=True
        ),
    )
    return home / "driver"


@functools.cache
def kafkajs_driver() -> Path:
    package = TESTS / "clients/kafkajs"
    sources = [package / name for name in ("main.js", "package.json", "package-lock.json")]

    def build(into: Path) -> None:
        for source in sources:
            shutil.copy(source, into)
        install = ["npm", "ci", "--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund"]
        subprocess.run(install, cwd=into, check=True, stdout=sys.stderr)

    return _built("kafkajs-driver", sources, build) / "main.js"


def _python_packages(name: str, requirement: Path, *included: Path) -> Path:
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    return _built(
        name,
        [requirement, *included],
        lambda into: subprocess.run([*install, "-r", requirement, "--target", into], check=True),
    )


@functools.cache
def python_client(client: str) -> Path:
    """A folder for Python's path. Each client has its own, so that two releases can be tested."""
    pins = TESTS / "clients/python"
    return _python_packages(client, pins / f"{client}.txt", pins / "codecs.txt")


@functools.cache
def chdb() -> Path:
    """A folder for Python's path. It is half a gigabyte, which the quick tests can do without."""
    return _python_packages("chdb", TESTS / "rig/clickhouse.txt")


@functools.cache
def postgres_bin() -> Path:
    """The directory of PostgreSQL's server programs: on the PATH, or where Debian puts them."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    if newest := max(debian, key=lambda path: float(path.parts[-3]), default=None):
        return newest.parent
    raise SystemExit("rig: no PostgreSQL server found; `tests/needs all` installs it")
