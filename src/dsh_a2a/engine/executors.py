"""The executors that are plain functions: `echo`, and the operator's own."""

import pkgutil
import re
import sys
from collections.abc import AsyncIterator
from functools import cache
from pathlib import Path

from ..config.errors import ConfigError
from ..executor import Executor, Run, Update

_WORD = re.compile(r"\S+\s*|\s+")


async def echo(run: Run) -> AsyncIterator[Update]:
    for word in _WORD.finditer(run.text):
        yield word[0]


@cache
def load(name: str, folder: Path) -> Executor:
    """`folder` is the config file's. It is searched last, so that a file there cannot shadow a library."""
    if name == "echo":
        return echo
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
    try:
        executor: Executor = pkgutil.resolve_name(name)
    except Exception as error:
        raise ConfigError(
            f"The executor {name} cannot be loaded ({type(error).__name__}: {error}). "
            "Install its package, or put its module beside the config file."
        ) from error
    if not callable(executor):
        raise ConfigError(f"The executor {name} is not a function. Name an async generator function.")
    return executor
