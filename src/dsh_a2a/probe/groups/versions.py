"""Version negotiation, and what is left of A2A 0.3."""

from dsh_a2a.probe.checks import Group, Mismatch, expect, need
from dsh_a2a.probe.interface import JSONRPC, Trial, expect_invalid
from dsh_a2a.probe.reply import Envelope
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.operations import SUCCESSORS
from dsh_a2a.protocol.time_and_ids import mint_id

VERSIONS = Group[Trial]("versions")
RETIRED = Group[Trial]("retired")


def _need_only_current(trial: Trial) -> None:
    need(not trial.site.offers("0.3"), "The card also offers A2A 0.3.")


async def _expect(trial: Trial, version: str | None, fault: Fault) -> None:
    (await trial.get_missing(headers={"A2A-Version": version})).expect_fault(fault)


@VERSIONS.check("3.6", "A patch number is ignored")
async def _(trial: Trial) -> None:
    await _expect(trial, "1.0.1", Fault.TASK_NOT_FOUND)


@VERSIONS.check("3.6.2", "An unknown version is refused")
async def _(trial: Trial) -> None:
    await _expect(trial, "99.0", Fault.VERSION_NOT_SUPPORTED)


@VERSIONS.check("3.6.2", "Version 0.3 is refused where the card does not offer it")
async def _(trial: Trial) -> None:
    _need_only_current(trial)
    await _expect(trial, "0.3", Fault.VERSION_NOT_SUPPORTED)


# The spec says MUST, but it also makes every 1.0 client send the header, so none is harmed.
@VERSIONS.check("3.6.2", "A request with no version is read as 0.3, and so refused", advice=True)
async def _(trial: Trial) -> None:
    _need_only_current(trial)
    await _expect(trial, None, Fault.VERSION_NOT_SUPPORTED)


@VERSIONS.check("3.6.1", "The version may come as a query parameter", advice=True)
async def _(trial: Trial) -> None:
    for version, fault in (("1.0", Fault.TASK_NOT_FOUND), ("99.0", Fault.VERSION_NOT_SUPPORTED)):
        reply = await trial.get_missing(headers={"A2A-Version": None}, query={"A2A-Version": version})
        reply.expect_fault(fault)


# This group runs last, so that this check has seen every reply.
@VERSIONS.check("5.7", "No reply had a field that A2A 1.0 lacks", advice=True)
async def _(trial: Trial) -> None:
    await trial.first_reply()
    expect(not trial.strays, f"Strict clients refuse these: {', '.join(sorted(trial.strays))}")


@RETIRED.check("9.4", "The method names of 0.3 are not found", binding=JSONRPC)
async def _(trial: Trial) -> None:
    _need_only_current(trial)
    for method in SUCCESSORS:
        body = codec.encode({"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": mint_id()}})
        try:
            (await trial.raw("POST", trial.url, body, Envelope(1))).expect_fault(Fault.METHOD_NOT_FOUND)
        except Mismatch as mismatch:
            raise Mismatch(f"{method}: {mismatch}") from None


@RETIRED.check("5.5", "A role spelled as in 0.3 is invalid", advice=True)
async def _(trial: Trial) -> None:
    _need_only_current(trial)
    expect_invalid(await trial.send({"messageId": mint_id(), "role": "user", "parts": [{"text": trial.options.text}]}))


@RETIRED.check("4.1.6", "A file part shaped as in 0.3 is invalid, and is not silently dropped", advice=True)
async def _(trial: Trial) -> None:
    _need_only_current(trial)
    parts = [{"text": trial.options.text}, {"kind": "file", "file": {"name": "probe.txt", "bytes": "cHJvYmU="}}]
    expect_invalid(await trial.send({"messageId": mint_id(), "role": "ROLE_USER", "parts": parts}))
