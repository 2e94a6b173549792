"""`changes show` and `dead-letters list` agree on how many events wait."""

import pytest

from harness.events import good, with_dropped_column
from harness.operator import Operator


@pytest.mark.quick
def test_a_change_counts_only_the_letters_that_still_wait(gate, topic, raw):
    operator = Operator(gate)
    raw(gate, topic).produce([good(1), *map(with_dropped_column, (2, 3, 4))])
    [change] = operator.json("changes", "list", "--topic", topic)

    def counts():
        shown = operator.json("changes", "show", change["id"])
        return shown["waiting_events"], operator.waiting("--change", change["id"])

    def discard(*choice):
        operator.run("dead-letters", "discard", "--topic", topic, *choice, "--why", "a test row")

    assert counts() == (3, 3)
    discard("--key", "key-3")
    assert counts() == (2, 2)
    operator.run("changes", "reject", change["id"])
    discard()
    assert counts() == (0, 0)
