"""The jail's seccomp filter: as the kernel applies it here, and as its instructions read for each architecture."""

import errno
import platform
import shutil
import struct
from contextlib import suppress

import pyseccomp
import pytest
from pyseccomp import ALLOW, ERRNO, Arch

from dsh_a2a.sandbox import bubblewrap, seccomp
from dsh_a2a.sandbox.interface import Mount
from tests.dsh.support import needs_jail
from tests.sandbox.test_sandboxes import output_of

EPERM, ENOSYS = ERRNO(errno.EPERM), ERRNO(errno.ENOSYS)
NEW_USER, SIGCHLD, THREAD = 0x10000000, 17, 0x3D0F00
AF_ALG, AF_VSOCK = 38, 40
ABIS = [("X86_64", Arch.X86_64), ("X86_64", Arch.X86), ("AARCH64", Arch.AARCH64), ("AARCH64", Arch.ARM)]
# Calls that the kernel lets an ordinary user try, with arguments that make each fail or do nothing.
UNPRIVILEGED = {
    "unshare": [0],
    "setns": [-1, 0],
    "mount": [0, 0, 0, 0, 0],
    "keyctl": [-1],
    "add_key": [0, 0, 0, 0, 0],
    "kcmp": [0, 0, 0, 0, 0],
    "pidfd_getfd": [-1, 0, 0],
    "get_mempolicy": [0, 0, 0, 0, 0],
    "userfaultfd": [-1],
    "bpf": [-1, 0, 0],
    "io_uring_enter": [-1, 0, 0, 0, 0, 0],
    "perf_event_open": [0, 0, 0, 0, -1],
    "clone": [NEW_USER | 0x200],  # with CLONE_FS, which the kernel refuses together with it
}
PRIVILEGED = ("pivot_root", "open_tree", "fsopen", "open_by_handle_at", "init_module", "kexec_load", "reboot", "syslog")


def needs(*programs):
    missing = [name for name in programs if not shutil.which(name, path="/usr/bin")]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


async def errors_in_jail(folder, calls):
    lines = []
    for name, arguments in calls.items():
        numbers = ", ".join(map(str, [pyseccomp.resolve_syscall(Arch.NATIVE, name), *arguments]))
        lines.append(f"print syscall({numbers}) < 0 ? $! + 0 : 0, q( );")
    found = await output_of(bubblewrap, folder, f"perl -e '{' '.join(lines)}'")
    return dict(zip(calls, map(int, found.split()), strict=True))


@needs_jail
async def test_the_filter_is_what_denies_a_call(tmp_path, version, no_filter):
    calls = UNPRIVILEGED | {"clone3": [0, 0], "socket": [AF_VSOCK, -1, 0]}
    denied = dict.fromkeys(UNPRIVILEGED, errno.EPERM) | {"clone3": errno.ENOSYS, "socket": errno.EAFNOSUPPORT}
    assert await errors_in_jail(tmp_path, calls) == denied
    assert "Seccomp:\t2" in await output_of(bubblewrap, tmp_path, "cat /proc/1/status"), "which a debugger could drive"
    no_filter()
    assert not (await errors_in_jail(tmp_path, calls)).items() & denied.items()


@needs_jail
async def test_a_jail_could_make_no_user_namespace_even_without_the_filter(tmp_path, version, no_filter):
    no_filter()
    assert await errors_in_jail(tmp_path, {"unshare": [NEW_USER]}) == {"unshare": errno.ENOSPC}


@pytest.fixture
def no_filter(monkeypatch):
    return lambda: monkeypatch.setattr(seccomp, "program", lambda: struct.pack("HBBI", 0x06, 0, 0, ALLOW))


async def built_and_run(folder, source, command):
    (folder / "src").mkdir()
    (folder / "src/a.c").write_text(source)
    return await output_of(bubblewrap, folder, f"cd /tmp; {command}", mounts=[Mount(folder / "src", "/src")])


@needs_jail
@needs("gcc", "gdb", "strace")
async def test_a_program_with_threads_is_compiled_traced_and_debugged(tmp_path):
    source = """#include <pthread.h>
        void *work(void *given) { return given; }
        int main() { pthread_t thread; pthread_create(&thread, 0, work, (void *) 42); return pthread_join(thread, 0); }
    """
    debug = "gdb -nx -batch -iex 'set auto-solib-add off' -ex 'break work' -ex run -ex 'print (long) given' ./a.out"
    output = await built_and_run(tmp_path, source, f"gcc -g -pthread /src/a.c && strace -f ./a.out && {debug}")
    assert "+++ exited with 0 +++" in output and "$1 = 42" in output and "randomization" not in output


@needs_jail
@needs("gcc")
@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86-64")
async def test_the_32_bit_entry_to_the_kernel_has_the_same_filter(tmp_path):
    source = """int printf(const char *, ...);
        int call(int number) { __asm__ volatile ("int $0x80" : "+a" (number) : "b" (0)); return number; }
        int main() { printf("getuid32 %d, unshare %d", call(199), call(310)); }
    """
    assert await built_and_run(tmp_path, source, "gcc /src/a.c && ./a.out") == "getuid32 1000, unshare -1"


def verdict(machine, abi, call, first=0, second=0):
    """Runs the filter for `machine` as its kernel would. `call` is a name or a number."""
    number = call if isinstance(call, int) else pyseccomp.resolve_syscall(abi, call)
    data = struct.pack("<iIQ6Q", number, abi, 0, first, second, *[0] * 4)
    program, at, value = seccomp.program(machine), 0, 0
    while True:
        code, if_true, if_false, operand = struct.unpack_from("HBBI", program, at * 8)
        at += 1
        if code == 0x06:
            return operand
        if code == 0x20:
            [value] = struct.unpack_from("<I", data, operand)
        elif code == 0x54:
            value &= operand
        elif code == 0x05:
            at += operand
        else:
            at += if_true if {0x15: value == operand, 0x25: value > operand, 0x35: value >= operand}[code] else if_false


@pytest.mark.parametrize(("machine", "abi"), ABIS)
def test_each_architecture_has_the_same_rules(machine, abi):
    for name in {*UNPRIVILEGED, *PRIVILEGED, "io_uring_setup"} - {"clone"}:
        assert verdict(machine, abi, name) == EPERM, name
    for name in ("read", "execve", "futex", "ptrace", "process_vm_readv", "memfd_create", "rseq", "seccomp"):
        assert verdict(machine, abi, name) == ALLOW, name
    assert {verdict(machine, abi, "clone", flags) for flags in (SIGCHLD, THREAD)} == {ALLOW}
    for flag in (0x20000, 0x2000000, 0x4000000, 0x8000000, NEW_USER, 0x20000000, 0x40000000):
        assert verdict(machine, abi, "clone", flag | SIGCHLD) == EPERM
    open_tree_attr = 467
    assert {verdict(machine, abi, call) for call in ("clone3", open_tree_attr, 1000)} == {ENOSYS}


@pytest.mark.parametrize(("machine", "abi"), ABIS)
def test_no_call_reserves_disk_space(machine, abi):
    def refused(call, values):
        verdicts = {value: verdict(machine, abi, call, 3, value) for value in values}
        assert set(verdicts.values()) == {ALLOW, ERRNO(errno.EOPNOTSUPP)}
        return [value for value in values if verdicts[value] != ALLOW]

    keep_size, punch_hole, zero_range = 1, 2, 16
    assert refused("fallocate", [0, keep_size, zero_range, punch_hole | keep_size]) == [0, keep_size, zero_range]
    # FS_IOC_RESVSP, the same with bits that the kernel ignores, FS_IOC_RESVSP64 for 32 bits, and FS_IOC_ZERO_RANGE
    reserving = [0x40305828, 1 << 32 | 0x40305828, 0x402C582A, 0x40305839]
    others = [0x5401, 0x541B, 0x40049409, 0x801C581F, 0xC020660B]  # TCGETS, FIONREAD, FICLONE, FSGETXATTR, FIEMAP
    neighbours = [0x40305828 ^ 1 << place for place in (*range(8, 16), 30, 31)]
    assert refused("ioctl", reserving + others + neighbours) == reserving


@pytest.mark.parametrize("machine", ["X86_64", "AARCH64"])
def test_only_ordinary_sockets_are_opened(machine):
    families = [*range(64), 1 << 32 | AF_ALG]
    allowed = [each for each in families if verdict(machine, getattr(Arch, machine), "socket", each) == ALLOW]
    assert allowed == [1, 2, 10, 16]


def test_no_other_entry_to_the_kernel_leads_round_the_rules():
    socketcall, socket, x32 = 102, 359, 0x40000000
    assert {verdict("X86_64", Arch.X86, socketcall, 1), verdict("X86_64", Arch.X86, socket, AF_ALG)} == {ENOSYS}
    assert verdict("AARCH64", Arch.ARM, "socket", AF_ALG) == ENOSYS
    assert {verdict("X86_64", Arch.X86_64, x32 | number) for number in range(600)} == {ENOSYS}
    assert verdict("AARCH64", Arch.ARM, "set_tls") == ALLOW, "without which no 32-bit ARM program starts"


def test_no_denied_call_is_misspelt():
    known = {
        "lsm_get_self_attr",
        "lsm_set_self_attr",
        "lsm_list_modules",
        "set_mempolicy_home_node",
    }  # too new for some
    for _, abi in ABIS:
        for number in range(500):
            with suppress(ValueError):
                known.add(pyseccomp.resolve_syscall(abi, number).decode())
    assert set(seccomp._DENIED) <= known
