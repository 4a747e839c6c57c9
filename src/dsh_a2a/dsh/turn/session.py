"""Opens a context's session. A locked one is waited for; only one that DSH cannot read is ever replaced."""

import asyncio
import logging
import time
import uuid
from pathlib import Path

from dsh_a2a import fairness
from dsh_a2a.dsh.bridge.connection import Bridge, BridgeRefused
from dsh_a2a.dsh.conversation_folder import workspace_of
from dsh_a2a.dsh.pool import Reservation
from dsh_a2a.dsh.runtime import session_files
from dsh_a2a.dsh.runtime.launch import session_options
from dsh_a2a.executor import TaskFailed
from dsh_a2a.interfaces import SESSION_KEY
from dsh_a2a.sandbox.workspace import EVERYTHING, unlock

from . import outcome

log = logging.getLogger(__name__)

SIZE_KEY = "historySize"  # in a context's memory: DSH takes a file that was cut short for a shorter history
LOCK_SECONDS = 13  # a runtime whose host has frozen exits after ten

_LOCKED = "SessionAlreadyOwnedError"
# DSH neither resumes nor makes anew a session whose file has no header: it "already exists".
_DAMAGED = frozenset(
    {
        *("SessionPersistenceCorruptionError", "SessionFormatError", "SessionAlreadyExistsError"),
        *("EACCES", "EPERM", "EISDIR", "ENOTDIR", "ELOOP"),
    }
)
_MISPLACED = ("corrupt session log", "duplicate JSONL session id")  # these errors have no name of their own


async def restore_access(reservation: Reservation, data: Path) -> None:
    """Undoes what the runtime's commands may have done to the modes of the files that this run needs."""

    def restore() -> None:
        unlock(data / session_files.SESSIONS, "*", reservation.run.memory.get(SESSION_KEY, ""), "*")
        has_files = any(part.raw for part in reservation.run.message.parts)
        if unlock(data / session_files.IMAGES) or has_files:
            unlock(data / session_files.IMAGES, *EVERYTHING)

    if reservation.pooled.runtime.used_tools:
        await fairness.in_thread(restore)


async def open_session(reservation: Reservation, bridge: Bridge, data: Path) -> bool:
    """Opens the run's session in its runtime. Returns whether a history was lost. Raises as `Bridge.call` does."""
    run = reservation.run
    known: str = run.memory.get(SESSION_KEY, "")
    if reservation.resident.session == known != "":
        return False
    if reservation.resident.session:
        await bridge.call("close", session=reservation.resident.session)
        reservation.resident.session = ""
    if known:
        try:
            size: int = run.memory.get(SIZE_KEY, 0)
            return await _open(reservation, bridge, data, known) < size
        except BridgeRefused as refusal:
            if _DAMAGED.isdisjoint(refusal.kinds) and not str(refusal).startswith(_MISPLACED):
                raise
            log.warning("A session is damaged.", extra={"task": run.task_id, "session": known})
    session = str(uuid.uuid4())
    if known:
        session_files.relate(data, session, known)
        await run.host.remember(SIZE_KEY, None)
    await run.host.remember(SESSION_KEY, session)
    await _open(reservation, bridge, data, session)
    return bool(known)


async def _open(reservation: Reservation, bridge: Bridge, data: Path, session: str) -> int:
    """Returns the size of the session's history."""
    spec, resident = reservation.spec, reservation.resident
    options = session_options(spec)
    if workspace := workspace_of(spec, reservation.run.memory):
        options["folder"] = str(workspace.seen_as)
    deadline, has_tidied = time.monotonic() + LOCK_SECONDS, False
    while True:
        try:
            size = await bridge.call("open", session=session, **options)
        except BridgeRefused as refusal:
            if _LOCKED in refusal.kinds:
                if time.monotonic() > deadline:
                    raise TaskFailed(outcome.LOCKED) from None
                await asyncio.sleep(0.1)
            elif has_tidied or not (has_tidied := await fairness.in_thread(session_files.move_strays, data)):
                raise
        except asyncio.CancelledError:
            # DSH may yet open it, with no resident session to account for it.
            reservation.pooled.outdated = True
            raise
        else:
            resident.session = session
            return size if isinstance(size, int) else 0
