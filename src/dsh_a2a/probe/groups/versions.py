"""Version negotiation, and what is left of A2A 0.3."""

from dsh_a2a.probe.checks import Group, Mismatch, expect, need
from dsh_a2a.probe.interface import JSONRPC, Interface, expect_invalid
from dsh_a2a.probe.reply import Envelope
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.operations import SUCCESSORS
from dsh_a2a.protocol.time_and_ids import new_id

VERSIONS = Group[Interface]("versions")
RETIRED = Group[Interface]("retired")


def _need_only_current(interface: Interface) -> None:
    need(not interface.target.offers("0.3"), "The card also offers A2A 0.3.")


async def _expect(interface: Interface, version: str | None, fault: Fault) -> None:
    (await interface.get_missing(headers={"A2A-Version": version})).expect_fault(fault)


@VERSIONS.check("3.6", "A patch number is ignored")
async def _(interface: Interface) -> None:
    await _expect(interface, "1.0.1", Fault.TASK_NOT_FOUND)


@VERSIONS.check("3.6.2", "An unknown version is refused")
async def _(interface: Interface) -> None:
    await _expect(interface, "99.0", Fault.VERSION_NOT_SUPPORTED)


@VERSIONS.check("3.6.2", "Version 0.3 is refused where the card does not offer it")
async def _(interface: Interface) -> None:
    _need_only_current(interface)
    await _expect(interface, "0.3", Fault.VERSION_NOT_SUPPORTED)


# The spec says MUST, but it also makes every 1.0 client send the header, so none is harmed.
@VERSIONS.check("3.6.2", "A request with no version is read as 0.3, and so refused", advice=True)
async def _(interface: Interface) -> None:
    _need_only_current(interface)
    await _expect(interface, None, Fault.VERSION_NOT_SUPPORTED)


@VERSIONS.check("3.6.1", "The version may come as a query parameter", advice=True)
async def _(interface: Interface) -> None:
    for version, fault in (("1.0", Fault.TASK_NOT_FOUND), ("99.0", Fault.VERSION_NOT_SUPPORTED)):
        reply = await interface.get_missing(headers={"A2A-Version": None}, query={"A2A-Version": version})
        reply.expect_fault(fault)


# This group runs last, so that this check has seen every reply.
@VERSIONS.check("5.7", "No reply had a field that A2A 1.0 lacks", advice=True)
async def _(interface: Interface) -> None:
    await interface.first_reply()
    expect(not interface.strays, f"Strict clients refuse these: {', '.join(sorted(interface.strays))}")


@RETIRED.check("9.4", "The method names of 0.3 are not found", binding=JSONRPC)
async def _(interface: Interface) -> None:
    _need_only_current(interface)
    for method in SUCCESSORS:
        body = codec.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": new_id()}})
        try:
            (await interface.raw("POST", interface.url, body, Envelope(1))).expect_fault(Fault.METHOD_NOT_FOUND)
        except Mismatch as mismatch:
            raise Mismatch(f"{method}: {mismatch}") from None


@RETIRED.check("5.5", "A role spelled as in 0.3 is invalid", advice=True)
async def _(interface: Interface) -> None:
    _need_only_current(interface)
    expect_invalid(
        await interface.send({"messageId": new_id(), "role": "user", "parts": [{"text": interface.options.text}]})
    )


@RETIRED.check("4.1.6", "A file part shaped as in 0.3 is invalid, and is not silently dropped", advice=True)
async def _(interface: Interface) -> None:
    _need_only_current(interface)
    parts = [{"text": interface.options.text}, {"kind": "file", "file": {"name": "probe.txt", "bytes": "cHJvYmU="}}]
    expect_invalid(await interface.send({"messageId": new_id(), "role": "ROLE_USER", "parts": parts}))
