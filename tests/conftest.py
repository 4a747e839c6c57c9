import os

import pytest
from hypothesis import settings

from tests.support.model import ScriptedModel

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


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
