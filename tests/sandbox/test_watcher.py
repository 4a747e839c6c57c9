"""The watch over a real sandbox, with a shell in DSH's place. Every hog here stops by itself, in size and in time."""

import asyncio
import os
import random
import shlex
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from dsh_a2a.sandbox import bubblewrap, cpu, machine, none, processes, watcher
from dsh_a2a.sandbox.interface import Mount, SandboxSpec
from dsh_a2a.sandbox.watcher import WATCHER, OverMemoryLimit, Watch
from tests.dsh.support import alive, needs_jail, word
from tests.sandbox.test_sandboxes import ENV, start
from tests.support.server import eventually

pytestmark = needs_jail

MIB = 1 << 20
LIMIT = 100 * MIB
CORES = sorted(os.sched_getaffinity(0))
HAS_AUTOGROUPS = Path("/proc/self/autogroup").exists()
# Like DSH, it gives each command a session of its own.
PROGRAM = 'while read -r mark line; do MARK=$mark setsid bash --norc -c "$line" & done'
SPIN = "perl -e 'alarm 20; 1 while 1'"


def python(code):
    """A command that runs `code`, says so, and then keeps what it has taken."""
    code = f"import ctypes, mmap, os, time; M = 1 << 20; {code}; print('ready', flush=True); time.sleep(20)"
    return shlex.join([str(Path(sys.executable).resolve()), "-SIc", code])


def hold(mib):
    return python(f"x = b'x' * ({mib} * M)")


@asynccontextmanager
async def watched(folder, sandbox=bubblewrap, peer=None, program=PROGRAM):
    prefix, peer, told = Path(sys.base_prefix), peer or word(), {}
    spec = SandboxSpec(["bash", "--norc", "-c", program], ENV, folder, mounts=[Mount(prefix, str(prefix))])
    child, reader, writer = await start(sandbox, spec)

    async def tell(notices):
        told.update(notices)

    async def run(mark, command, ready=0):
        writer.write(f"{mark} {command}\n".encode())
        for _ in range(ready):
            async with asyncio.timeout(20):
                assert await reader.readline() == b"ready\n"

    watch = Watch(child, LIMIT, "MARK", tell)
    life = asyncio.create_task(watch.run(peer))
    try:
        async with WATCHER.task(peer):
            yield SimpleNamespace(watch=watch, life=life, run=run, told=told, peer=peer)
    finally:
        life.cancel()
        await asyncio.gather(life, return_exceptions=True)
        await watch.kill_commands("")
        writer.close()
        await child.kill()


@pytest.fixture(autouse=True)
def quick_measurements(monkeypatch):
    monkeypatch.setattr(watcher, "_MEASURE_SECONDS", 0)
    monkeypatch.setattr(watcher, "_REST_FACTOR", 0)


FILL = "[m.write(b'x' * M) for _ in range(60)]"
SEGMENT = (
    "c = ctypes.CDLL(None); c.shmat.restype = ctypes.c_void_p; "
    "at = c.shmat(c.shmget(0, 60 * M, 0o600), None, 0); ctypes.memset(at, 1, 60 * M)"
)
WAYS_TO_HOLD_60_MIB = {
    "own pages": "x = b'x' * (60 * M)",
    "pages that forks share": "x = b'x' * (60 * M); [os.fork() or time.sleep(20) or os._exit(0) for _ in range(5)]",
    "a shared mapping": f"m = mmap.mmap(-1, 60 * M); {FILL}",
    "a file in /dev/shm": f"m = open('/dev/shm/x', 'wb'); {FILL}",
    "a deleted file": f"m = open('/tmp/x', 'wb'); os.unlink('/tmp/x'); {FILL}",
    "a mapped file": f"f = open('/tmp/x', 'w+b'); f.truncate(60 * M); m = mmap.mmap(f.fileno(), 0); {FILL}",
    "a memfd": f"m = open(os.memfd_create('x'), 'wb'); {FILL}",
    "a mapped memfd": f"f = os.memfd_create('x'); os.ftruncate(f, 60 * M); m = mmap.mmap(f, 0); {FILL}",
    "a System V segment": SEGMENT,
    "a detached segment": f"{SEGMENT}; c.shmdt(ctypes.c_void_p(at))",
}


@pytest.mark.parametrize("way", WAYS_TO_HOLD_60_MIB)
async def test_memory_counts_once_however_it_is_held(tmp_path, way):
    async with watched(tmp_path) as jail:
        await jail.run("a", python(WAYS_TO_HOLD_60_MIB[way]), ready=1)
        for _ in range(2):  # the first look may have begun earlier
            await eventually(lambda seen=jail.watch.tree: jail.watch.tree is not seen)
        assert 60 * MIB < jail.watch.memory_bytes < 80 * MIB
        assert not jail.told


async def test_a_program_with_no_command_counts_with_its_own_memory(tmp_path):
    async with watched(tmp_path, program=f"exec {hold(60)}") as jail:
        await jail.run("", "", ready=1)
        await eventually(lambda: 60 * MIB < jail.watch.memory_bytes < 80 * MIB)
        assert not jail.watch.tree.commands and jail.watch.added_bytes < MIB


@pytest.mark.parametrize("sandbox", [bubblewrap, none])
async def test_only_the_largest_command_is_killed_and_with_all_its_processes(tmp_path, sandbox):
    async with watched(tmp_path, sandbox) as jail:
        await jail.run("small", hold(30), ready=1)
        await jail.run("large", f"{hold(25)} & setsid {hold(25)} & {hold(25)}; sleep 20")
        await eventually(lambda: jail.told and len(jail.watch.tree.commands) == 1)
        assert list(jail.told) == ["large"] and "over its limit of 100 MiB" in jail.told["large"]
        [survivor] = jail.watch.tree.of_commands
        assert processes.variable(survivor, "MARK") == "small" and not jail.life.done()


async def test_when_all_jails_together_hold_too_much_the_peer_that_holds_most_gives_way(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "_LEAST_MARGIN_BYTES", 0)
    monkeypatch.setattr(WATCHER, "max_memory_bytes", 128 * MIB)
    async with watched(tmp_path) as one, watched(tmp_path, peer=one.peer) as two, watched(tmp_path) as other:
        await one.run("a", hold(50), ready=1)
        await two.run("a", hold(35), ready=1)
        await eventually(lambda: WATCHER.usage()[one.peer].memory_bytes > 85 * MIB)
        await other.run("a", hold(75), ready=1)
        await eventually(lambda: one.told and WATCHER.memory_room() > 0)
        assert "together were over 128 MiB (maxRuntimeMemoryBytes)" in one.told["a"]
        assert not (two.told or other.told or one.life.done())


async def test_growth_is_noticed_between_the_regular_measurements(tmp_path, monkeypatch):
    monkeypatch.setattr(watcher, "_MEASURE_SECONDS", 3600)
    async with watched(tmp_path) as jail:
        await eventually(lambda: jail.watch.tree.own)
        await jail.run("a", hold(400))
        await eventually(lambda: jail.told)


async def test_the_jail_ends_when_its_files_alone_are_too_much(tmp_path):
    async with watched(tmp_path) as jail:
        await jail.run("a", "head -c 120M /dev/zero > /tmp/x; sleep 20")
        with pytest.raises(OverMemoryLimit):
            await asyncio.wait_for(jail.life, 20)


@pytest.mark.parametrize("kernel_lists_children", [True, False])
async def test_commands_are_killed_on_request_wherever_they_have_moved(tmp_path, monkeypatch, kernel_lists_children):
    monkeypatch.setattr(processes, "_kernel_lists_children", lambda: kernel_lists_children)
    async with watched(tmp_path) as jail:
        await jail.run("a", "(env -i setsid sleep 20 &); (nohup sleep 20 &>/dev/null &); echo ready; exec sleep 20", 1)
        await eventually(lambda: [each.name for each in jail.watch.tree.of_commands] == ["sleep"] * 3)
        tree = jail.watch.tree
        assert await jail.watch.kill_commands("The disk is full.")
        assert alive(each.pid for each in tree.every) == {each.pid for each in tree.own}
        assert jail.told == dict.fromkeys(["a", ""], "[The host killed a command (sleep). The disk is full.]")


async def test_a_terminals_shell_is_a_command_only_once_it_computes():
    """It also wakes for a moment when its child is killed. Stopping it holds it in a state other than sleep."""
    keyboard, terminal = os.openpty()
    shell = await asyncio.create_subprocess_exec("setsid", "-c", "sh", stdin=terminal, stdout=terminal, stderr=terminal)

    def seen():
        commands = processes.scan(os.getpid(), root_is_init=False).commands
        return next(each for each in commands if each.processes[0].pid == shell.pid)

    try:
        await asyncio.to_thread(os.read, keyboard, 100)  # its prompt
        shell.send_signal(signal.SIGSTOP)
        await eventually(lambda: seen().processes[0].state == "T")
        assert seen().is_helper
        shell.send_signal(signal.SIGCONT)
        os.write(keyboard, b"ulimit -t 10; while :; do :; done\n")
        await eventually(lambda: not seen().is_helper)
    finally:
        shell.kill()
        await shell.wait()
        os.close(keyboard)
        os.close(terminal)


def cores_in_use(*jails):
    return {core for jail in jails for each in jail.watch.tree.of_commands for core in os.sched_getaffinity(each.pid)}


def session_nice(process):
    return int(Path(f"/proc/{process.pid}/autogroup").read_text().split()[-1])


@pytest.mark.skipif(not HAS_AUTOGROUPS, reason="It needs a kernel with autogroups.")
async def test_a_busy_program_yields_only_while_there_is_a_quiet_peer(tmp_path, monkeypatch):
    monkeypatch.setattr(cpu, "BUSY_CORES", 0.05)  # what it gets even on a loaded machine
    monkeypatch.setattr(watcher, "_SETTLING_SECONDS", 0.1)
    monkeypatch.setattr(watcher, "_IDLE_SECONDS", 1000)  # so that only its use of the CPU leads to a look
    monkeypatch.setattr(watcher, "_FILL_BYTES_PER_SECOND", 1)
    usual, yielding = cpu.nice_for(1), cpu.nice_for(1, yields=True)
    async with watched(tmp_path, program=f"read -r; exec {SPIN}") as busy:

        def has_nice(jail, nice):
            return jail.watch.tree.has_program and session_nice(jail.watch.tree.own[-1]) == nice

        async with watched(tmp_path) as quiet:
            await eventually(lambda: has_nice(busy, usual) and has_nice(quiet, usual))
            await asyncio.sleep(2 * watcher._BUSY_SECONDS)
            await busy.run("", "")
            await eventually(lambda: has_nice(busy, yielding))
            assert has_nice(quiet, usual)
        await eventually(lambda: has_nice(busy, usual))
        assert not WATCHER.yields(busy.peer)


@pytest.mark.skipif(len(CORES) < 2, reason="It needs two cores.")
async def test_a_peer_gives_up_cores_only_while_another_wants_them(tmp_path):
    async with watched(tmp_path) as one, watched(tmp_path, peer=one.peer) as two, watched(tmp_path) as quiet:
        for jail in (one, two):
            await jail.run("a", f"for i in $(seq {len(CORES)}); do setsid {SPIN} & done")
        lowered = cpu.nice_for(2 * len(CORES))  # or more, if the shells that start them were seen running too
        await eventually(lambda: [each.nice >= lowered for each in one.watch.tree.of_commands] == [True] * len(CORES))
        await eventually(lambda: [each.nice for each in quiet.watch.tree.own] == [cpu.nice_for(1)] * 2)
        assert cpu.nice_for(1) > os.getpriority(os.PRIO_PROCESS, 0)
        if HAS_AUTOGROUPS:
            await eventually(lambda: session_nice(one.watch.tree.of_commands[0]) >= lowered)
        await eventually(lambda: cores_in_use(one, two) == set(CORES))

        await quiet.run("a", f"exec {SPIN}")
        await eventually(lambda: cores_in_use(one, two) == set(CORES[1:]))
        await eventually(lambda: cores_in_use(quiet) == set(CORES))
        await quiet.watch.kill_commands("")
        await eventually(lambda: cores_in_use(one) == cores_in_use(two) == set(CORES))
        assert WATCHER.usage()[one.peer].cpu_seconds > 0


def test_greedy_peers_get_even_shares_of_what_the_others_leave():
    chance = random.Random(16)
    for _ in range(300):
        cores = list(range(chance.choice([1, 2, 3, 8, 64])))
        modest = {f"modest{n}": chance.choice([0, 0.1, 1]) for n in range(chance.randrange(4))}
        greedy = {f"greedy{n}": chance.randint(65, 500) for n in range(chance.randint(1, 5))}
        plan = {peer: cpu.cores_of(peer, modest | greedy, cores, keep_one_free=False) for peer in modest | greedy}
        sizes, taken = [len(plan[peer]) for peer in greedy], {core for peer in greedy for core in plan[peer]}
        assert all(plan[peer] == cores for peer in modest)
        assert min(sizes) >= 1 and max(sizes) - min(sizes) <= 1
        if len(cores) >= len(plan):
            assert len(cores) - len(taken) == round(sum(modest.values())) and sum(sizes) == len(taken)
    assert cpu.cores_of("a", {"a": 50}, [4, 5], keep_one_free=True) == [5]


@pytest.mark.parametrize(("total", "limit"), [(3, 1), (6, 2), (8, 2), (64, 16)])
def test_the_default_limit_follows_the_machine(monkeypatch, total, limit):
    monkeypatch.setattr(machine, "memory_bytes", lambda: total << 30)
    assert watcher.default_memory_limit() == limit * (1 << 30)
