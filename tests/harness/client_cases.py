"""Parameters for tests of the stock clients. No client gets a case for a feature that it lacks."""

from collections.abc import Callable, Iterable

import pytest

from rig.clients import ALL, Client


def case(client: str, *values: object) -> object:
    return pytest.param(client, *values, marks=[pytest.mark.go] * ALL[client].needs_go)


def each_client_with(
    name: str, values_of: Callable[[Client], Iterable[object]]
) -> pytest.MarkDecorator:
    """Gives `any_client` each client, and the argument `name` each of that client's values."""
    cases = [case(client, value) for client, it in ALL.items() for value in values_of(it)]
    return pytest.mark.parametrize(("any_client", name), cases, indirect=["any_client"])


def each_client_in(*modes: str) -> pytest.MarkDecorator:
    return each_client_with("mode", lambda client: [it for it in modes if it in client.modes])
