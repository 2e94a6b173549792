import pytest

from harness.browser import open_page


@pytest.fixture
def page():
    with open_page() as page:
        yield page
