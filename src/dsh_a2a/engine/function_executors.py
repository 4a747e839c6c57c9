"""The executors that are plain functions: `echo`, and the operator's own."""

import importlib
import pkgutil
import re
import sys
from collections.abc import AsyncIterator

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.executor import Executor, Run, Update

_WORD = re.compile(r"\S+\s*|\s+")


async def echo(run: Run) -> AsyncIterator[Update]:
    for word in _WORD.finditer(run.text):
        yield word[0]


_loaded: dict[str, Executor] = {"echo": echo}


def load(name: str, home: Home) -> Executor:
    if name not in _loaded:
        _loaded[name] = _import(name, str(home.config_file.parent))
    return _loaded[name]


def _import(name: str, folder: str) -> Executor:
    """The config file's folder is searched last, so that a file there cannot shadow a library."""
    if folder not in sys.path:
        sys.path.append(folder)
    module = name.partition(":")[0]
    was_imported = module in sys.modules
    importlib.invalidate_caches()
    try:
        executor: Executor = pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        if not was_imported:
            sys.modules.pop(module, None)  # so that the next try reads the mended file
        raise ConfigError(
            f"The executor {name} cannot be loaded ({type(error).__name__}: {error}). "
            "Install its package, or put its module beside the config file."
        ) from error
    if not callable(executor):
        raise ConfigError(f"The executor {name} is not a function. Name an async generator function.")
    return executor
