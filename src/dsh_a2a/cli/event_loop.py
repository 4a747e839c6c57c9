"""The server's event loop: uvloop, except that a child process gets only the descriptors that it is given.

uvloop ignores `close_fds`, and leaves each child a second copy of its standard streams. A runtime's are its bridge, and
every command of its shell would inherit them. It is mended here so that it also holds for a library's children.
"""

import asyncio
import os
from collections.abc import Callable, Collection, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

import uvloop


class _Loop(uvloop.Loop):
    async def subprocess_exec(self, *args: Any, **options: Any) -> Any:
        return await super().subprocess_exec(*args, **_closing_others(**options))

    async def subprocess_shell(self, *args: Any, **options: Any) -> Any:
        return await super().subprocess_shell(*args, **_closing_others(**options))


def run(main: Coroutine[Any, Any, None]) -> None:
    with asyncio.Runner(loop_factory=_Loop) as runner:
        runner.run(main)


def _closing_others(preexec_fn: Callable[[], object] | None = None, **options: Any) -> dict[str, Any]:
    return options | {"preexec_fn": partial(_close_on_exec, {0, 1, 2, *options.get("pass_fds", ())}, preexec_fn)}


def _close_on_exec(kept: Collection[int], then: Callable[[], object] | None) -> None:
    """Runs in the child. Nothing can be closed yet, as the standard streams are still to be made from the copies."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor not in kept:
            with suppress(OSError):  # the listing's own
                os.set_inheritable(descriptor, False)
    if then:
        then()
