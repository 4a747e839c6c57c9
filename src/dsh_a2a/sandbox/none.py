"""No sandbox: an ordinary process, which sees the host's files and network as they are. It hides and limits nothing."""

import socket

from .interface import Endpoint, Mount, Probe, SandboxProcess, SandboxSpec, start_child


def probe() -> Probe:
    return Probe(True)


def path_inside(mount: Mount) -> str:
    return str(mount.source)


def listen(folder: Mount, name: str, port: int) -> tuple[socket.socket, Endpoint]:
    listener = socket.create_server(("127.0.0.1", 0))
    return listener, Endpoint(f"http://127.0.0.1:{listener.getsockname()[1]}")


async def spawn(spec: SandboxSpec, stdin: int, output: int) -> SandboxProcess:
    return SandboxProcess(await start_child(spec.program, spec, stdin, output))
