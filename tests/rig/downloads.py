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
RIG_DIR = Path(os.environ.get("RIG_DIR", CHECKOUT / "target/rig")).resolve()


def _built(name: str, sources: list[Path], build: Callable[[Path], object]) -> Path:
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sorted(sources)))
    home = RIG_DIR / f"{name}-{digest.hexdigest()[:12]}"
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
def java_driver_class_path() -> str:
    source = TESTS / "clients/java/Driver.java"
    # `path` is off because some of Kafka's dependencies name jars that they do not ship.
    javac = ["javac", "-Xlint:all,-path", "-Werror", "-proc:none", "-cp", kafka_class_path()]
    classes = _built(
        "java-driver",
        [source, TESTS / "rig/maven/kafka.xml"],
        lambda into: subprocess.run([*javac, "-d", into, source], check=True),
    )
    return f"{classes}:{kafka_class_path()}"


@functools.cache
def franz_go_driver() -> Path:
    module = TESTS / "clients/franz-go"
    build = ["go", "build", "-buildvcs=false", "-o"]
    home = _built(
        "franz-go-driver",
        list(module.iterdir()),
        lambda into: subprocess.run([*build, into / "driver"], cwd=module, check=True),
    )
    return home / "driver"


@functools.cache
def postgres_bin() -> Path:
    """The directory of PostgreSQL's server programs: on the PATH, or where Debian puts them."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    debian = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    if newest := max(debian, key=lambda path: float(path.parts[-3]), default=None):
        return newest.parent
    raise SystemExit(
        "rig: no PostgreSQL server found; install it (`apt-get install postgresql`, "
        "`brew install postgresql`) or put its `initdb` on the PATH"
    )


def everything() -> None:
    if missing := [tool for tool in ("java", "javac", "mvn", "go") if not shutil.which(tool)]:
        raise SystemExit(f"rig: {', '.join(missing)} not found; docs/internals/testing.md lists the needs")
    postgres_bin()
    kafka_class_path()
    connect_plugins()
    java_driver_class_path()
    franz_go_driver()
