"""Takes steps with a release's binary, and notes each with the lasting part of its answer."""

import re
import time
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from release import offers
from release.answers import TIME, UUID, digest
from release.folder import Json
from release.steps import Runner

# Fields whose wording is for people, and may change.
_PROSE = {
    *("reason", "differences", "warnings", "refusal", "damage", "registry_refused"),
    *("description", "detail", "title", "problem", "fix", "what", "headgate.reason"),
}
_LONG_TEXT = 200


class Recorder:
    def __init__(self, runner: Runner, stored_text: str = "") -> None:
        """A UUID in `stored_text` is pinned. Any other is new in each run."""
        self.runner = runner
        self.steps: list[Json] = []
        self.offers: set[str] = set()
        self.promise = ""
        self.surprises = 0
        self._stored_text = stored_text
        self._began_s = int(time.time())

    def __call__(
        self,
        do: str,
        varies: Sequence[str] = (),
        verbatim: Sequence[str] = (),
        only_reads: bool = False,
        offers_only: bool = False,
        **arguments: Any,
    ) -> Any:
        """Of the fields in `varies` only the type is pinned. Those in `verbatim` are not prose.

        With `offers_only`, all that is pinned is what the answer adds to the offers.
        """
        step: Json = {"promise": self.promise, "do": do, "with": arguments}
        answer = self.runner.take(step)
        self.offers.update(offers.of_steps([step], [answer]))
        kept = answer
        if do == "command":
            printed = "lines" if answer.get("lines") else "json"
            kept = {name: answer[name] for name in ("exit", printed) if name in answer}
        if only_reads:
            step["only_reads"] = True
        if kept is not None and not offers_only:
            step["answer"] = self._mask(kept, "", (_PROSE | set(varies)) - set(verbatim))
        self.steps.append(step)
        return answer

    def expect(self, holds: bool, answer: object) -> None:
        """Keeps a step that went wrong from being pinned as right."""
        if not holds:
            self.surprises += 1
            print(f"unexpected: {self.steps[-1]['with']!r:.200} gave {answer!r:.600}")

    def _mask(self, value: Any, name: str, varies: set[str]) -> Any:
        if isinstance(value, dict):
            if name == "rates":
                return value | {"delivered": "<list>", "refused": "<list>"}
            return {k: self._mask(v, k, varies) for k, v in _lasting(value).items()}
        if isinstance(value, list):
            return [self._mask(item, name, varies) for item in value]
        if type(value) is int and (name in varies or value >= self._began_s * 1000):
            return "<integer>"
        if not isinstance(value, str) or name == "guid":
            return value
        if re.fullmatch(TIME, value):
            return "<time>" if datetime.fromisoformat(value).timestamp() >= self._began_s else value
        if name in varies:
            return "<text>"
        if len(value) > _LONG_TEXT:
            return digest(value)
        return re.sub(UUID, lambda it: it[0] if it[0] in self._stored_text else "<uuid>", value)


def _lasting(fields: Json) -> Json:
    """Without what depends on the cluster, or on where a record happens to be cut."""
    if "headgate.producer-id" in fields:
        return fields | {
            "headgate.id": ["<id>"],
            "headgate.producer-id": ["<text>"],
            "headgate.producer-epoch": ["<text>"],
        }
    if isinstance(fields.get("headers"), dict) and "headgate.chunk.index" in fields["headers"]:
        return {name: value for name, value in fields.items() if name != "value"}
    return fields
