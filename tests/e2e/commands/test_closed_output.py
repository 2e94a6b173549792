"""Commands whose reader has gone away, and commands that are given the wrong kind of file."""

import json
import os
import subprocess

import pytest

from harness.events import bad, good, with_dropped_column
from harness.operator import Operator
from rig.downloads import CHECKOUT
from rig.headgate import BINARY
from rig.process import PATIENCE_S


def unread(*words, gate=None, errors_too=False, **options):
    """The exit code and the errors of a command whose standard output nobody reads."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("HEADGATE_")}
    for name in ("kafka", "state_topic", "registry") if gate else ():
        environment[f"HEADGATE_{name.upper()}"] = str(gate.flags[name])
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as closed:
        done = subprocess.run(
            [BINARY, *map(str, words)],
            stdout=closed,
            stderr=closed if errors_too else subprocess.PIPE,
            env=environment,
            text=True,
            timeout=PATIENCE_S,
            check=False,
            **options,
        )
    return done.returncode, done.stderr


def test_a_command_that_only_reads_ends_quietly(gate, topic, raw):
    raw(gate, topic).produce([good(1), with_dropped_column(2)])
    for words in [
        ("changes", "list"),
        ("changes", "show", "--topic", topic),
        ("dead-letters", "list"),
        ("dead-letters", "show"),
        ("dead-letters", "export"),
        ("baselines", "export"),
        ("tail", topic, "--from-beginning"),
        ("doctor", "--topic", topic),
        ("health", "--admin", gate.flags["admin"]),
        ("check", "policies", CHECKOUT / "policies", "--schemas", CHECKOUT / "schemas"),
        ("--help",),
    ]:
        code, errors = unread(*words, gate=gate)
        assert code == 0, (words, errors)
        assert "pipe" not in errors.lower(), words


def test_a_check_of_endless_input_ends_with_its_verdict():
    line = json.dumps({"topic": "t", "payload": bad(1).value.decode()})
    with subprocess.Popen(["yes", line], stdout=subprocess.PIPE) as endless:
        assert unread("check", "events", "-", stdin=endless.stdout) == (1, "")


def test_a_command_that_changes_things_finishes_and_keeps_its_exit_code(kafka, gate, topic, raw):
    raw(gate, topic).produce([good(1), with_dropped_column(2), bad(3)])
    release = ("changes", "approve", "--replay", "--topic", topic)
    assert unread(*release, gate=gate, errors_too=True)[0] == 1
    assert [it.key for it in kafka.stored(topic)] == [b"key-1", b"key-2"]
    assert Operator(gate).json("changes", "list", "--topic", topic) == []
    assert unread("changes", "reject", "0123", gate=gate, errors_too=True)[0] == 2


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("a.sql", "/* Orders */ CREATE TABLE orders (id int);", "check database"),
        ("migration", "\ufeffalter table orders drop column note;", "check database"),
        ("dump.jsonl", '{"topic": "t"}\n{"topic": "t"}\n', "check events"),
    ],
)
def test_comparing_files_that_are_no_schemas_names_the_right_command(tmp_path, name, text, command):
    file = tmp_path / name
    file.write_text(text)
    code, errors = unread("check", "schemas", file, file)
    assert code == 2
    assert f"`headgate {command}`" in errors
