"""The manual's commands, examples and links. `pytest -rP` lists each command and what was done."""

import re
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

# These pages are written for the prepared pipeline, so their commands must succeed there, print
# what is shown, and lack nothing but this. On other pages a command may also report a finding.
STORIES = {
    "admin.md": [],
    "adopting.md": ["object storage"],
    "changes.md": [],
    "check.md": [],
    "replay.md": [],
}
RUNBOOKS = ("adopting.md", "changes.md", "replay.md")

each_page = pytest.mark.parametrize("page", manual.PAGES, ids=lambda page: page.name)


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


def without_ids_and_times(output):
    return re.sub(r"\b[0-9a-f]{12,}\b|\d{4}-\d\d-\d\dT[\d:]+Z", "…", output)


def test_the_parser_can_tell_a_wrong_command():
    assert not parser_complaint(["replay", "--kafka", "$BROKERS", "--rate", "5"])
    for wrong in ("replya", "replay --rat 5", "replay --rate fast", "replay --kafak $BROKERS"):
        assert parser_complaint(wrong.split()), wrong


@each_page
def test_every_command_is_parsed(page):
    for command in manual.commands(page):
        if (arguments := command.headgate_arguments()) is not None:
            assert not parser_complaint(arguments), command


def branches(page):
    """A page's commands. Rejecting is the alternative to approving, so it starts afresh."""
    found = [[]]
    for command in manual.commands(page):
        if command.words[1:3] == ["changes", "reject"]:
            found.append([])
        found[-1].append(command)
    return [it for it in found if any(command.headgate_arguments() for command in it)] or found


def type_commands(typist, page, commands):
    """Returns what the commands lacked."""
    lacks, is_story = [], page.name in STORIES
    for command in commands:
        arguments = command.headgate_arguments()
        if is_story and command.words[0] == "$EDITOR":
            typist.edit(command.words[1])
            continue
        if is_story and command.words[0] == "curl":
            status, output = typist.run([*command.words, "--fail-with-body"], command)
        elif not arguments:
            continue
        elif lack := typist.obstacle(arguments, command):
            print(f"{page.name}: only parsed, for it needs {lack}: {command}")
            lacks.append(lack)
            continue
        else:
            status, output = typist.headgate(arguments, command)
        print(f"{page.name}: ran with status {status}: {command}")
        if is_story and command.shown_output:
            assert without_ids_and_times(output) == without_ids_and_times(command.shown_output)
        else:
            assert status in ((0,) if is_story else (0, 1)), f"{page.name}: {command}\n{output}"
    return lacks


@pytest.mark.skipif(not network.IS_POSSIBLE, reason="namespaces need Linux and root")
def test_each_pages_commands_run_in_order(tmp_path):
    pages = [it for it in manual.PAGES if any(c.headgate_arguments() for c in manual.commands(it))]
    pages = sorted({*pages, *(CHECKOUT / "docs" / name for name in STORIES)})
    net = network.Network(tmp_path, HOSTS)
    with net.entered(), closing(ClusterOn9092(tmp_path / "kafka")) as kafka:
        for topic in (ORDERS, PAYMENTS):
            kafka.create_topic(topic)
        for page in pages:
            lacks = []
            for number, commands in enumerate(branches(page)):
                with closing(
                    Typist(tmp_path / f"{page.stem}-{number}", net, kafka, page)
                ) as typist:
                    typist.prepare()
                    lacks += type_commands(typist, page, commands)
                    if page.name in RUNBOOKS:
                        assert Operator(typist.gate).waiting("--topic", ORDERS) == 0, page.name
            assert lacks == STORIES.get(page.name, lacks), page.name


@each_page
def test_every_toml_example_loads(tmp_path, page):
    for number, block in enumerate(manual.blocks(page, "toml")):
        example = tomllib.loads(block)
        # Policies and settings have no tables, so one that has is another program's.
        if any(isinstance(value, dict) for value in example.values()):
            continue
        (folder := tmp_path / str(number)).mkdir()
        is_policy = "topics" in example
        (file := folder / "example.toml").write_text(block)
        words = [folder] if is_policy else [CHECKOUT / "deploy/policies", "--config", file]
        answer = headgate("check", "policies", *words, "--schemas", CHECKOUT / "schemas")
        assert answer.returncode == 0, block + answer.stdout + answer.stderr


@each_page
def test_every_link_resolves(page):
    for link in manual.links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in manual.anchors(target), link


def test_every_flag_of_run_is_in_the_manual():
    flags = set(re.findall(r"(?m)^ +(?:-\w, )?(--[\w-]+)", headgate("run", "--help").stdout))
    pages = [page.read_text() for page in manual.PAGES if page.parent.name == "docs"]
    assert "--kafka" in flags
    assert flags - {"--help"} - set(re.findall(r"--[\w-]+", " ".join(pages))) == set()
