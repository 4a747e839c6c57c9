"""Which of the operator's actions take access away, and from whom. It goes by the action, never by the config."""

from collections.abc import Callable

from ..config.document import as_list
from ..config.schema import boolean
from ..config.settings import ANONYMOUS
from ..engine.caller import OPERATOR
from ..engine.withdrawals import Withdrawals
from ..store.accounts import Party
from ..store.audit import Entry
from ..store.steering import Cause


def enforce(withdrawals: Withdrawals, action: Entry) -> None:
    """Has the work cancelled that `action` took the right to."""
    name, settings = action.detail.get("name"), action.detail.get("settings", {})

    def order(concerns: Callable[[Party], bool], cause: Cause = Cause.ACCESS_WITHDRAWN) -> None:
        withdrawals.order(concerns, cause, action.at)

    if action.action == "peer.remove" or (action.action == "peer.edit" and _is_off(settings.get("enabled"))):
        order(lambda party: party.peer == name)
    elif action.action == "agent.remove":
        order(lambda party: party.agent == name, Cause.AGENT_REMOVED)
    elif action.action == "agent.edit":
        if settings.get("trustedPeers") is not None:
            kept = {OPERATOR, ANONYMOUS, *map(str, as_list(settings["trustedPeers"]))}
            order(lambda party: party.agent == name and party.peer not in kept)
        if "anonymous" in settings and (settings["anonymous"] is None or _is_off(settings["anonymous"])):
            order(lambda party: party == (name, ANONYMOUS))


def _is_off(value: object) -> bool:
    return boolean(str(value)) is False
