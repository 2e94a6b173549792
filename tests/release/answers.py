"""Compares an answer with the one that a release gave.

An object may have gained fields. Everything else must be equal, in value and in type, except where
the pinned answer has a placeholder.
"""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

UUID = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
TIME = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?Z"
_TEXTS = {"<text>": "(?s:.*)", "<time>": TIME, "<uuid>": UUID, "<id>": "[0-9a-f]{32}"}
_TYPES = {"<integer>": int, "<list>": list}


def digest(text: str) -> str:
    """Stands for a long text."""
    return f"<sha256:{hashlib.sha256(text.encode()).hexdigest()[:32]}>"


def differences(pinned: Any, found: Any, path: str = "") -> Iterator[str]:
    if isinstance(pinned, dict) and isinstance(found, dict):
        for name, value in pinned.items():
            if name in found:
                yield from differences(value, found[name], f"{path}.{name}")
            else:
                yield f"{path}.{name} is gone"
    elif isinstance(pinned, list) and isinstance(found, list) and len(pinned) == len(found):
        for index, pair in enumerate(zip(pinned, found, strict=True)):
            yield from differences(pair[0], pair[1], f"{path}[{index}]")
    elif not _matches(pinned, found):
        yield f"{path} was {pinned!r:.600} and is {found!r:.600}"


def _matches(pinned: Any, found: Any) -> bool:
    if isinstance(pinned, str) and pinned in _TYPES:
        return type(found) is _TYPES[pinned]
    if isinstance(pinned, str) and isinstance(found, str):
        parts = re.split(f"({'|'.join(_TEXTS)})", pinned)
        pattern = "".join(_TEXTS.get(part) or re.escape(part) for part in parts)
        return pinned == digest(found) or bool(re.fullmatch(pattern, found))
    return type(pinned) is type(found) and bool(pinned == found)
