"""Reads the manual: its pages, their fenced blocks, and the commands in those."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from rig.downloads import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/**/*.md"))]

_FENCE = re.compile(r"(?ms)^( *)```(\w*)\n(.*?)^ *```$")
_HERE_DOCUMENT = re.compile(r"(?ms)<<-?\s*['\"]?(\w+)['\"]?([^\n]*)\n.*?^\1$")
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)\})")
_ASSIGNMENT = re.compile(r"(?s)(\w+)=(.*)")
_SEPARATORS = {"|", "||", "&", "&&", ";"}
_PREFIXES = {"!", "do", "else", "env", "exec", "export", "if", "then", "time", "until", "while"}


@dataclass
class Command:
    """One simple command. A `$` in it is something that the page leaves to the reader."""

    words: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    output_file: str | None = None
    reads_input: bool = False
    shown_output: str = ""

    def __str__(self) -> str:
        return shlex.join(self.words)

    def headgate_arguments(self) -> list[str] | None:
        """Its arguments for headgate, even when another program starts that."""
        program, *rest = self.words
        if Path(program).name == "headgate":
            return rest
        if [program, *rest[:1]] == ["cargo", "run"] and not {"--example", "--bin"} & set(rest):
            return rest[rest.index("--") + 1 :] if "--" in rest else None
        if program in ("docker", "kubectl") and {"exec", "run"} & set(rest):
            # The image, the service and the program are all called `headgate`.
            return _after_last("headgate", rest) or None
        return None


def _after_last(word: str, words: list[str]) -> list[str]:
    return words[len(words) - words[::-1].index(word) :] if word in words else []


def name(page: Path) -> str:
    """Such as `tasks/replay.md`. Two folders can have a page of the same name."""
    return page.relative_to(CHECKOUT).as_posix().removeprefix("docs/")


def blocks(page: Path, *languages: str) -> list[str]:
    return [
        re.sub(rf"(?m)^{indent}", "", body)
        for indent, language, body in _FENCE.findall(page.read_text())
        if language in languages
    ]


def prose(page: Path) -> str:
    return _FENCE.sub("", page.read_text())


def commands(page: Path) -> list[Command]:
    """The commands of a page's `sh` and `console` blocks, each with the variables set before it."""
    found: list[Command] = []
    variables: dict[str, str] = {}
    for block in blocks(page, "sh", "console"):
        session = re.split(r"(?m)^\$ ((?:.*\\\n)*.*)\n", block)
        typed = zip(session[1::2], session[2::2], strict=True) if session[1:] else [(block, "")]
        for script, output in typed:
            for command in parse(script, variables):
                command.shown_output = output
                found.append(command)
    return found


def parse(script: str, variables: dict[str, str]) -> Iterator[Command]:
    """Assignments that stand alone are added to `variables`."""
    for line in _lines(script):
        command, words = Command(), iter([*line, ";"])
        for word in words:
            word = _VARIABLE.sub(lambda it: variables.get(it[1] or it[2], it[0]), word)
            if word in _SEPARATORS:
                if command.words:
                    command.variables = variables | command.variables
                    yield command
                else:
                    variables.update(command.variables)
                command = Command(reads_input=word == "|")
            elif word in (">", ">>"):
                command.output_file = next(words)
            elif word == "<":
                command.reads_input = bool(next(words))
            elif not command.words and (assignment := _ASSIGNMENT.fullmatch(word)):
                command.variables[assignment[1]] = assignment[2]
            elif command.words or word not in _PREFIXES:
                command.words.append(word)


def _lines(script: str) -> Iterator[list[str]]:
    script = _HERE_DOCUMENT.sub(r"< document\2", script.replace("\\\n", " "))
    script = re.sub(r"\$\([^()]*\)", "$UNKNOWN", script)
    script = re.sub(r"\s2>\s*\S+", "", script)
    unfinished = ""
    for line in script.splitlines(keepends=True):
        lexer = shlex.shlex(unfinished := unfinished + line, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        try:
            words = list(lexer)
        except ValueError:
            continue
        unfinished = ""
        yield words
    assert not unfinished, f"a quote is never closed in: {unfinished}"


def anchors(page: Path) -> set[str]:
    """The names that GitHub gives the page's headings."""
    found: set[str] = set()
    for heading in re.findall(r"(?m)^#+ (.*)", prose(page)):
        stem = anchor = re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-")
        repeats = 0
        while anchor in found:
            repeats += 1
            anchor = f"{stem}-{repeats}"
        found.add(anchor)
    return found


def links(page: Path) -> list[str]:
    """The targets of its links, less those to other sites."""
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if not re.match(r"\w+:", target)]


def broken_links(page: Path) -> list[str]:
    """Its links to a file or a heading that is not there."""
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken
