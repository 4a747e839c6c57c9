"""Changes to the config and the credentials file. None needs a server; a running one sees them at its next request.

A change is checked before it is written, and raises `ConfigError` having written nothing. The exception is a change
that only takes access away: it is written whatever else is wrong with the file.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from . import credentials, document, files
from .checks import examine_edit
from .credentials import new_token
from .document import as_list, as_mapping
from .errors import ConfigError, NameTaken
from .home import Home
from .names import is_credential_name, no_such, shown
from .rewrite import Changes, merged, rewrite, rewrite_readable
from .schema import check_keys
from .settings import Settings

Section = Literal["agents", "peers", "remotes"]


def edit_settings(home: Home, changes: Changes) -> None:
    """Changes top-level keys."""
    with _draft(home) as draft:
        draft.write(changes)


def add_agent(home: Home, name: str, settings: Changes) -> None:
    """The agent trusts only the `trustedPeers` in `settings`."""
    settings = {**settings, "trustedPeers": settings.get("trustedPeers") or []}
    with _draft(home) as draft:
        draft.require_free("agents", name)
        draft.write({"agents": {name: settings}})


def edit_agent(home: Home, name: str, changes: Changes) -> None:
    _edit(home, "agents", name, changes)


def remove_agent(home: Home, name: str) -> None:
    with _draft(home) as draft:
        draft.entry("agents", name)
        draft.write({"agents": {name: None}})


def add_peer(home: Home, name: str, *, agents: Sequence[str] = ()) -> str:
    """Returns its token. It reaches `agents`, and every agent that has no `trustedPeers`."""
    token = new_token()
    with _draft(home) as draft:
        draft.require_free("peers", name)
        credential = draft.unused_credential("A2A_PEER", name)
        grants = {
            agent: {"trustedPeers": [*as_list(entry["trustedPeers"]), name]}
            for agent in agents
            if "trustedPeers" in (entry := draft.entry("agents", agent))
        }
        changes = {"peers": {name: {"tokenEnv": credential}}} | ({"agents": grants} if grants else {})
        draft.write(changes, {credential: token})
    return token


def edit_peer(home: Home, name: str, changes: Changes) -> None:
    _edit(home, "peers", name, changes)


def rotate_peer(home: Home, name: str) -> str:
    """Returns the new token. Our file is the first layer, so it hides an old token wherever that is kept."""
    token = new_token()
    with _draft(home) as draft:
        credential = draft.entry("peers", name).get("tokenEnv")
        if not isinstance(credential, str) or not is_credential_name(credential):
            raise ConfigError(f"Peer {shown(name)} has no token to rotate. Give it a credential's name in tokenEnv.")
        if draft.credentials_in_use().count(credential) == 1:
            credentials.store(home, {credential: token})
        else:
            # Something else sends this credential out, and must not be handed the new token.
            credential = draft.unused_credential("A2A_PEER", name)
            draft.write({"peers": {name: {"tokenEnv": credential}}}, {credential: token}, revokes=True)
    return token


def remove_peer(home: Home, name: str) -> None:
    """Also removes its stored token and every reference to it. An emptied `trustedPeers` stays, as `[]`."""
    with _draft(home) as draft:
        draft.entry("peers", name)
        agents = draft.without("trustedPeers", name)
        for agent, entry in draft.section("agents").items():
            if name in as_mapping(as_mapping(as_mapping(entry).get("isolation")).get("peerWorkspaces")):
                agents.setdefault(agent, {})["isolation"] = {"peerWorkspaces": {name: None}}
        draft.write({"peers": {name: None}} | ({"agents": agents} if agents else {}), revokes=True)


def add_remote(
    home: Home, name: str, settings: Changes, *, token: str | None = None, agents: Sequence[str] = ()
) -> None:
    """`settings` holds at least `url`. Each of `agents` is granted the remote."""
    with _draft(home) as draft:
        draft.require_free("remotes", name)
        grants = {agent: {"remotes": [*as_list(draft.entry("agents", agent).get("remotes")), name]} for agent in agents}
        _write_remote(draft, name, settings, token, {"agents": grants} if grants else {})


def edit_remote(home: Home, name: str, changes: Changes, *, token: str | None = None) -> None:
    """With `token`, replaces the stored one. `{"tokenEnv": None}` removes it."""
    if token is None:
        return _edit(home, "remotes", name, changes)
    with _draft(home) as draft:
        draft.entry("remotes", name)
        _write_remote(draft, name, changes, token, {})


def remove_remote(home: Home, name: str) -> None:
    """Also removes its stored token and every reference to it."""
    with _draft(home) as draft:
        draft.entry("remotes", name)
        agents = draft.without("remotes", name)
        draft.write({"remotes": {name: None}} | ({"agents": agents} if agents else {}), revokes=True)


def set_credential(home: Home, name: str, value: str) -> None:
    if not is_credential_name(name):
        raise ConfigError("A credential's name is letters, digits and _, such as LOCAL_API_KEY.")
    with files.locked(home.root):
        credentials.store(home, {name: _secret(value)})


def rehearse(home: Home, section: Section, name: str, changes: Changes, *, is_new: bool) -> Settings:
    """The settings as they would be with this entry added or changed. Nothing is written."""
    draft = _Draft(home)
    (draft.require_free if is_new else draft.entry)(section, name)
    return draft.examined({section: {name: changes}})[1]


def _edit(home: Home, section: Section, name: str, changes: Changes) -> None:
    with _draft(home) as draft:
        entry = draft.entry(section, name)
        revokes = all(draft.withdraws(section, entry, key, value) for key, value in changes.items())
        draft.write({section: {name: changes}}, revokes=revokes)


def _write_remote(draft: "_Draft", name: str, changes: Changes, token: str | None, others: Changes) -> None:
    if token is None:
        return draft.write({"remotes": {name: changes}, **others})
    old = as_mapping(draft.section("remotes").get(name)).get("tokenEnv") or ""
    own = old if draft.credentials_in_use().count(old) == 1 else None
    credential = changes.get("tokenEnv") or own or draft.unused_credential("A2A_OUTBOUND", name)
    if not isinstance(credential, str):
        raise ConfigError(f"remotes.{shown(name)}.tokenEnv: Expected the name of a credential.")
    if credential != own and credential in draft.credentials_in_use():
        raise ConfigError(f"remotes.{shown(name)}.tokenEnv: Something else uses this credential. Name another.")
    draft.write({"remotes": {name: {**changes, "tokenEnv": credential}}, **others}, {credential: _secret(token)})


def _secret(value: str) -> str:
    if not value.strip() or not value.strip().isprintable():
        raise ConfigError("A credential's value is one line of text, and cannot be empty.")
    return value.strip()


def _credential_names(data: Any) -> Iterator[str]:
    for key, value in as_mapping(data).items():
        if key in ("tokenEnv", "clientSecretEnv") and isinstance(value, str):
            yield value
        yield from _credential_names(value)


def _replaced(data: Any, changes: Changes) -> Iterator[Any]:
    """The text values in `data` that `changes` overwrites."""
    for key, change in changes.items():
        old = as_mapping(data).get(key)
        if isinstance(change, Mapping):
            yield from _replaced(old, change)
        elif change is not None and isinstance(old, str):
            yield old


def _idle_removals(data: Any, changes: Changes) -> dict[str, Any]:
    """The part of `changes` that removes keys which `data` does not have."""
    entries = as_mapping(data)
    return {
        key: change and _idle_removals(entries.get(key), change)
        for key, change in changes.items()
        if isinstance(change, Mapping) or (change is None and key not in entries)
    }


@contextmanager
def _draft(home: Home) -> Iterator["_Draft"]:
    with files.locked(home.root):
        yield _Draft(home)


class _Draft:
    """The config as one edit read it, or as much of it as can be read."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._text = files.read(home.config_file)
        self._broken: ConfigError | None = None
        try:
            self._data = as_mapping(document.parse(self._text or ""))
        except ConfigError as error:
            self._data, self._broken = document.salvage(self._text or ""), error.located(home.config_file)

    def section(self, section: Section) -> dict[str, Any]:
        return as_mapping(self._data.get(section))

    def entry(self, section: Section, name: str) -> dict[str, Any]:
        if name not in self.section(section):
            raise self._broken or no_such(section[:-1], name, self.section(section))
        return as_mapping(self.section(section)[name])

    def require_free(self, section: Section, name: str) -> None:
        if name in self.section(section):
            advice = "Rotate its token" if section == "peers" else "Edit it"
            raise NameTaken(f"The {section[:-1]} {shown(name)} exists already. {advice}, or choose another name.")

    def credentials_in_use(self) -> list[str]:
        return [credentials.ADMIN_TOKEN, credentials.MODEL_KEY, *_credential_names(self._data)]

    def unused_credential(self, prefix: str, name: str) -> str:
        stem = f"{prefix}_{''.join(c if c.isascii() and c.isalnum() else '_' for c in name).upper()}"
        used = self.credentials_in_use()
        candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        return next(candidate for candidate in candidates if candidate not in used)

    def without(self, key: str, name: str) -> dict[str, dict[str, Any]]:
        """The changes that take `name` out of each agent's list `key`."""
        lists = {agent: as_list(as_mapping(entry).get(key)) for agent, entry in self.section("agents").items()}
        return {agent: {key: [n for n in names if n != name]} for agent, names in lists.items() if name in names}

    def withdraws(self, section: Section, entry: dict[str, Any], key: str, value: Any) -> bool:
        if section == "agents" and key == "trustedPeers" and isinstance(value, list):
            trusted = as_list(entry[key]) if key in entry else list(self.section("peers"))
            return all(peer in trusted for peer in value)
        return value is False and (key == "enabled" or (section, key) == ("agents", "anonymous"))

    def examined(self, changes: Changes) -> tuple[str, Settings]:
        """The new text, and its settings."""
        try:
            # Removing a misspelt key would change nothing, and seem to have worked.
            check_keys(_idle_removals(self._data, changes), Settings)
            text = rewrite(self._text or "", changes)
            return text, examine_edit(self._data, document.parse(text), self._home)
        except ConfigError as error:
            raise error.located(self._home.config_file) from None

    def _unexamined(self, changes: Changes) -> str:
        try:
            return rewrite_readable(self._text or "", changes)
        except ConfigError as error:
            raise error.located(self._home.config_file) from None

    def write(self, changes: Changes, secrets: Mapping[str, str] | None = None, *, revokes: bool = False) -> None:
        """New secrets go first and unused ones last, so the config never names a credential that is not there."""
        home = self._home
        text = self._unexamined(changes) if revokes else self.examined(changes)[0]
        # The lock keeps out our own commands. This catches a text editor.
        if files.read(home.config_file) != self._text:
            raise ConfigError(f"{home.config_file} changed during this edit, so nothing was written. Try again.")
        if secrets:
            credentials.store(home, secrets)
        files.replace(home.config_file, text)
        kept = {credentials.ADMIN_TOKEN, credentials.MODEL_KEY, *_credential_names(merged(self._data, changes))}
        # A key that is pointed at another credential leaves the old one stored. A key that is removed does not.
        if unused := set(_credential_names(self._data)) - kept - set(_replaced(self._data, changes)):
            credentials.store(home, dict.fromkeys(unused))
