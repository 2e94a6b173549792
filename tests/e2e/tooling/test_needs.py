"""`tests/run` installs what it lacks, or else stops before it builds and says what would.

Each test runs on a made-up machine: a PATH that holds stand-ins, and no real `apt-get` or `sudo`.
"""

import shutil
import subprocess

import pytest

from rig.downloads import TESTS
from rig.process import PATIENCE_S

pytestmark = pytest.mark.quick

INSTALL = "apt-get install --yes --no-install-recommends"
PLAIN_TOOLS = (
    "c++ make pkg-config python3 mvn initdb mariadbd my_print_defaults micromamba "
    "prometheus promtool chromium curl npm"
)


class Machine:
    """Has every need, and is root. `cargo test` fails, so that `tests/run` ends there."""

    def __init__(self, home):
        self._path, self._store, self._log = home / "bin", home / "store", home / "log"
        self._path.mkdir()
        self._store.mkdir()
        self._log.touch()
        for tool in ("bash", "env", "dirname", "mv", "true"):
            (self._path / tool).symlink_to(shutil.which(tool))
        for tool in PLAIN_TOOLS.split():
            self.stand_in(tool)
        self.stand_in("javac", "echo javac 17.0.1")
        self.stand_in("go", "echo go version go1.26.0 linux/amd64")
        self.stand_in("node", "echo v18.19.0")
        self.stand_in("id", "echo 0")
        self.stand_in(
            "cargo", f'[[ $1 != test ]] || {{ echo cargo test >> "{self._log}"; exit 7; }}'
        )
        restore = f'[[ $1 != install ]] || mv "{self._store}"/* "{self._path}"'
        self.stand_in("apt-get", f'echo apt-get "$@" >> "{self._log}"; {restore}')
        # The real scripts, beside a rig that downloads nothing.
        self._tests = home / "tests"
        (self._tests / "rig").mkdir(parents=True)
        for script in ("run", "needs", "rig/while-downloading"):
            shutil.copy(TESTS / script, self._tests / script)
        (self._tests / "rig/run").symlink_to(shutil.which("true"))

    def stand_in(self, tool, script=""):
        (self._path / tool).write_text(f"#!/usr/bin/env bash\n{script}\n")
        (self._path / tool).chmod(0o755)

    def lacks(self, *tools):
        """Until `apt-get install` puts them back."""
        for tool in tools:
            (self._path / tool).rename(self._store / tool)

    def run_tests(self, *arguments):
        """The status, the complaints, and the calls of `apt-get` and `cargo test`."""
        done = subprocess.run(
            [self._tests / "run", *arguments],
            env={"PATH": str(self._path)},
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        return done.returncode, done.stderr, self._log.read_text().splitlines()


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)


def test_a_machine_that_has_everything_goes_straight_to_the_build(machine):
    assert machine.run_tests() == (7, "", ["cargo test"])


@pytest.mark.parametrize("user", ["root", "sudoer"])
def test_what_is_missing_is_installed_before_the_build(machine, user):
    if user == "sudoer":
        machine.stand_in("id", "echo 1000")
        machine.stand_in("sudo", '[[ $1 == --non-interactive ]] && "${@:2}"')
    machine.lacks("mvn", "prometheus", "promtool")
    status, _, calls = machine.run_tests()
    assert (status, calls) == (7, ["apt-get update", f"{INSTALL} maven prometheus", "cargo test"])


@pytest.mark.parametrize("sudo", ["absent", "asks-for-a-password"])
def test_without_the_right_to_install_it_stops_with_the_line_that_would(machine, sudo):
    machine.stand_in("id", "echo 1000")
    if sudo != "absent":
        machine.stand_in("sudo", "exit 1")
    machine.lacks("pkg-config", "prometheus")
    status, said, calls = machine.run_tests()
    assert (status, calls) == (1, [])
    packages = "pkg-config libssl-dev zlib1g-dev prometheus"
    assert said.splitlines()[-1] == f"  sudo apt-get update && sudo {INSTALL} {packages}"


def test_without_apt_it_names_all_that_is_missing(machine):
    machine.lacks("apt-get", "mvn", "chromium")
    said = "Install these, which the tests need: Maven; Chromium.\n"
    assert machine.run_tests() == (1, said, [])


@pytest.mark.parametrize(
    ("tool", "version", "needed"),
    [
        ("go", "go version go1.19.8 linux/amd64", "Go 1.21"),
        ("javac", "javac 11.0.2", "JDK 17"),
        ("node", "v16.20.2", "Node.js 18"),
    ],
)
def test_a_package_that_is_too_old_stops_it_before_the_build(machine, tool, version, needed):
    machine.stand_in(tool, f"echo {version}")
    machine.lacks(tool)
    status, said, calls = machine.run_tests()
    assert (status, "cargo test" in calls) == (1, False)
    assert needed in said.splitlines()[-1]


def test_without_micromamba_it_says_what_is_skipped_and_goes_on(machine):
    machine.lacks("micromamba")
    status, said, calls = machine.run_tests()
    assert (status, calls) == (7, ["cargo test"])
    assert "MySQL, S3 and the Compose file are skipped without micromamba" in said


def test_without_rust_it_says_how_to_get_it(machine):
    machine.lacks("cargo")
    status, said, calls = machine.run_tests()
    assert (status, calls) == (1, [])
    assert "rustup" in said


def test_the_quick_tier_needs_no_other_server_and_no_go_or_node(machine):
    machine.lacks("go", "initdb", "prometheus", "promtool", "chromium", "curl", "node", "npm")
    machine.lacks("mariadbd", "my_print_defaults", "micromamba")
    assert machine.run_tests("--quick") == (7, "", ["cargo test"])
