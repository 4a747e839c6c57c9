"""What an operator can do, with a module for each kind of object.

A command imports a module for its declarations, and usually has the server perform them. So that commands start
quickly, the store, the engine and the config editor are imported inside the functions that use them.
"""

import importlib
import pkgutil
from typing import Any

from dsh_a2a.admin.operation import AdminOperation


def declared() -> list[AdminOperation[..., Any]]:
    """Every operation in this folder."""
    modules = (importlib.import_module(f"{__name__}.{found.name}") for found in pkgutil.iter_modules(__path__))
    values = (value for module in modules for value in vars(module).values())
    return list(dict.fromkeys(value for value in values if isinstance(value, AdminOperation)))
