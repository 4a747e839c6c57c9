"""The checks that every operation passes, whatever its binding."""

import re
from collections import Counter

from msgspec import Struct, field

from dsh_a2a.config.reload import Config
from dsh_a2a.config.snapshot import Snapshot
from dsh_a2a.config.trust import is_trusted
from dsh_a2a.protocol.errors import A2AError, Fault, invalid
from dsh_a2a.protocol.operations import VERSION
from dsh_a2a.protocol.time_and_ids import now_ms
from dsh_a2a.store import usage
from dsh_a2a.store.accounts import AccountId, Window
from dsh_a2a.store.writer import Store

from .caller import Caller

READS_PER_MESSAGE = 10
MAX_HELD_BYTES = 256 << 20  # in one peer's open requests, unread replies and runs' messages, over all agents

_OUR_VERSION = re.compile(r"\s*1(\.0(\.[0-9]+)?)?\s*")


class _Reads(Struct):
    shared: Window = field(default_factory=Window)  # as of the last exchange with the store
    unsaved: int = 0


def agent_not_found() -> A2AError:
    return A2AError(Fault.AGENT_NOT_FOUND, "No agent is served here. Check the URL, or the tenant.")


def refusal(caller: Caller, snapshot: Snapshot) -> A2AError | None:
    """Why a caller may no longer use its agent. A removed agent's tasks may be followed until they are cancelled."""
    if snapshot is not caller.snapshot and not caller.is_known(snapshot):
        return A2AError(Fault.UNAUTHENTICATED, "The credential has been revoked.")
    if caller.account_id.agent in snapshot.settings.agents and not is_trusted(snapshot, caller.account_id):
        return A2AError(Fault.PERMISSION_DENIED, "This agent does not trust you (trustedPeers). Ask its operator.")
    return None


class Access:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store
        self._open: Counter[AccountId] = Counter()
        self._held: Counter[str] = Counter()  # by peer
        self._held_by_runs: Counter[str] = Counter()  # a part of that
        self._reads: dict[AccountId, _Reads] = {}

    def enter(self, caller: Caller) -> None:
        """Before the body is read. Unless it raises, `leave` must follow once the reply or stream has ended."""
        if error := refusal(caller, caller.snapshot):
            raise error
        # The method is not known yet, and a peer at its limit must still be able to cancel.
        self._check_open(caller, 2 * caller.settings.max_open_requests, self._open[caller.account_id] + 1)
        self._open[caller.account_id] += 1

    def hold(self, caller: Caller, size: int) -> None:
        """Counts a body or a reply as in memory, until `leave` or a call with a negative size."""
        caller.held_bytes += size
        self._held[caller.account_id.peer] += size
        if size > 0:
            self.check_held(caller)

    def check_held(self, caller: Caller, *, for_run: int = 0) -> None:
        """`for_run` must fit beside the peer's runs. Beside its other bodies too, each could keep the next one out."""
        peer = caller.account_id.peer
        if max(self._held[peer], self._held_by_runs[peer] + for_run) > MAX_HELD_BYTES:
            message = f"Your open requests, replies and running tasks hold over {MAX_HELD_BYTES >> 20} MiB."
            raise A2AError(Fault.TOO_MANY_REQUESTS, f"{message} Let some end.", retry_after=1)

    def hold_for_run(self, peer: str, size: int) -> None:
        """The same for a task that has been accepted, so that only later requests can be refused."""
        self._held[peer] += size
        self._held_by_runs[peer] += size

    def leave(self, caller: Caller) -> None:
        self._open[caller.account_id] -= 1
        self._held[caller.account_id.peer] -= caller.held_bytes

    def check(self, caller: Caller, tenant: str, *, is_read: bool, is_cancel: bool = False) -> None:
        snapshot = self._config.current()
        if snapshot is not caller.snapshot and (error := refusal(caller, snapshot)):
            raise error  # revoked while its body was arriving
        if caller.version not in (VERSION, "") and not _OUR_VERSION.fullmatch(caller.version):
            message = f"A2A version {caller.version[:20]!r} is not served. Send A2A-Version: {VERSION}."
            raise A2AError(Fault.VERSION_NOT_SUPPORTED, message)
        if tenant and tenant != caller.account_id.agent:
            raise invalid("tenant", "is not the agent at this address")
        settings = caller.settings
        for extension in settings.card.extensions:
            if extension.required and extension.uri not in caller.active_extensions():
                message = f"This agent requires the extension {extension.uri}. Name it in A2A-Extensions."
                raise A2AError(Fault.EXTENSION_SUPPORT_REQUIRED, message)
        if not is_cancel:
            self._check_open(caller, settings.max_open_requests, self._open[caller.account_id])
        if is_read:
            self._count_read(caller.account_id, settings.rate_limit_per_minute * READS_PER_MESSAGE)

    async def exchange_reads(self) -> None:
        """Reads are counted in memory, and shared with the other replicas by this."""
        for account_id, reads in list(self._reads.items()):
            if count := reads.unsaved:
                reads.shared = await self._store.write(account_id, usage.add_reads, count)
                reads.unsaved -= count

    @staticmethod
    def _check_open(caller: Caller, limit: int, count: int) -> None:
        if 0 < limit < count:
            message = f"You have {caller.settings.max_open_requests} requests open (maxOpenRequests). Close some."
            raise A2AError(Fault.TOO_MANY_REQUESTS, message, retry_after=1)

    def _count_read(self, account_id: AccountId, limit: int) -> None:
        if (reads := self._reads.get(account_id)) is None:
            reads = self._reads[account_id] = _Reads()
        near_limit = limit and reads.shared.total + reads.unsaved >= limit
        if near_limit and (wait := reads.shared.seconds_until_below(limit - reads.unsaved, now_ms())):
            message = f"Rate limit reached: {limit} reads a minute (ten times rateLimitPerMinute). Retry in {wait} s."
            raise A2AError(Fault.RATE_LIMITED, message, retry_after=wait)
        reads.unsaved += 1
