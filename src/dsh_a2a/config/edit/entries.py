"""Changes to the config and the credentials file. None needs a server; a running one sees them at its next request.

A change is checked before it is written, and raises `ConfigError` having written nothing. The exception is a change
that only takes access away: it is written whatever else is wrong with the file.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from dsh_a2a.config import credentials, files, yaml_reader
from dsh_a2a.config.conversion import check_keys
from dsh_a2a.config.credential_uses import uses
from dsh_a2a.config.credentials import MODEL_URL, Credentials, new_token
from dsh_a2a.config.declaration import Section, keys_of
from dsh_a2a.config.entry_kinds import BY_SECTION, command_of, noun_of
from dsh_a2a.config.errors import ConfigError, NameTaken
from dsh_a2a.config.home import Home
from dsh_a2a.config.names import is_credential_name, no_such, shown
from dsh_a2a.config.settings import AgentSettings, RemoteSettings, Settings
from dsh_a2a.config.validation import validate, validate_edit
from dsh_a2a.config.yaml_reader import as_list, as_mapping
from dsh_a2a.config.yaml_writer import Changes, merged, rewrite, rewrite_readable
from dsh_a2a.i18n import Phrase
from dsh_a2a.net.addresses import origin_of

from . import credential_plan, differences
from .credential_plan import Given, Plan
from .defaults import without_defaults

_PERMISSIONS = ("enabled", "anonymous", "write", "publish")


def edit_settings(home: Home, changes: Changes, *, provider_keys: Mapping[str, str] | None = None) -> list[str]:
    """Changes top-level keys, and stores keys by provider. Returns notices for the operator."""
    given = {("providers", name): _secret(key) for name, key in (provider_keys or {}).items()}
    with _edit(home) as edit:
        return edit.apply(changes, given)


def add_agent(home: Home, name: str, settings: Changes) -> None:
    """The agent trusts only the `trustedPeers` in `settings`."""
    settings = {**without_defaults({}, settings, AgentSettings), "trustedPeers": settings.get("trustedPeers") or []}
    with _edit(home) as edit:
        edit.require_free("agents", name)
        edit.write({"agents": {name: settings}})


def edit_agent(home: Home, name: str, changes: Changes) -> None:
    _edit_in_place(home, "agents", name, changes)


def remove_agent(home: Home, name: str) -> None:
    with _edit(home) as edit:
        edit.entry("agents", name)
        edit.write({"agents": {name: None}}, revokes=True)


def add_peer(home: Home, name: str, *, agents: Sequence[str] = ()) -> str:
    """Returns its token. It reaches `agents`, and every agent that has no `trustedPeers`."""
    token = new_token()
    with _edit(home) as edit:
        edit.require_free("peers", name)
        credential = edit.unused_credential("A2A_PEER", name)
        grants = {
            agent: {"trustedPeers": [*as_list(entry["trustedPeers"]), name]}
            for agent in agents
            if "trustedPeers" in (entry := edit.entry("agents", agent))
        }
        changes = {"peers": {name: {"tokenEnv": credential}}} | ({"agents": grants} if grants else {})
        edit.write(changes, {credential: token})
    return token


def edit_peer(home: Home, name: str, changes: Changes) -> None:
    _edit_in_place(home, "peers", name, changes)


def rotate_peer(home: Home, name: str) -> str:
    """Returns the new token. Our file hides an old token in every later layer."""
    token = new_token()
    with _edit(home) as edit:
        credential = edit.entry("peers", name).get("tokenEnv")
        if not isinstance(credential, str) or not is_credential_name(credential):
            raise ConfigError(
                Phrase(
                    "peer.nothingToRotate",
                    "Peer {name} has no token to rotate. Give it a credential's name in tokenEnv.",
                    name=shown(name),
                )
            )
        if edit.credentials_in_use().count(credential) == 1:
            edit.store({credential: token})
        else:
            # Something else sends this credential out, and must not be handed the new token.
            credential = edit.unused_credential("A2A_PEER", name)
            edit.write({"peers": {name: {"tokenEnv": credential}}}, {credential: token}, revokes=True)
    return token


def remove_peer(home: Home, name: str) -> None:
    """Also removes its stored token and every reference to it. An emptied `trustedPeers` stays, as `[]`."""
    with _edit(home) as edit:
        edit.entry("peers", name)
        agents = edit.without("trustedPeers", name)
        for agent, entry in edit.section("agents").items():
            if name in as_mapping(as_mapping(as_mapping(entry).get("isolation")).get("peerWorkspaces")):
                agents.setdefault(agent, {})["isolation"] = {"peerWorkspaces": {name: None}}
        edit.write({"peers": {name: None}} | ({"agents": agents} if agents else {}), revokes=True)


def add_entry(
    home: Home, section: str, name: str, settings: Changes, *, token: str | None = None, agents: Sequence[str] = ()
) -> None:
    """Adds a remote, a provider, or an entry of one of `entry_kinds`. Under OAuth `token` is the client secret."""
    with _edit(home) as edit:
        edit.require_free(section, name)
        edit.apply({section: {name: settings}, **edit.grants(section, name, agents)}, _given(section, name, token))


def edit_entry(
    home: Home,
    section: str,
    name: str,
    changes: Changes,
    *,
    token: str | None = None,
    grant: Sequence[str] = (),
    revoke: Sequence[str] = (),
) -> list[str]:
    """With `token`, replaces the stored one. `{"tokenEnv": None}` removes it. Returns notices for the operator."""
    with _edit(home) as edit:
        entry = edit.entry(section, name)
        whole = ({section: {name: changes}} if changes else {}) | edit.grants(section, name, grant, revoke)
        if token is None and not grant and all(edit.withdraws(section, entry, *each) for each in changes.items()):
            edit.write(whole, revokes=True)
            return []
        notices = edit.apply(whole, _given(section, name, token))
    is_redirected = any(changes.get(key) not in (None, entry.get(key)) for key in ("url", "command"))
    has_secret = any(entry.get(key) and key not in changes for key in ("tokenEnv", "credentials"))
    if section in BY_SECTION and is_redirected and has_secret and token is None and not notices:
        return [
            Phrase(
                "secret.kept",
                "The {kind} {name} keeps its credential, which will be used at the new place.",
                kind=noun_of(section),
                name=shown(name),
            )
        ]
    return notices


def rehearse_remote(home: Home, name: str, settings: Changes, *, has_token: bool) -> RemoteSettings:
    """A remote to try out, which may name no credential that it could not be saved with. Nothing is written.

    If a remote has this name, `settings` are its edited ones.
    """
    edit = _Edit(home)
    entry = {**dict.fromkeys(as_mapping(edit.section("remotes").get(name))), **settings}
    after = merged(edit.data, edit.plan({"remotes": {name: entry}}, {}).changes)
    alone = yaml_reader.parse(rewrite("", {"remotes": {"preview": after["remotes"][name]}}))
    credential_plan.check_names(edit.data, alone, edit.values)
    remote = validate(alone, home).remotes["preview"]
    if not has_token:
        credential_plan.check_purposes(edit.data, after, edit.values, {})
    return remote


def remove_entry(home: Home, section: str, name: str) -> list[str]:
    """Also removes its stored token and every reference to it. Returns the agents that had it."""
    with _edit(home) as edit:
        edit.entry(section, name)
        agents = edit.without(section, name)
        changes = {section: {name: None}} | ({"agents": agents} if agents else {})
        credential_plan.check_still_shut_out(edit.data, merged(edit.data, changes), edit.values, {})
        edit.write(changes, revokes=True)
    return list(agents)


def remove_provider(home: Home, name: str) -> list[str]:
    """Also removes its stored key, unless something else uses that. Returns notices for the operator."""
    with _edit(home) as edit:
        key = str(edit.entry("providers", name).get("tokenEnv"))
        users = [agent for agent, entry in edit.section("agents").items() if as_mapping(entry).get("provider") == name]
        if users:
            raise ConfigError(
                Phrase(
                    "provider.inUse",
                    "The agent {agent} uses this provider. Give it another first.",
                    agent=shown(users[0]),
                )
            )
        edit.apply({"providers": {name: None}}, {})
        if edit.values.get(key) in (None, _Edit(home).values.get(key)):
            return []
    return [Phrase("provider.keyDeleted", "Its key, {key}, was deleted from the credentials file.", key=key)]


def set_credential(home: Home, name: str, value: str) -> None:
    secrets = {name: _secret(value)}
    with _edit(home) as edit:
        if name not in edit.credentials_in_use():
            credential_plan.check_name(name, edit.values)
        if name == MODEL_URL and origin_of(secrets[name]) != origin_of(edit.values.trusted_model_url):
            raise ConfigError(
                Phrase(
                    "secret.deepseekMoves",
                    "That would send DeepSeek's key to another origin. Set {name} and its key together in {file}, or "
                    "add a provider.",
                    name=MODEL_URL,
                    file=home.credentials_file,
                )
            )
        credential_plan.check_purposes(edit.data, edit.data, edit.values, secrets)
        edit.store(secrets)


def dry_run_settings(home: Home, changes: Changes) -> Settings:
    """The settings as they would be with these top-level keys changed. Nothing is written."""
    edit = _Edit(home)
    return edit.validated(edit.plan(changes, {}).changes)[1]


def dry_run(home: Home, section: str, name: str, changes: Changes, *, is_new: bool) -> Settings:
    """The settings as they would be with this entry added or changed. Nothing is written."""
    edit = _Edit(home)
    edit.require_writable()
    (edit.require_free if is_new else edit.entry)(section, name)
    return edit.validated(edit.plan({section: {name: changes}}, {}).changes)[1]


def _edit_in_place(home: Home, section: str, name: str, changes: Changes) -> None:
    with _edit(home) as edit:
        entry = edit.entry(section, name)
        changes = without_defaults(entry, changes, _entry_type(section))
        revokes = all(edit.withdraws(section, entry, key, value) for key, value in changes.items())
        edit.write(credential_plan.unmasked(edit.data, {section: {name: changes}}), revokes=revokes)


def _entry_type(section: str) -> type[Section]:
    return next(key.section for key in keys_of(Settings) if key.name == section and key.section)


def _given(section: str, name: str, token: str | None) -> Given:
    return {} if token is None else {(section, name): _secret(token)}


def _secret(value: str) -> str:
    if not value.strip() or not value.strip().isprintable():
        raise ConfigError(Phrase("secret.form", "A credential's value is one line of text, and cannot be empty."))
    return value.strip()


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
def _edit(home: Home) -> Iterator["_Edit"]:
    with files.locked(home.root):
        yield _Edit(home)


class _Edit:
    """The config as one edit read it, or as much of it as can be read."""

    def __init__(self, home: Home) -> None:
        self._home = home
        self._text = files.read(home.config_file)
        # Wherever this edit is made, the server may have started beside the config and read tokens from its `.env`.
        self.values = Credentials(home, home.config_file.parent).load()
        self._broken: ConfigError | None = None
        try:
            self.data = as_mapping(yaml_reader.parse(self._text or ""))
        except ConfigError as error:
            self.data, self._broken = yaml_reader.salvage(self._text or ""), error.located(home.config_file)

    def section(self, section: str) -> dict[str, Any]:
        return as_mapping(self.data.get(section))

    def entry(self, section: str, name: str) -> dict[str, Any]:
        if name not in self.section(section):
            raise self._broken or no_such(noun_of(section), name, self.section(section), command_of(section))
        return as_mapping(self.section(section)[name])

    def require_free(self, section: str, name: str) -> None:
        if name in self.section(section):
            rotate, edit = Phrase("name.rotateIt", "Rotate its token"), Phrase("name.editIt", "Edit it")
            advice = rotate if section == "peers" else edit
            raise NameTaken(
                Phrase(
                    "name.taken",
                    "The {kind} {name} exists already. {advice}, or choose another name.",
                    kind=noun_of(section),
                    name=shown(name),
                    advice=advice,
                )
            )

    def require_writable(self) -> None:
        if files.is_read_only(self._home.config_file):
            raise ConfigError(
                Phrase(
                    "mounted.config",
                    "The config is read-only here, so nothing was changed. Make this edit where {path} comes from, "
                    "such as its ConfigMap. A running server applies it as soon as the file changes.",
                    path=self._home.config_file,
                )
            )

    def credentials_in_use(self) -> list[str]:
        return [use.name for use in uses(self.data, self.values) if use.name]

    def unused_credential(self, prefix: str, name: str) -> str:
        return credential_plan.unused_name(prefix, name, self.credentials_in_use())

    def without(self, key: str, name: str) -> dict[str, dict[str, Any]]:
        """The changes that take `name` out of each agent's list `key`."""
        lists = {agent: as_list(as_mapping(entry).get(key)) for agent, entry in self.section("agents").items()}
        return {agent: {key: [n for n in names if n != name]} for agent, names in lists.items() if name in names}

    def grants(self, section: str, name: str, grant: Sequence[str], revoke: Sequence[str] = ()) -> dict[str, Any]:
        """The changes that give an entry to some agents, and take it from others."""
        if both := set(grant) & set(revoke):
            raise ConfigError(
                Phrase(
                    "grant.both", "It cannot be both granted to {name} and revoked. Choose one.", name=shown(min(both))
                )
            )
        agents = {}
        for agent in (*grant, *revoke):
            others = [each for each in as_list(self.entry("agents", agent).get(section)) if each != name]
            agents[agent] = {section: others + [name] * (agent in grant)}
        return {"agents": agents} if agents else {}

    def withdraws(self, section: str, entry: dict[str, Any], key: str, value: Any) -> bool:
        if section == "agents" and key == "trustedPeers" and isinstance(value, list):
            trusted = as_list(entry[key]) if key in entry else list(self.section("peers"))
            return all(peer in trusted for peer in value)
        return (
            value is False and key in _PERMISSIONS and any(each.name == key for each in keys_of(_entry_type(section)))
        )

    def validated(self, changes: Changes, secrets: Mapping[str, str] | None = None) -> tuple[str, Settings]:
        """The new text, and its settings."""
        try:
            # Removing a misspelt key would change nothing, and seem to have worked.
            check_keys(_idle_removals(self.data, changes), Settings)
            text = rewrite(self._text or "", changes)
            after = yaml_reader.parse(text)
            credential_plan.check_names(self.data, after, self.values)
            settings = validate_edit(self.data, after, self._home)
            credential_plan.check_purposes(self.data, after, self.values, secrets or {})
            return text, settings
        except ConfigError as error:
            raise error.located(self._home.config_file) from None

    def _unvalidated(self, changes: Changes) -> str:
        try:
            return rewrite_readable(self._text or "", changes)
        except ConfigError as error:
            raise error.located(self._home.config_file) from None

    def plan(self, changes: Changes, given: Given) -> Plan:
        return credential_plan.plan(self.data, changes, given, self.values)

    def apply(self, changes: Changes, given: Given) -> list[str]:
        """Writes changes that may move an entry that has a credential. Returns notices for the operator."""
        plan = self.plan(changes, given)
        self.write(plan.changes, plan.secrets, drops=[use.name for use in plan.dropped])
        return plan.notices

    def store(self, secrets: Mapping[str, str], changes: Changes | None = None) -> None:
        """Stores secrets, and replaces each shared token that they or `changes` would let sign in."""
        after = merged(self.data, changes or {})
        if values := {**secrets, **credential_plan.replacements(self.data, after, self.values, secrets)}:
            credentials.store(self._home, values)

    def write(
        self,
        changes: Changes,
        secrets: Mapping[str, str] | None = None,
        *,
        revokes: bool = False,
        drops: Sequence[str] = (),
    ) -> None:
        """New secrets go first and unused ones last, so the config never names a credential that is not there."""
        home = self._home
        self.require_writable()
        text = self._unvalidated(changes) if revokes else self.validated(changes, secrets)[0]
        # The lock keeps out our own commands. This catches a text editor.
        if files.read(home.config_file) != self._text:
            raise ConfigError(
                Phrase(
                    "file.changed",
                    "{path} changed during this edit, so nothing was written. Try again.",
                    path=home.config_file,
                )
            )
        self.store(secrets or {}, changes)
        files.replace(home.config_file, text)
        differences.note(self.data, changes, self.values.with_stored(secrets or {}))
        # A key that is pointed at another credential leaves the old one stored. A key that is removed does not.
        kept = set(_replaced(self.data, changes)).difference(drops)
        kept.update(use.name for use in uses(merged(self.data, changes), self.values))
        if unused := set(self.credentials_in_use()) - kept:
            credentials.store(home, dict.fromkeys(unused))
