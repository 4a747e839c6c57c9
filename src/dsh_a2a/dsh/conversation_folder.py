"""The folder that a conversation works in: `conversations/<name>` in its peer's workspace, or the workspace itself.

The name is random and is kept in the context's memory, so no text of a caller's is ever part of the path.
"""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import IsolationSettings
from dsh_a2a.executor import Run, TaskFailed
from dsh_a2a.i18n import Phrase
from dsh_a2a.interfaces import ContextRef
from dsh_a2a.sandbox.deletion import delete, opened
from dsh_a2a.sandbox.file_access import WorkspaceError
from dsh_a2a.sandbox.workspace import Workspace

from .runtime import session_files
from .runtime.launch import working_folder
from .runtime.session_files import CONVERSATIONS
from .spec import RuntimeSpec

FOLDER_KEY = "folder"  # in a context's memory; absent if it works in the workspace itself
_CHECKOUTS_KEY = "checkoutFolder"  # for such a conversation, if its agent is given repositories later


async def choose(run: Run) -> None:
    """Call it once, for a new conversation."""
    isolation = run.settings.isolation
    is_per_context = isolation.workspace_mode == "per-context" and run.peer not in isolation.peer_workspaces
    if (is_per_context or run.settings.repositories) and not run.anonymous:
        await run.host.remember(FOLDER_KEY, _new_name())


def _new_name() -> str:
    return secrets.token_hex(6)


def within(memory: Mapping[str, Any]) -> tuple[str, ...]:
    """The folders that lead from the workspace to that of the conversation with this memory."""
    return (CONVERSATIONS, memory[FOLDER_KEY]) if FOLDER_KEY in memory else ()


def workspace_of(spec: RuntimeSpec, memory: Mapping[str, Any]) -> Workspace | None:
    """For the conversation with that memory. None if its runtime has no file tools."""
    if spec.workspace is None:
        return None
    return Workspace(spec.workspace, working_folder(spec), within(memory))


def prepare(spec: RuntimeSpec, memory: Mapping[str, Any], inbox: str) -> Workspace | None:
    """`workspace_of`, with its working folder made and `inbox` in it usable. Raises `TaskFailed`."""
    if workspace := workspace_of(spec, memory):
        try:
            workspace.restore_access(inbox)
        except WorkspaceError as error:
            raise TaskFailed(
                Phrase("cause.noFolder", "The conversation's folder could not be made. {why}", why=error)
            ) from None
    return workspace


async def for_checkouts(spec: RuntimeSpec, run: Run) -> Workspace | None:
    """`prepare`, for a folder that is the conversation's own even if its working folder is not."""
    if not (FOLDER_KEY in run.memory or _CHECKOUTS_KEY in run.memory):
        await run.host.remember(_CHECKOUTS_KEY, _new_name())
    return prepare(spec, {FOLDER_KEY: _own_name(run.memory)}, ".")


def _own_name(memory: Mapping[str, Any]) -> str | None:
    return memory.get(FOLDER_KEY) or memory.get(_CHECKOUTS_KEY)


def erase(home: Home, isolation: IsolationSettings | None, context: ContextRef) -> None:
    """Deletes a conversation's own folder. After `OSError` or a crash, another call finishes the job.

    `isolation` is the agent's, if the config still has it.
    """
    if not (name := _own_name(context.memory)):
        return
    noted = session_files.noted_workspaces(home.runtime_data(context.agent, context.peer))
    for root in {home.workspace(context.agent, each, context.peer) for each in filter(None, [isolation, *noted])}:
        with (
            suppress(FileNotFoundError, NotADirectoryError),
            opened(root.resolve()) as workspace,
            opened(CONVERSATIONS, workspace) as conversations,
        ):
            delete(Path(name), conversations)
