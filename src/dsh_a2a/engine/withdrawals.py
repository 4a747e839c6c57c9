"""Cancels the work of a peer that has lost its access, or whose agent was removed.

That a name is missing from the config proves nothing: the file may be half written, or this replica may not yet have
seen the edit that added it. So only the operator's order counts, or a loss of access that this replica has seen
happen, or found at its start, in a config that has no mistake and has stood still. Until then the work only waits.
"""

import asyncio
from collections.abc import Callable

from msgspec import Struct

from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.config.trust import Settling, is_in_doubt, is_trusted, lost_accounts
from dsh_a2a.interfaces import ContextRef
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import accounts, admin_queries, task_control
from dsh_a2a.store.accounts import AccountId
from dsh_a2a.store.task_control import Cause

from .dependencies import EngineDeps
from .periodic import Periodic
from .scheduler import Scheduler

_CONTEXTS_AT_ONCE = 200


class _Withdrawal(Struct, eq=False):
    concerns: Callable[[AccountId], bool]
    cause: Cause
    at: int  # later work was let in by a later edit, and is left alone


class Withdrawals:
    def __init__(self, deps: EngineDeps, scheduler: Scheduler) -> None:
        self.periodic = Periodic(self._review, 0.25)
        self._deps = deps
        self._store = deps.store
        self._scheduler = scheduler
        self._snapshot = deps.config.current()
        self._started = now_ms()
        self._settling = Settling(deps.config)
        self._shut_out: dict[AccountId, int] = {}  # with when that was noticed
        self._due: list[_Withdrawal] = []

    async def recover(self) -> None:
        """Finds those that lost their access while no server ran."""
        for account in await accounts.every(self._store.database.background):
            if not is_trusted(self._snapshot, account.account_id):
                self._shut_out[account.account_id] = self._started
        self._settling.restart()

    def order(self, concerns: Callable[[AccountId], bool], cause: Cause, at: int) -> None:
        """The operator withdrew these accounts' access at `at`, whatever state the config is in."""
        self._due.append(_Withdrawal(concerns, cause, at))
        self.periodic.poke()

    async def _review(self) -> None:
        snapshot = self._deps.config.current()
        self._notice(snapshot)
        if self._settling.has_settled():
            self._confirm(snapshot)
        if due := list(self._due):
            stored = await accounts.every(self._store.database.background)
            account_ids = [each.account_id for each in stored if each.counters.seen != each.counters.withdrawn]
            for withdrawal in due:
                concerned = filter(withdrawal.concerns, account_ids)
                if all(await asyncio.gather(*(self._cancel(account_id, withdrawal) for account_id in concerned))):
                    self._due.remove(withdrawal)

    def _notice(self, snapshot: Snapshot) -> None:
        # Access can be given and taken away between two looks, but a message shows that it was there.
        had_access, self._scheduler.admitted = self._scheduler.admitted, set()
        if snapshot is not self._snapshot:
            had_access.update(map(AccountId._make, lost_accounts(self._snapshot.settings, snapshot.settings)))
            self._snapshot = snapshot
            self._shut_out = {
                account_id: at for account_id, at in self._shut_out.items() if not is_trusted(snapshot, account_id)
            }
        self._shut_out |= {account_id: now_ms() for account_id in had_access if not is_trusted(snapshot, account_id)}

    def _confirm(self, snapshot: Snapshot) -> None:
        config = self._deps.config
        for account_id, at in list(self._shut_out.items()):
            # A start has no earlier file to compare with, and a name indented too far is a mistake of another agent.
            if is_in_doubt(config, account_id) or (at == self._started and config.agent_errors):
                continue
            cause = Cause.ACCESS_WITHDRAWN if account_id.agent in snapshot.settings.agents else Cause.AGENT_REMOVED
            self._due.append(_Withdrawal(account_id.__eq__, cause, self._shut_out.pop(account_id)))

    async def _cancel(self, account_id: AccountId, withdrawal: _Withdrawal) -> bool:
        """Says whether all has stopped. A run can end with a question just before it hears of the cancel."""
        cause, at = withdrawal.cause, withdrawal.at
        while canceled := await self._store.write(account_id, task_control.cancel_waiting, cause, at):
            for controlled in canceled:
                self._scheduler.abandon(account_id, controlled)
        if await self._store.write(account_id, task_control.cancel_running, cause, at):
            return False
        await self._release_contexts(account_id, at)
        await self._store.write(account_id, task_control.end_withdrawal, at)
        return True

    async def _release_contexts(self, account_id: AccountId, unused_since: int) -> None:
        """A finished task may have left a remote task running, for a later one to collect."""
        scans = self._store.database.background
        scope, before = admin_queries.Scope(*account_id, until=unused_since), None
        while rows := await admin_queries.contexts(scans, scope, _CONTEXTS_AT_ONCE, before):
            for row in rows:
                await self._deps.executors.release(ContextRef(*account_id, row.id, row.memory))
            before = rows[-1].updated, rows[-1].account, rows[-1].id
