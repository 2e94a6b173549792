"""A stand-in for Confluent's registry with contexts, each of which counts its own ids."""

import json
from collections import defaultdict
from typing import Any

from harness.fake_registry import Registry


def _split(subject: str) -> tuple[str, str]:
    end = subject.index(":", 1) + 1 if subject.startswith(":.") else 0
    return subject[:end], subject[end:]


class RegistryWithContexts(Registry):
    """It takes any schema. Only with `lists` does it tell its contexts and an id's subjects."""

    def __init__(self, lists: bool) -> None:
        self._lists = lists
        self._texts: defaultdict[str, list[str]] = defaultdict(list)
        self._ids: defaultdict[str, list[int]] = defaultdict(list)
        super().__init__()

    def _serve(self, path: str, query: dict[str, str], posted: bytes) -> Any:
        segments, subject = path.split("/")[1:], query.get("subject", "")
        context = ""
        if segments[0] == "contexts" and len(segments) > 2:
            context, segments = f":{segments[1]}:", segments[2:]
        with self._lock:
            match segments:
                case ["subjects", name, "versions"] if posted:
                    return {"id": self._add(context + name, json.loads(posted)["schema"])}
                case ["contexts"] if self._lists:
                    return [".", *(it.strip(":") for it in self._texts if it)]
                case ["schemas", "ids", number, "subjects"] if self._lists:
                    return self._subjects(int(number), _split(subject)[0]) or None
                case ["schemas", "ids", number]:
                    return self._by_id(int(number), subject)
        return None

    def _add(self, subject: str, text: str) -> int:
        texts = self._texts[_split(subject)[0]]
        if text not in texts:
            texts.append(text)
        self._ids[subject].append(texts.index(text) + 1)
        return self._ids[subject][-1]

    def _subjects(self, number: int, context: str) -> list[str]:
        return [it for it, ids in self._ids.items() if number in ids and _split(it)[0] == context]

    def _by_id(self, number: int, subject: str) -> dict[str, str] | None:
        """A subject with no context is looked for in each, and then the default one is taken."""
        context, name = _split(subject)
        contexts = [context] if context else ["", *self._texts]
        found = [it for it in contexts if number in self._ids.get(it + name, [])]
        if not (context and name) and self._subjects(number, context):
            found.append(context)
        return {"schema": self._texts[found[0]][number - 1]} if found else None
