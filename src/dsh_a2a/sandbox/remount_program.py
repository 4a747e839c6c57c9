"""A program that replaces mounts of a running jail, with no privilege. It needs Linux 5.12. `remount.py` runs it.

It is a process of its own because only one with a single thread may enter a user namespace. Its argument is a
descriptor of the jail's mount namespace. It prints "ready", reads a line of JSON, and prints "done" or else an error.
"""

import ctypes
import errno
import fcntl
import json
import os
import sys

# From the kernel's headers. These calls have the same numbers on every architecture that DSH runs on.
_OPEN_TREE, _MOVE_MOUNT, _MOUNT_SETATTR = 428, 429, 442
_CLONE_NEWNS, _CLONE_NEWUSER, _NS_GET_USERNS = 0x20000, 0x10000000, 0xB701
_AT_FDCWD, _AT_EMPTY_PATH, _AT_RECURSIVE = -100, 0x1000, 0x8000
_OPEN_TREE_CLONE, _MOVE_MOUNT_F_EMPTY_PATH = 1, 4
_MOUNT_ATTR_RDONLY, _MOUNT_ATTR_NOSUID, _MOUNT_ATTR_NODEV = 1, 2, 4
_MNT_DETACH, _UMOUNT_NOFOLLOW = 2, 8

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *arguments: int | bytes) -> int:
    result: int = _libc[function](*(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function}: {os.strerror(ctypes.get_errno())}")
    return result


def _restrict(tree: int, attributes: int) -> None:
    request = bytes((ctypes.c_uint64 * 4)(attributes))
    _call("syscall", _MOUNT_SETATTR, tree, b"", _AT_EMPTY_PATH | _AT_RECURSIVE, request, len(request))


def _clone(source: str, writable: bool) -> int:
    """A mount of the folder that is attached nowhere yet, with the options that bubblewrap would give it."""
    folder = os.open(source, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW)
    tree = _call("syscall", _OPEN_TREE, folder, b"", _OPEN_TREE_CLONE | _AT_EMPTY_PATH | _AT_RECURSIVE)
    _restrict(tree, _MOUNT_ATTR_NOSUID | _MOUNT_ATTR_NODEV | (0 if writable else _MOUNT_ATTR_RDONLY))
    return tree


def _check_kernel() -> None:
    """Tries the newest of the calls, on no mount at all."""
    try:
        _restrict(-1, _MOUNT_ATTR_NOSUID)
    except OSError as error:
        if error.errno == errno.ENOSYS:
            raise OSError("it needs Linux 5.12") from None


def main(jail: int) -> None:
    _check_kernel()
    _call("setns", fcntl.ioctl(jail, _NS_GET_USERNS), _CLONE_NEWUSER)
    print("ready", flush=True)
    mounts = json.loads(sys.stdin.buffer.readline())
    # Only a mount in a namespace of the jail's owner can be cloned. This copy is made now, so that it is up to date.
    _call("unshare", _CLONE_NEWNS)
    trees = {os.fsencode(target): _clone(source, writable) for source, target, writable in mounts}
    # From here on, paths are the jail's, so nothing may be imported.
    _call("setns", jail, _CLONE_NEWNS)
    for target, tree in trees.items():
        _call("umount2", target, _MNT_DETACH | _UMOUNT_NOFOLLOW)
        _call("syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, target, _MOVE_MOUNT_F_EMPTY_PATH)
    print("done", flush=True)


if __name__ == "__main__":
    try:
        main(int(sys.argv[1]))
    except (OSError, ValueError) as error:
        print(error, flush=True)
    os._exit(0)
