"""All that a binary offers, as one fact a line, so that a release's list is a subset of any later.

The facts come from `--help`, from the OpenAPI document, and from the answers to a release's steps.
"""

import os
import re
import subprocess
import tomllib
from collections.abc import Iterable, Iterator
from typing import Any

from release.folder import Json, Release
from release.steps import PARAMETER
from rig.headgate import BINARY

_ARGUMENT = re.compile(r" {2,6}(?:(-\w), )?(--[\w-]+|[<\[]\w+[>\]])(\S*(?: <\S+>)?)(.*)", re.S)
_GROUPS = ("changes", "dead-letters", "check")
# Their values are names from a fixed set. Those of other labels are the user's.
_NAMED_LABELS = ("verdict", "rule", "pool", "cause")
_JSON_TYPES = {dict: "object", list: "array", str: "string", int: "integer", float: "number"}


def without_a_broker(release: Release) -> set[str]:
    return {*_of_command_line(), *_of_policy_files(release)}


def _run(*words: object) -> subprocess.CompletedProcess[str]:
    clean = {k: v for k, v in os.environ.items() if not k.startswith("HEADGATE_")}
    command = [str(it) for it in (BINARY, *words)]
    return subprocess.run(command, env=clean, text=True, capture_output=True, check=False)


def _of_policy_files(release: Release) -> Iterator[str]:
    """The keys and values in the release's folders of policies, if the binary takes them."""
    files = release.path / "files"
    for folder in (files / "main-policies", files / "every-value"):
        if _run("check", "policies", folder, "--schemas", files / "schemas").returncode:
            continue
        for file in folder.iterdir():
            for key, value in tomllib.loads(file.read_text()).items():
                yield f"policy-key {key}"
                if key not in ("topics", "schema"):
                    values = value if isinstance(value, list) else [value]
                    yield from (f"policy-key {key} allows {str(it).lower()}" for it in values)


def _of_command_line(*words: str) -> Iterator[str]:
    text = _run(*words, "-h").stdout
    command = " ".join(("headgate", *words))
    yield f"command {command}"
    usage = re.findall("^Usage: .*", text, re.M)[0]
    listed = re.search(r"^Commands:\n(.*?)\n\n", text, re.M | re.S)
    for name in re.findall(r"^  ([a-z-]+)", listed[1] if listed else "", re.M):
        if name != "help":
            yield from _of_command_line(*words, name)
    position = 0
    for entry in re.split(r"\n(?= {2,6}[-<\[])", text):
        if not (found := _ARGUMENT.fullmatch(entry)):
            continue
        short, name, value, about = found.groups()
        if not name.startswith("--"):
            position += 1
            yield f"argument {command} {position}"
            if name.startswith("["):
                yield f"argument {command} {position} is optional"
            continue
        flag = f"flag {command} {name}"
        form = "may take" if value.startswith("[") else "takes" if "<" in value else "takes no"
        need = [] if f"{name} " in usage else ["is optional"]
        facts = [f"{form} value", *need, *([f"is also {short}"] if short else [])]
        about = " ".join(about.split())
        facts += [f"reads {variable}" for variable in re.findall(r"\[env: (\w+)", about)]
        # A default that comes before the variable, or that has spaces, is only prose.
        facts += re.findall(r"\[(default: [^\] ]+)\](?!.*\[env:)", about)
        for values in re.findall(r"\[possible values: (.*?)\]", about):
            facts += [f"allows {it}" for it in values.split(", ")]
        yield from (f"{flag} {fact}" for fact in facts)
        if words == ("run",) and name not in ("--config", "--help"):
            yield f"config-key {name[2:]}"


def of_steps(steps: Iterable[Json], answers: Iterable[Any]) -> Iterator[str]:
    for step, answer in zip(steps, answers, strict=True):
        given = step["with"]
        match step["do"]:
            case "command":
                words = given["words"]
                command = " ".join(["headgate", *words[: 2 if words[0] in _GROUPS else 1]])
                yield f"exit {command} {answer['exit']}"
                yield from (f"variable HEADGATE_{it.upper()}" for it in given.get("variables", ()))
                for it in (
                    answer.get("json", {}).get("findings", ()) if words[0] == "doctor" else ()
                ):
                    yield f"doctor {it['part']} {it['check']} {it['severity']}"
                for printed in answer.get("lines") or [answer.get("json", {})]:
                    yield from _fields(f"json {command} ", printed)
            case "start":
                yield from (f"variable {name}" for name in given["environment"])
            case "stop":
                yield f"exit headgate run {answer['exit']}"
            case "admin" if given["path"] == "/v1/openapi.json":
                yield from _of_openapi(answer["json"])
            case "admin" if not given["path"].startswith("/v1"):
                yield f"admin {given['method']} {given['path']} answers {answer['status']}"
            case "registry":
                path = PARAMETER.sub(r"{\1}", given["path"])
                route = f"registry {given['method']} {path}"
                yield f"{route} answers {answer['status']}"
                yield from (f"{route} query {name}" for name in given.get("params", ()))
                yield from _fields(f"{route} {answer['status']} ", answer.get("json"))
            case "produce":
                yield from (f"rule {it.split()[1]}" for it in answer["verdicts"] if " " in it)
            case "stored":
                names = {name for record in answer["records"] for name in record["headers"]}
                yield from (f"header {it}" for it in names if it.startswith("headgate."))
            case "state":
                for kind, records in answer["kinds"].items():
                    for record in records:
                        yield from _fields(f"state {kind} ", record["value"])
            case "metrics":
                yield from _of_metrics(answer)
            case "api_versions":
                for key, oldest, newest in answer:
                    yield from (f"kafka-api {key} version {it}" for it in range(oldest, newest + 1))


def _fields(prefix: str, value: Any, path: str = "") -> Iterator[str]:
    if path:
        kind = "null" if value is None else _JSON_TYPES.get(type(value), "boolean")
        yield f"{prefix}{path} {kind}"
    # Below these are the user's own data.
    if path.endswith((".json", ".headers", ".metadata")) or (prefix.endswith("tail ") and path):
        return
    if isinstance(value, dict):
        for name, member in value.items():
            yield from _fields(prefix, member, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _fields(prefix, item, f"{path}[]")


def _of_metrics(families: Json) -> Iterator[str]:
    for family in families.values():
        for name, labels in family["series"]:
            yield f"metric {name} is a {family['type']}"
            for label, value in labels.items():
                yield f"metric {name} has label {label}"
                if label in _NAMED_LABELS and value:
                    yield f"metric {name} has label {label}={value}"


def _of_openapi(document: Json) -> Iterator[str]:
    def branches(schema: Json, word: str) -> list[Json]:
        if "$ref" in schema:
            return branches(document["components"]["schemas"][schema["$ref"].split("/")[-1]], word)
        return (
            [it for part in schema[word] for it in branches(part, word)]
            if word in schema
            else [schema]
        )

    def describe(prefix: str, schema: Json, is_input: bool) -> Iterator[str]:
        parts = [part for it in branches(schema, "oneOf") for part in branches(it, "allOf")]
        types = set()
        for part in parts:
            kind = part.get("type", "any")
            types |= {kind} if isinstance(kind, str) else set(kind)
            yield from (f"{prefix} allows {it}" for it in part.get("enum", ()))
            if "items" in part:
                yield from describe(f"{prefix}[]", part["items"], is_input)
            for name, member in part.get("properties", {}).items():
                yield from describe(f"{prefix}.{name}", member, is_input)
                is_required = name in part.get("required", ())
                if is_input != is_required:
                    yield f"{prefix}.{name} is {'optional' if is_input else 'always there'}"
        # A request may come to take more types. An answer with another type breaks its readers.
        yield from (
            f"{prefix} is {it}" for it in (types if is_input else ["|".join(sorted(types))])
        )

    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            route = f"admin {method.upper()} {path}"
            yield f"{route} is {operation['operationId']}"
            for it in operation.get("parameters", ()):
                yield from describe(f"{route} {it['in']} {it['name']}", it["schema"], True)
                if not it["required"]:
                    yield f"{route} {it['in']} {it['name']} is optional"
            for media_type, it in operation.get("requestBody", {}).get("content", {}).items():
                yield from describe(f"{route} takes {media_type} $", it.get("schema", {}), True)
            for status, response in operation["responses"].items():
                if status == "default":
                    continue
                yield f"{route} answers {status}"
                yield from (f"{route} {status} header {it}" for it in response.get("headers", ()))
                for it in response.get("content", {}).values():
                    yield from describe(f"{route} {status} $", it["schema"], False)
    yield from describe("admin problem $", {"$ref": "Problem"}, False)
