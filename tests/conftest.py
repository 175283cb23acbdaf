import pytest

from support import skips
from support.emulator import SANITIZED
from support.tenter import Workspace


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


def pytest_collection_modifyitems(config, items):
    if SANITIZED:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("once")])
        items[:] = [item for item in items if not item.get_closest_marker("once")]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)  # outermost, so that it sees what pytest's own hooks made of a test
def pytest_runtest_makereport():
    skips.judge((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    skips.judge((yield).get_result())
