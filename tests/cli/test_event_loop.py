import asyncio
import os
import socket

import pytest

from dsh_a2a.cli import event_loop

LIST = "ls /dev/fd/"  # its own listing takes the lowest number that is free


@pytest.mark.parametrize("through_shell", [False, True])
def test_a_child_gets_only_the_descriptors_that_it_is_given(through_shell):
    async def main():
        given, stray = socket.socketpair()
        with given, stray:
            stray.set_inheritable(True)  # as is one that the server itself has inherited
            options = {"stdin": stray.fileno(), "stdout": asyncio.subprocess.PIPE, "pass_fds": [given.fileno()]}
            options["preexec_fn"] = lambda: os.umask(0o123)
            if through_shell:
                child = await asyncio.create_subprocess_shell(f"umask; {LIST}", **options)
            else:
                child = await asyncio.create_subprocess_exec("sh", "-c", f"umask; {LIST}", **options)
            mask, *held = (await child.communicate())[0].split()
            assert mask == b"0123" and set(map(int, held)) == {0, 1, 2, 3, given.fileno()}

    event_loop.run(main())
