"""The manual's commands, examples and links. `pytest -rP` lists each command and what was done."""

import re
import socket
import subprocess
import tomllib
from contextlib import closing

import pytest

from harness import manual
from harness.operator import Operator
from harness.typist import HOSTS, ORDERS, PAYMENTS, ClusterOn9092, Typist
from rig import network
from rig.downloads import CHECKOUT
from rig.headgate import BINARY

README, PERFORMANCE = CHECKOUT / "README.md", CHECKOUT / "docs/performance.md"

# The commands that the prepared pipeline cannot run, by what they lack. Every other one must run.
LACKS = {
    "reference/doctor.md": ["Kafka Connect"],
    "reference/metrics.md": ["a database"],
    "tasks/backups.md": ["another pipeline", "an outside registry"],
    "tasks/check.md": ["a database"],
    "tasks/large-records.md": ["object storage"],
    "tasks/notifications.md": ["the address https://headgate.example.com"],
    "tasks/removing.md": ["object storage"],
    "tasks/verify.md": ["a database"] * 6,
}
# These are shown finding a fault, so they must exit with 1. Every other command must exit with 0.
FINDINGS = {
    "headgate check schemas old.avsc new.avsc",
    "headgate check policies drafts",
}
# Whoever follows one of these pages ends with no dead letter of the held table waiting.
RUNBOOKS = {"README.md", "tasks/held-table.md", "tasks/removing.md", "tasks/replay.md"}

DESTINATIONS = "# destinations.toml\n"
TOML_EXAMPLES = [
    pytest.param(block, id=f"{manual.name(page)}-{number}")
    for page in manual.PAGES
    for number, block in enumerate(manual.blocks(page, "toml"))
    if not block.startswith(DESTINATIONS)
]


def has_headgate_commands(page):
    return any(command.headgate_arguments() for command in manual.commands(page))


def is_typed(command):
    """The demo needs no pipeline, and has a test of its own."""
    if command.words[0] == "curl":
        return any(word.startswith("http://127.0.0.1:919") for word in command.words)
    return command.words[0] == "$EDITOR" or command.headgate_arguments() not in (None, [], ["demo"])


COMMAND_PAGES = [page for page in manual.PAGES if has_headgate_commands(page)]
TYPED_PAGES = [page for page in manual.PAGES if any(map(is_typed, manual.commands(page)))]


def headgate(*arguments):
    return subprocess.run([BINARY, *arguments], capture_output=True, text=True, env={})


def parser_complaint(arguments):
    """The parser takes every argument before `--help`, which then keeps the command from acting."""
    known = []
    for word in arguments:
        if "$" not in word:
            known.append(word)
        elif not word.startswith("-") and known[-1].startswith("--"):
            flag = known.pop()
            if flag not in headgate(*known, "--help").stdout.split():
                return f"no flag {flag}"
    answer = headgate(*known, "--help")
    return answer.stderr if answer.returncode else None


def without_what_varies(output):
    """Ids, times, and the free ports that the demo takes."""
    return re.sub(r"\b[0-9a-f]{12,}\b|\d{4}-\d\d-\d\dT[\d:]+Z|(?<=127\.0\.0\.1:)\d{5}", "…", output)


@pytest.mark.quick
def test_the_parser_can_tell_a_wrong_command():
    assert not parser_complaint(["replay", "--kafka", "$BROKERS", "--rate", "5"])
    for wrong in ("replya", "replay --rat 5", "replay --rate fast", "replay --kafak $BROKERS"):
        assert parser_complaint(wrong.split()), wrong


@pytest.mark.quick
@pytest.mark.parametrize("page", COMMAND_PAGES, ids=manual.name)
def test_every_command_is_parsed(page):
    for command in manual.commands(page):
        if (arguments := command.headgate_arguments()) is not None:
            assert not parser_complaint(arguments), command


@pytest.mark.quick
def test_the_readme_shows_what_the_demo_prints():
    [shown] = [it for it in manual.commands(README) if it.words == ["headgate", "demo"]]
    demo = headgate("demo")
    assert demo.returncode == 0, demo.stderr
    assert without_what_varies(demo.stdout) == without_what_varies(shown.shown_output)


@pytest.mark.quick
def test_what_is_expected_of_commands_names_commands_that_are_typed():
    assert LACKS.keys() | RUNBOOKS | {"tasks/console.md"} <= set(map(manual.name, TYPED_PAGES))
    assert {str(it) for page in TYPED_PAGES for it in manual.commands(page)} >= FINDINGS


@pytest.fixture(scope="module")
def cluster_on_9092(tmp_path_factory):
    if not network.IS_POSSIBLE:
        pytest.skip("namespaces need Linux and root")
    home = tmp_path_factory.mktemp("manual")
    net = network.Network(home, HOSTS)
    with net.entered(), closing(ClusterOn9092(home / "kafka")) as kafka:
        for topic in (ORDERS, PAYMENTS):
            kafka.create_topic(topic)
        yield net, kafka


def branches(page):
    """A page's commands. Rejecting is the alternative to approving, so it starts afresh."""
    found = [[]]
    for command in filter(is_typed, manual.commands(page)):
        if command.words[1:3] == ["changes", "reject"]:
            found.append([])
        found[-1].append(command)
    return found


def type_commands(typist, commands):
    """Returns what the commands lacked."""
    lacks = []
    for command in commands:
        arguments = command.headgate_arguments()
        if command.words[0] == "$EDITOR":
            typist.edit(command.words[1])
            continue
        if command.words[0] == "curl":
            status, output = typist.run([*command.words, "--fail-with-body"], command)
        elif lack := typist.obstacle(arguments, command):
            print(f"only parsed, for it needs {lack}: {command}")
            lacks.append(lack)
            continue
        else:
            status, output = typist.headgate(arguments, command)
        print(f"ran with status {status}: {command}")
        assert status == (1 if str(command) in FINDINGS else 0), f"{command}\n{output}"
        if command.shown_output:
            assert without_what_varies(output) == without_what_varies(command.shown_output)
    return lacks


@pytest.mark.parametrize("page", TYPED_PAGES, ids=manual.name)
def test_a_pages_commands_run_in_order(tmp_path, cluster_on_9092, page):
    lacks = []
    for number, commands in enumerate(branches(page)):
        with closing(Typist(tmp_path / str(number), *cluster_on_9092, page)) as typist:
            lacks += type_commands(typist, commands)
            if manual.name(page) in RUNBOOKS:
                assert Operator(typist.gate).waiting("--topic", ORDERS) == 0
    assert lacks == LACKS.get(manual.name(page), [])


@pytest.mark.quick
@pytest.mark.parametrize("example", TOML_EXAMPLES)
def test_every_toml_example_loads(tmp_path, example):
    (file := tmp_path / "example.toml").write_text(example)
    is_policy = "topics" in tomllib.loads(example)
    words = [tmp_path] if is_policy else [CHECKOUT / "deploy/policies", "--config", file]
    answer = headgate("check", "policies", *words, "--schemas", CHECKOUT / "schemas")
    assert answer.returncode == 0, answer.stdout + answer.stderr


@pytest.mark.quick
def test_the_example_of_destinations_loads(tmp_path):
    """A sidecar reads every file before it binds a port, so one that is taken stops it there."""
    blocks = manual.blocks(CHECKOUT / "docs/tasks/notifications.md", "toml")
    [example] = [it for it in blocks if it.startswith(DESTINATIONS)]
    (file := tmp_path / "destinations.toml").write_text(example)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        words = ["run", "--kafka", address, "--listen", address, "--destinations", file]
        assert "secret" in headgate(*words).stderr
        file.write_text(example.replace("whsec_...", "whsec_" + "A" * 32))
        assert "cannot listen" in headgate(*words).stderr


@pytest.mark.quick
def test_a_link_to_a_missing_file_or_heading_is_found(tmp_path):
    (tmp_path / "other.md").write_text("# The `policy` record\n\n```sh\n# A comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n[a](#top) [b](other.md#the-policy-record) [`c`](gone.md) ![d](gone.png)\n"
        "[e](#bottom) [f, over\ntwo lines](other.md#a-comment)\n"
    )
    assert manual.broken_links(page) == ["gone.md", "gone.png", "#bottom", "other.md#a-comment"]


@pytest.mark.quick
def test_every_link_and_anchor_resolves():
    broken = [(manual.name(it), link) for it in manual.PAGES for link in manual.broken_links(it)]
    assert broken == []


@pytest.mark.quick
def test_the_readme_links_to_every_page():
    linked = {CHECKOUT / link.partition("#")[0] for link in manual.links(README)}
    assert set(manual.PAGES) - linked == {README}


@pytest.mark.quick
def test_every_script_and_file_that_a_command_names_exists():
    words = {word for page in manual.PAGES for it in manual.commands(page) for word in it.words}
    paths = {it for it in words if re.fullmatch(r"(benches|deploy|fuzz|tests|\.ci)/[\w./-]+", it)}
    assert "tests/run" in paths
    assert {path for path in paths if not (CHECKOUT / path).exists()} == set()


@pytest.mark.quick
@pytest.mark.parametrize(
    ("page", "heading"),
    [(README, "What it costs"), (PERFORMANCE, "What headgate costs")],
    ids=["README.md", "performance.md"],
)
def test_a_summary_quotes_the_benchmarks_own_figures(page, heading):
    tables = re.search(r"(?s)<!-- figures -->(.*)<!-- /figures -->", PERFORMANCE.read_text())[1]
    summary = page.read_text().split(f"## {heading}\n")[1].split("\n## ")[0]
    quoted = set(re.findall(r"\d[\d.]* (?:[nµm]?s|MiB)\b|\b0\.\d+", summary))
    assert quoted
    assert quoted - {cell.strip() for cell in tables.split("|")} == set()


@pytest.mark.quick
def test_every_flag_of_run_is_among_the_settings():
    flags = set(re.findall(r"(?m)^ +(?:-\w, )?(--[\w-]+)", headgate("run", "--help").stdout))
    settings = (CHECKOUT / "docs/reference/settings.md").read_text()
    assert "--kafka" in flags
    assert flags - {"--help"} - set(re.findall(r"--[\w-]+", settings)) == set()
