"""The seccomp filter of every jail: no new namespace, and none of the system calls that containers deny by default.

Nor can disk space be reserved without writing it, since one such call would fill a volume before anyone could look.

It lists what is allowed, so a call that is newer than this file or than libseccomp fails as on an older kernel.
"""

import errno
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import BinaryIO

_NEWEST_CALL = 466  # removexattrat, of Linux 6.13. To raise this, first add to `_DENIED` what belongs there.
_ARM_CALLS = ("breakpoint", "cacheflush", "set_tls")  # these are numbered apart from the rest

_DENIED = (
    # Namespaces and mounts
    *("unshare", "setns", "chroot", "pivot_root", "sethostname", "setdomainname", "open_by_handle_at"),
    *("mount", "umount", "umount2", "mount_setattr", "move_mount", "open_tree"),
    *("fsconfig", "fsmount", "fsopen", "fspick"),
    # Large interfaces of the kernel that need no privilege
    *("bpf", "perf_event_open", "userfaultfd", "io_uring_setup", "io_uring_enter", "io_uring_register"),
    *("add_key", "keyctl", "request_key", "fanotify_init"),
    *("lsm_get_self_attr", "lsm_set_self_attr", "lsm_list_modules"),
    # Other processes' resources, and the placing of memory
    *("kcmp", "pidfd_getfd", "process_madvise"),
    *("get_mempolicy", "set_mempolicy", "set_mempolicy_home_node", "mbind", "migrate_pages", "move_pages"),
    # Running the machine
    *("init_module", "finit_module", "delete_module", "kexec_load", "kexec_file_load", "reboot", "syslog", "acct"),
    *("swapon", "swapoff", "quotactl", "quotactl_fd", "vhangup", "lookup_dcookie"),
    *("settimeofday", "stime", "clock_settime", "clock_settime64"),
    *("ioperm", "iopl", "pciconfig_iobase", "pciconfig_read", "pciconfig_write"),
    # Obsolete, or never implemented
    *("_sysctl", "sysfs", "uselib", "ustat", "vm86", "vm86old", "bdflush", "nfsservctl", "nice", "readdir"),
    *("create_module", "query_module", "get_kernel_syms", "oldstat", "oldfstat", "oldlstat", "olduname", "oldolduname"),
    *("signal", "sigaction", "sigpending", "sigsuspend", "sgetmask", "ssetmask"),
    *("afs_syscall", "break", "ftime", "getpmsg", "putpmsg", "gtty", "stty", "idle", "lock", "mpx", "prof", "profil"),
    *("security", "tuxcall", "ulimit", "vserver"),
)
# A filter cannot read the arguments of `clone3` or `socketcall`. Without the first, the C library uses `clone`.
_NOT_ALLOWED_WHOLE = ("clone", "clone3", "fallocate", "ioctl", "personality", "socket", "socketcall")

_NEW_NAMESPACES = (0x20000, *(1 << bit for bit in range(25, 31)))  # CLONE_NEWNS, and CLONE_NEWCGROUP to CLONE_NEWNET
_AF_NETLINK = 16
_FAMILIES = (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6, _AF_NETLINK)
_ASK_PERSONALITY, _PER_LINUX32 = 0xFFFFFFFF, 8
_ADDR_NO_RANDOMIZE = 0x40000  # containers deny it, but debuggers and sanitizers need it
_PUNCH_HOLE = 2  # the one mode of fallocate(2) that frees space
# An ioctl's direction and type. Those that write to type X include the older ways to reserve space, as FS_IOC_RESVSP.
_IOCTL_KIND, _IOCTL_SPACE = 0xC000FF00, 0x40005800


class LibraryMissing(Exception):
    pass


@contextmanager
def opened() -> Iterator[BinaryIO]:
    """The filter as a file, which one bubblewrap can read. Raises `LibraryMissing`."""
    with _memory_file() as file:
        file.write(program())
        file.seek(0)
        yield file


@cache
def program(architecture: str = "") -> bytes:
    """In BPF, for this machine or for an architecture as libseccomp names it."""
    try:
        import pyseccomp as library
    except RuntimeError:
        raise LibraryMissing from None
    arch, arg, allow = library.Arch, library.Arg, library.ALLOW
    unknown, denied = library.ERRNO(errno.ENOSYS), library.ERRNO(errno.EPERM)
    own: int = getattr(arch, architecture) if architecture else library.system_arch()

    rules = library.SyscallFilter(unknown)
    rules.set_attr(library.Attr.ACT_BADARCH, unknown)
    rules.remove_arch(arch.NATIVE)
    rules.add_arch(own)
    # A rule holds for the architectures added so far. 32-bit x86 would get this one through `socketcall`, unchecked.
    for family in range(_AF_NETLINK + 1):
        action = allow if family in _FAMILIES else library.ERRNO(errno.EAFNOSUPPORT)
        rules.add_rule(action, "socket", arg(0, library.EQ, family))
    rules.add_rule(library.ERRNO(errno.EAFNOSUPPORT), "socket", arg(0, library.GT, _AF_NETLINK))
    narrow = {arch.X86_64: arch.X86, arch.AARCH64: arch.ARM}[own]
    rules.add_arch(narrow)

    names = set(_ARM_CALLS)
    for each in (own, narrow):
        for number in range(_NEWEST_CALL + 1):
            with suppress(ValueError):
                names.add(library.resolve_syscall(each, number).decode())
    for name in sorted(names.difference(_NOT_ALLOWED_WHOLE)):
        rules.add_rule(denied if name in _DENIED else allow, name)

    rules.add_rule(allow, "clone", arg(0, library.MASKED_EQ, sum(_NEW_NAMESPACES), 0))
    for flag in _NEW_NAMESPACES:
        rules.add_rule(denied, "clone", arg(0, library.MASKED_EQ, flag, flag))
    for persona in (_ASK_PERSONALITY, 0, _PER_LINUX32, _ADDR_NO_RANDOMIZE, _PER_LINUX32 | _ADDR_NO_RANDOMIZE):
        rules.add_rule(allow, "personality", arg(0, library.EQ, persona))
    # As on a file system that cannot reserve space, where the C library's posix_fallocate(3) writes instead.
    for name, mask, reserves in (("fallocate", _PUNCH_HOLE, 0), ("ioctl", _IOCTL_KIND, _IOCTL_SPACE)):
        rules.add_rule(library.ERRNO(errno.EOPNOTSUPP), name, arg(1, library.MASKED_EQ, mask, reserves))
        for bit in (1 << place for place in range(32) if mask >> place & 1):  # any other value differs in one of these
            rules.add_rule(allow, name, arg(1, library.MASKED_EQ, bit, ~reserves & bit))

    with _memory_file() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def _memory_file() -> BinaryIO:
    return open(os.memfd_create("seccomp"), "w+b", buffering=0)
