"""The operator's approvals in one run, asked for one at a time. A decision applies to the call that was shown, once."""

import asyncio
import hashlib

from dsh_a2a.executor import ToolNote
from dsh_a2a.i18n import Phrase
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.lifecycle import AUTH_REQUIRED, WORKING
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.protocol.types import Part
from dsh_a2a.store.records import Approval, ApprovalDecision, DecidedCall

from .tool_notes import ToolNotes
from .writer import RunWriter


class Approvals:
    def __init__(self, writer: RunWriter, notes: ToolNotes, decided: list[DecidedCall]) -> None:
        """`decided` holds the decisions that came while the task was interrupted, until their calls are made again."""
        self.turn = asyncio.Lock()
        self._writer, self._notes = writer, notes
        self._decided = decided
        self._awaited: Approval | None = None
        self._has_expired = False
        self._answer: asyncio.Future[bool] = asyncio.get_running_loop().create_future()

    def ask(self, approval: Approval, size: int) -> None:
        self.expect(approval)
        waiting = Phrase(
            "waiting.approval", "Waiting for the operator to approve a call of the tool {tool}.", tool=approval.tool
        )
        self._writer.set_status(AUTH_REQUIRED, [Part(waiting)], size, approval)

    def expect(self, approval: Approval) -> None:
        self._awaited, self._answer = approval, asyncio.get_running_loop().create_future()
        self._has_expired = False

    def decide(self, decision: ApprovalDecision) -> None:
        if self._awaited and self._awaited.id == decision.approval_id and not self._answer.done():
            self._answer.set_result(decision.allow)

    def refuse(self) -> None:
        if not self._answer.done():
            self._answer.set_result(False)

    async def wait(self, timeout_ms: int) -> None:
        """Until the operator decides, or `timeout_ms` (unless 0) after the call was first shown."""
        assert self._awaited
        left_ms = self._awaited.asked + timeout_ms - now_ms()
        await asyncio.wait([self._answer], timeout=max(0, left_ms) / 1000 if timeout_ms else None)
        self._has_expired = not self._answer.done()

    def settle(self) -> bool:
        """Puts the task back to WORKING, and says whether the call may run."""
        assert self._awaited
        tool, allowed = self._awaited.tool, self._answer.done() and self._answer.result()
        self._note(
            allowed=allowed, answered=self._answer.done(), withdrawn=not (self._answer.done() or self._has_expired)
        )
        approved = Phrase("progress.approved", "The call of {tool} was approved.", tool=tool)
        denied = Phrase("progress.notApproved", "The call of {tool} was not approved.", tool=tool)
        self._writer.set_status(WORKING, [Part(approved if allowed else denied)])
        return allowed

    def withdraw(self) -> None:
        """For a task that ends while it is interrupted, when no executor waits for the decision."""
        if self._awaited:
            self._note(allowed=False, answered=False, withdrawn=True)

    def _note(self, **outcome: bool) -> None:
        assert self._awaited
        call, self._awaited = self._awaited, None
        arguments = codec.encode(call.arguments).decode()
        self._notes.add(ToolNote("approval", {"tool": call.tool, "arguments": arguments, **outcome}))

    def settle_for_later(self) -> None:
        assert self._awaited
        self._decided.append(DecidedCall(_call(self._awaited), self.settle()))

    def take_decision(self, approval: Approval) -> bool | None:
        """Uses up the decision on exactly this call, if there is one."""
        for decided in self._decided:
            if decided.call == _call(approval):
                self._decided.remove(decided)
                return decided.allow
        return None


def _call(approval: Approval) -> str:
    return hashlib.sha256(codec.encode([approval.tool, approval.arguments])).hexdigest()
