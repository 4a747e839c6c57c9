import gc
import os
import sys

import pytest
from hypothesis import settings

from tests.support.model import ScriptedModel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Container images often turn the bytecode cache off, and then every process that a test starts compiles the product.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Workers take whole files in this order, and then the rest, so that none is left with a long file at the end.
SLOWEST_FIRST = ("dsh/turn/test_recovery", "cluster/", "faults/", "dsh/", "admin/panel/", "tools/", "engine/")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays for good, so the garbage collector need never look at it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    def rank(item):
        return [not item.nodeid.startswith(f"tests/{start}") for start in SLOWEST_FIRST]

    items.sort(key=rank)


@pytest.fixture(scope="module")
async def model():
    async with ScriptedModel() as running:
        yield running


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _forbid_skips((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skips((yield))


def _forbid_skips(report):
    """CI installs every program that a test needs, so there a skip is a fault."""
    if report.skipped and os.environ.get("DSH_A2A_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"Skipped where everything must run: {report.longrepr}"
    return report
