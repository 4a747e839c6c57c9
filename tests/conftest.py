import fcntl
import gc
import os
import sys

import pytest
from hypothesis import settings

from dsh_a2a.config.home import Home
from dsh_a2a.dsh.profile import install
from tests.support.model import CACHE, ScriptedModel
from tests.support.timings import SHORT_LIVED_RUNTIMES

# Container images often turn the bytecode cache off, and then every process that a test starts compiles the product.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# Workers take whole files, in order. Some kinds keep the CPU busy and others mostly wait, so each kind is spread evenly
# over the run. The files of no kind are short and come last, so that all workers end together.
KINDS = (
    ("faults/", "dsh/turn/", "dsh/model/", "dsh/runtime/", "dsh/profile/", "dsh/services/", "dsh/"),
    ("cluster/", "engine/test_withdrawal", "engine/", "sandbox/", "store/backends/"),
    ("admin/panel/", "tools/", "cli/test_chat", "test_manual"),
)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run costly repeats, more examples and a longer soak")


def pytest_configure(config):
    from tests.support.server import Server  # its fork server notes the environment, so not before that is settled

    Server.usual_timings = SHORT_LIVED_RUNTIMES
    examples = 100 if config.getoption("thorough") else 40
    settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=examples)
    settings.load_profile("seeded")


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
def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        config.hook.pytest_deselected(items=list(filter(_is_thorough, items)))
        items[:] = [item for item in items if not _is_thorough(item)]
    files, places = dict.fromkeys(item.nodeid.partition("::")[0] for item in items), {}
    for starts in KINDS:
        kind = dict.fromkeys(file for start in starts for file in files if file.startswith(f"tests/{start}"))
        places |= {file: number / len(kind) for number, file in enumerate(kind)}
    items.sort(key=lambda item: (places.get(file := item.nodeid.partition("::")[0], 1), file))


def _is_thorough(item):
    values = list(item.callspec.params.values()) if hasattr(item, "callspec") else []
    return any(not mark.args or any(each in values for each in mark.args) for mark in item.iter_markers("thorough"))


@pytest.fixture(scope="session")
async def unpacked_dsh():
    """On a new checkout, every server that starts before one has finished would unpack DSH for itself."""
    CACHE.mkdir(parents=True, exist_ok=True)
    with (CACHE / "lock").open("w") as lock, pytest.MonkeyPatch.context() as patch:
        patch.setenv("DSH_A2A_CACHE", str(CACHE))
        fcntl.flock(lock, fcntl.LOCK_EX)
        await install.load(Home.locate(CACHE))


@pytest.fixture(scope="module")
async def model(unpacked_dsh):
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
