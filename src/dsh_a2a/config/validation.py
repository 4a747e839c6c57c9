"""What a config must satisfy beyond its types. A problem names its key and the fix, and shows no secret.

The ordinary checks follow from the declaration of each key. Only the rules of one key alone, or between keys, name it.
"""

import os
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from ipaddress import ip_network
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dsh_a2a.cost import PRICE_DECIMALS
from dsh_a2a.filters.key_shapes import KEY
from dsh_a2a.net.addresses import is_loopback, split_address, split_url

from . import path_safety
from .broken_agents import agent_entries, broken, new_mistakes, plain, sound_part
from .conversion import Problems, convert
from .credentials import ADMIN_TOKEN, METRICS_TOKEN, MODEL_KEY
from .declaration import Key, Kind, Section, items_of, keys_holding, keys_of, value_of
from .errors import ConfigError
from .home import Home
from .names import NAME, NAME_RULE, REMOTE_NAME_RULE, is_credential_name, is_remote_name, shown, suggestion
from .revocation import with_least_access
from .settings import (
    DEEPSEEK_PROVIDER,
    DSH_EXECUTORS,
    AgentSettings,
    CardSettings,
    McpServerSettings,
    PeerSettings,
    PriceSettings,
    ProviderSettings,
    RemoteSettings,
    RepositorySettings,
    ServiceSettings,
    Settings,
)
from .yaml_reader import as_mapping

# The default agent's routes lie beside the agents' names, and so do the health checks when basePath is /.
_ROUTES = {"tasks", "message", "extendedagentcard", "healthz", "readyz"}
_EXECUTORS = [*sorted(DSH_EXECUTORS), "echo"]
_FUNCTION = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")
_BASE_PATH = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*/?")
_GIT_URL = re.compile(r"ssh://([\w.+-]+@)?[\w\[][^@/]*/.+|file:///.+|(?!-|.*://|[^/]*::|[^/@]*:[^/]*@).+")
_MCP_NAME = re.compile(r"(?!.*__).{0,23}[^_]")  # it stands between two __ in names of at most 64 characters
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OWN_VARIABLE = re.compile(r"(DSH|DEEPSEEK)_.*|(HTTPS?|ALL)_PROXY|PS1|PROMPT_COMMAND|SHELLOPTS", re.IGNORECASE)
_MAX_VALUE_CHARS = 30_000  # in any script, within what Linux passes to a program
_HEADER = re.compile(r"[A-Za-z0-9_-]{1,64}")
_KEY_HEADER = re.compile(r".*(authorization|api-?key)", re.IGNORECASE)
_FRAMING_HEADER = re.compile(r"host|connection|content-(length|type)|.*-encoding", re.IGNORECASE)


def validate(data: Any, home: Home, last: Mapping[str, AgentSettings] | None = None) -> Settings:
    """Raises `ConfigError`, with a line for each problem, unless every problem is in some agent's own entry.

    Such an agent becomes a `BrokenAgent`, or is left out if it is among `misnamed_agents`.
    `last` holds the agents' settings that were in force until now.
    """
    last, problems = last or {}, Problems()
    entries, outdented = agent_entries(data)
    settings = convert({**data, "agents": {}} if entries else data, Settings, problems)
    problems.raise_any()
    assert settings is not None
    Validator(settings, home, problems).run()
    problems.raise_any()
    misnamed = misnamed_agents(data, last)
    agents = {
        name: _agent(name, entry, outdented.get(name), settings, home, last.get(name))
        for name, entry in entries.items()
        if name not in misnamed
    }
    settings = replace(settings, base_path=settings.base_path.rstrip("/") or "/", agents=agents)
    return path_safety.contained(settings, home, last)


def misnamed_agents(data: Any, in_force: Collection[str]) -> dict[str, str]:
    """By agent, what is wrong with its name. Such a name must never become a route or a folder.

    Of names that differ only in case, one that is `in_force` stays. If none is, there is no telling whose the data is.
    """
    names = list(agent_entries(data)[0])
    spellings: dict[str, list[str]] = {}
    for name in names:
        spellings.setdefault(name.lower(), []).append(name)
    found = {}
    for name in names:
        twin = None if name in in_force else next((each for each in spellings[name.lower()] if each != name), None)
        if name.lower() in _ROUTES:
            found[name] = f"agents.{name}: This name is one of the server's own routes. Choose another."
        elif problem := _bad_name(name, twin):
            found[name] = f"agents.{shown(name)}: {problem}"
    return found


def _bad_name(name: str, twin: str | None, section: str = "agents") -> str:
    """Names become folders, and some file systems ignore case."""
    is_legal, rule = (is_remote_name, REMOTE_NAME_RULE) if section == "remotes" else (NAME.fullmatch, NAME_RULE)
    if not is_legal(name) or KEY.fullmatch(name):
        return f"{rule} Choose another."
    return f"It differs from {shown(twin)} only in case. Choose another name." if twin else ""


def validate_edit(before: Any, after: Any, home: Home) -> Settings:
    """The settings that an edit would leave. Raises `ConfigError` for any mistake that an agent did not have before."""
    try:
        earlier = validate(before, home)
    except ConfigError:
        # The edit may be what mends the file. The agents that it leaves alone are as they were.
        old, new = (as_mapping(as_mapping(data).get("agents")) for data in (before, after))
        earlier = validate(after, home)
        agents = {name: agent for name, agent in earlier.agents.items() if name in old and old[name] == new[name]}
        earlier = replace(earlier, agents=agents)
    settings = validate(after, home, earlier.agents)
    known = misnamed_agents(before, earlier.agents)
    misnamed = [problem for name, problem in misnamed_agents(after, earlier.agents).items() if name not in known]
    Problems([*misnamed, *new_mistakes(earlier, settings)]).raise_any()
    return settings


def missing_prices(settings: Settings, peers: Collection[str]) -> Iterator[str]:
    """A warning for each agent that refuses any of these peers, because their budgets need a price that it lacks."""
    budgeted = [name for name, peer in settings.peers.items() if peer.budget.cost_per_month and name in peers]
    for name, agent in settings.agents.items():
        is_unpriced = agent.enabled and agent.uses_dsh and agent.model not in settings.prices
        if is_unpriced and (peer := next(filter(agent.trusts, budgeted), None)):
            refusal = f"the agent {name} refuses each peer that has a budget.costPerMonth, such as {peer}"
            yield f"prices: Add the model {shown(agent.model)}. Until then, {refusal}."


def named_paths(entry: Any, home: Home) -> Iterator[Path]:
    """The files and folders that an agent's entry names, however wrong the rest of it is."""
    for kind in ("file", "folder", "path", "created-folder"):
        for configured in _written(AgentSettings, entry, kind):
            if isinstance(configured, str) and "\0" not in configured:
                with suppress(RuntimeError):
                    yield home.path(configured)


def _written(section: type[Section], entry: Any, kind: Kind) -> Iterator[Any]:
    for key in keys_holding(section, kind):
        value = as_mapping(entry).get(key.name)
        for item in [value] if key.type is key.section else items_of(value):
            yield from _written(key.section, item, kind) if key.section else [item]


def _agent(
    name: str, entry: Any, outdented: str | None, settings: Settings, home: Home, last: AgentSettings | None
) -> AgentSettings:
    key, problems = f"agents.{shown(name)}", Problems()
    agent = convert(entry, AgentSettings, problems, key) or sound_part(entry, AgentSettings(), key, problems)
    Validator(settings, home, problems).agent(key, agent)
    if agent.provider in settings.providers and agent.uses_dsh and "model" not in as_mapping(entry):
        problems.add(f"{key}.model", f"Name the model to ask {shown(agent.provider)} for. Only DeepSeek has a default.")
    if outdented:
        problems.add(f"{key}.{shown(outdented)}", "It is in line with the agents' names. Indent it under its agent.")
    if not problems:
        return agent
    sound = sound_part(entry, plain(last) if last else AgentSettings(), key, problems)
    return broken(with_least_access(sound, entry, last, settings.peers), problems)


class Validator:
    def __init__(self, settings: Settings, home: Home, problems: Problems) -> None:
        self.settings, self.home, self.refuse = settings, home, problems.add

    def run(self) -> None:
        self.declared("", self.settings)
        self.listeners()
        self.server()
        self.peers()
        if DEEPSEEK_PROVIDER in self.settings.providers:
            advice = "This provider is built in. Choose another name, or set DEEPSEEK_BASE_URL."
            self.refuse(f"providers.{DEEPSEEK_PROVIDER}", advice)
        for name, provider in self.settings.providers.items():
            self.provider(f"providers.{shown(name)}", provider)
        for name, price in self.settings.prices.items():
            self.price(f"prices.{shown(name)}", price)
        for name, remote in self.settings.remotes.items():
            self.pinned_keys(f"remotes.{shown(name)}", remote)
        for name, server in self.settings.mcp_servers.items():
            self.mcp_server(name, server)
        for name, repository in self.settings.repositories.items():
            self.repository(f"repositories.{shown(name)}", repository)
        for name, service in self.settings.services.items():
            self.service(f"services.{shown(name)}", service)

    def declared(self, prefix: str, section: Section) -> None:
        """The checks that follow from the declarations of a section's keys. A default needs none."""
        for key in keys_of(type(section)):
            if (value := getattr(section, key.attribute)) == key.default:
                continue
            path = prefix + key.name
            if target := key.declaration.get("refers_to"):
                self.references(path, [value] if isinstance(value, str) else value, target, key)
            if key.is_named_entries and key.section is not PriceSettings:  # providers name their models
                self.names(path, value)
            if isinstance(value, dict):
                for name, item in value.items():
                    self.item(f"{path}.{shown(name)}", item, key)
            elif isinstance(value, list):
                for at, item in enumerate(value):
                    self.item(f"{path}[{at}]", item, key)
            else:
                self.item(path, value, key)

    def item(self, path: str, value: Any, key: Key) -> None:
        if isinstance(value, Section):
            return self.declared(f"{path}.", value)
        if not isinstance(value, str):
            return
        with self.at(path):
            match kind := key.declaration.get("kind", "line"):
                case "line" | "credential" if key.type is str and key.default != "" and not value.strip():
                    raise ValueError("It is empty. Give it a value.")
                case "credential":
                    self.credential(path, value)
                case "url" | "base-url":
                    self.url(path, value, bare=kind == "base-url")
                case "origin" if split_url(value)[2:] not in (("", "", ""), ("/", "", "")):
                    raise ValueError("An origin has no path. Write it like https://agents.example.com:8443.")
                case "address":
                    split_address(value)
                case "host-rule":
                    self.host_rule(path, value)
                case "header" if not _HEADER.fullmatch(value):
                    raise ValueError("Write the name of an HTTP header, such as X-API-Key.")
                case "file" | "folder" | "path":
                    self.path(path, value, kind)
                case "created-folder":
                    self.path(path, value, "folder", must_exist=False)

    def references(self, path: str, names: list[str], section: str, key: Key) -> None:
        entries = value_of(self.settings, section)
        for name in names:
            if name not in entries:
                self.reference(path, name, section, [*key.declaration.get("suggestions", ()), *entries])

    def listeners(self) -> None:
        settings = self.settings
        bound: dict[str, tuple[str, int]] = {}
        for key, address in settings.listeners().items():
            with self.at(key):
                host, port = split_address(address)
                if key == "adminListen" and not is_loopback(host):
                    raise ValueError("It must be a loopback address, such as 127.0.0.1:9901. Reach it through ssh -L.")
                for other, (other_host, other_port) in bound.items():
                    if port and port == other_port and (host == other_host or {host, other_host} & {"0.0.0.0", "::"}):
                        raise ValueError(f"{other} has the same port. Choose another.")
                bound[key] = host, port

    def server(self) -> None:
        settings = self.settings
        if not settings.base_path or not _BASE_PATH.fullmatch(settings.base_path):
            self.refuse("basePath", "It must start with / and hold only letters, digits, -, _ and /, such as /a2a.")
        elif settings.base_path.strip("/") in ("healthz", "readyz"):
            self.refuse("basePath", "This path is one of the server's own routes. Choose another.")
        if set(settings.protocol_versions) - {"0.3"} != {"1.0"}:
            self.refuse("protocolVersions", 'Write ["1.0", "0.3"], or ["1.0"] to refuse callers of 0.3.')
        if settings.store and not re.fullmatch(r"postgres(ql)?://\S*", settings.store):
            self.refuse("store", "Write a postgresql:// URL, or leave it out for SQLite in the home.")
        for at, proxy in enumerate(settings.trusted_proxies):
            self.trusted_proxy(f"trustedProxies[{at}]", proxy)

    def trusted_proxy(self, key: str, proxy: str) -> None:
        try:
            if not ip_network(proxy, strict=False).prefixlen:
                self.refuse(key, "With this, every caller could name its own address. List only your proxies.")
        except ValueError:
            self.refuse(key, "Write an address or a network, such as 10.0.0.5 or 10.0.1.0/24, with no port.")

    def peers(self) -> None:
        owners: dict[object, str] = {}
        for name, peer in self.settings.peers.items():
            key = f"peers.{shown(name)}"
            self.peer(key, peer)
            claim = peer.jwt and (peer.jwt.issuer, peer.jwt.audience, peer.jwt.claim, peer.jwt.subject)
            for field, identity in (("tokenEnv", peer.token_env), ("jwt", claim)):
                if identity and (owner := owners.setdefault(identity, key)) != key:
                    self.refuse(f"{key}.{field}", f"It is the same as in {owner}. Give each peer its own.")

    def peer(self, key: str, peer: PeerSettings) -> None:
        if not peer.token_env and not peer.jwt:
            self.refuse(key, "This peer has no way to sign in. Give it a tokenEnv or a jwt.")
        if peer.token_env == MODEL_KEY:
            self.refuse(f"{key}.tokenEnv", "That is the model's key. Give the peer a credential of its own.")
        if jwt := peer.jwt:
            with self.at(f"{key}.jwt.jwksUrl"):
                url = split_url(jwt.jwks_url)
                if url.scheme != "https" and not is_loopback(url.hostname or ""):
                    raise ValueError("Use https: whoever can change these keys on the way can sign in as this peer.")
                if url.scheme != "https" and jwt.jwks_ca_file:
                    raise ValueError("jwksCaFile is for https. Use https, or remove that key.")

    def price(self, key: str, price: PriceSettings) -> None:
        for each in keys_of(PriceSettings):
            if (value := getattr(price, each.attribute)) and round(value, PRICE_DECIMALS) != value:
                advice = f"Write the price of a million tokens, with at most {PRICE_DECIMALS} decimal places."
                self.refuse(f"{key}.{each.name}", advice)

    def mcp_server(self, name: str, server: McpServerSettings) -> None:
        key = f"mcpServers.{shown(name)}"
        if not _MCP_NAME.fullmatch(name):
            self.refuse(key, "The name is part of its tools' names. Use at most 24 characters, no __ and no final _.")
        if bool(server.url) == bool(server.command):
            return self.refuse(key, "Give it either a url or a command.")
        for field, is_misplaced, advice in (
            ("tokenEnv", server.command and server.token_env, "It is for a url. Give a command `credentials`."),
            ("credentials", server.url and server.credentials, "They are for a command. Give a url a `tokenEnv`."),
            ("env", server.url and server.env, "It is for a command. Remove it."),
        ):
            if is_misplaced:
                self.refuse(f"{key}.{field}", advice)

    def pinned_keys(self, key: str, remote: RemoteSettings) -> None:
        for at, jwk in enumerate(remote.pinned_keys):
            if "kty" not in jwk or {"d", "k"} & jwk.keys():
                self.refuse(f"{key}.pinnedKeys[{at}]", "Write a public JWK: it has `kty`, and no `d` or `k`.")

    def repository(self, key: str, repository: RepositorySettings) -> None:
        url, is_http = repository.url, repository.transport in ("http", "https")
        if is_http:
            self.url(f"{key}.url", url, bare=True)
        elif not (url.isprintable() and _GIT_URL.fullmatch(url)) or (url[0] == "~" and os.path.expanduser(url) == url):
            self.refuse(f"{key}.url", "Write an https:// or ssh:// URL with no password, user@host:path, or a path.")
        if repository.token_env and not is_http:
            self.refuse(f"{key}.tokenEnv", "A token is sent only over https. For ssh, set sshKeyFile.")

    def provider(self, key: str, provider: ProviderSettings) -> None:
        if provider.context_window and (provider.max_tokens or 0) >= provider.context_window:
            self.refuse(f"{key}.maxTokens", "A reply must leave room for the request. Set it below contextWindow.")
        for name, value in provider.headers.items():
            with self.at(f"{key}.headers.{shown(name)}"):
                if not (_HEADER.fullmatch(name) and value.isascii() and value.isprintable()):
                    raise ValueError("Write the name of an HTTP header, and a value of one line in ASCII.")
                if _KEY_HEADER.fullmatch(name):
                    raise ValueError("A key belongs in a credential. Use tokenEnv, with apiKeyHeader for its header.")
                if _FRAMING_HEADER.fullmatch(name):
                    raise ValueError("The server sets this header itself. Remove it.")

    def service(self, key: str, service: ServiceSettings) -> None:
        if service.username and service.api_key_header:
            self.refuse(f"{key}.apiKeyHeader", "With a username the token is a password. Remove one of the two keys.")
        if ":" in service.username:
            self.refuse(f"{key}.username", "Write the name alone, with no colon. The password goes in a credential.")

    def agent(self, key: str, agent: AgentSettings) -> None:
        self.declared(f"{key}.", agent)
        self.executors(key, agent)
        self.card(f"{key}.card", agent.card)
        self.environment(f"{key}.isolation.env", agent.isolation.env)
        if agent.services and agent.isolation.sandbox == "none":
            self.refuse(f"{key}.services", "Only a jail can reach a service. Remove this key, or isolation.sandbox.")
        if agent.anonymous:
            self.anonymous(key, agent)

    def environment(self, key: str, env: dict[str, str]) -> None:
        for name, value in env.items():
            with self.at(f"{key}.{shown(name)}"):
                if not _VARIABLE.fullmatch(name):
                    raise ValueError("A variable's name has only letters, digits and _, and starts with no digit.")
                if _OWN_VARIABLE.fullmatch(name):
                    raise ValueError("DSH or the jail's proxy needs this variable as it is. Remove it.")
                if "\0" in value or len(value) > _MAX_VALUE_CHARS:
                    raise ValueError(f"A value has at most {_MAX_VALUE_CHARS:,} characters, and no NUL.")

    def anonymous(self, key: str, agent: AgentSettings) -> None:
        for field, applies, reason in (
            ("remotes", agent.remotes, "Anonymous callers cannot use remotes"),
            ("mcpServers", agent.mcp_servers, "Anonymous callers cannot use MCP servers"),
            ("repositories", agent.repositories, "Anonymous callers get no files"),
            ("services", agent.services, "Anonymous callers get no network"),
            ("isolation.sandbox", agent.isolation.sandbox == "none", "Anonymous callers cannot have the OS account"),
            ("isolation.workspaceMode", agent.isolation.workspace_mode == "shared", "Anonymous callers share no files"),
            ("card.public", not agent.card.public, "Anonymous callers have no token to read a private card with"),
        ):
            if applies:
                self.refuse(f"{key}.{field}", f"{reason}. Remove this key, or move `anonymous: true` to another agent.")

    def executors(self, key: str, agent: AgentSettings) -> None:
        declared = [skill.id for skill in (*agent.card.skills, *agent.card.extended_skills)]
        executors = {f"{key}.executor": agent.executor}
        for skill, executor in agent.skill_executors.items():
            executors[f"{key}.skillExecutors.{shown(skill)}"] = executor
            if agent.card.skills:  # otherwise the skills come from the preset, which only DSH can list
                self.reference(f"{key}.skillExecutors", skill, "card.skills", declared)
        for field, executor in executors.items():
            if executor not in _EXECUTORS and not _FUNCTION.fullmatch(executor):
                near = suggestion(executor, _EXECUTORS)
                self.refuse(field, f"Write {', '.join(_EXECUTORS)} or package.module:function.{near}")

    def card(self, key: str, card: CardSettings) -> None:
        ids: set[str] = set()
        for field, skills in (("skills", card.skills), ("extendedSkills", card.extended_skills)):
            for at, skill in enumerate(skills):
                if skill.id in ids:
                    self.refuse(f"{key}.{field}[{at}].id", "Another skill has this id. Give each its own.")
                ids.add(skill.id)
        if card.icon_url and not card.icon_url.startswith("data:image/"):
            self.url(f"{key}.iconUrl", card.icon_url)

    def names(self, section: str, names: Collection[str]) -> None:
        first: dict[str, str] = {}
        for name in names:
            twin = first.setdefault(name.lower(), name)
            if problem := _bad_name(name, twin if twin != name else None, section):
                self.refuse(f"{section}.{shown(name)}", problem)

    def reference(self, key: str, name: str, section: str, known: Collection[str]) -> None:
        if name not in known:
            self.refuse(key, f"{shown(name)} is not in {section}. Add it there or remove it.{suggestion(name, known)}")

    def credential(self, key: str, name: str) -> None:
        if name == ADMIN_TOKEN:
            self.refuse(key, "That is the admin token, which nobody else may hold. Name another credential.")
        elif name == METRICS_TOKEN:
            self.refuse(key, "That is the metrics token, which opens nothing else. Name another credential.")
        elif name and not is_credential_name(name):
            self.refuse(
                key,
                "Write the name of a credential, such as MY_SERVICE_KEY, in letters, digits and _. "
                f"If this is the token itself, move it to {self.home.credentials_file}.",
            )

    def url(self, key: str, url: str, *, bare: bool = False) -> None:
        with self.at(key):
            split_url(url)
            if bare and ("?" in url or "#" in url):
                raise ValueError("Paths are added to this URL, so remove its ? or # part.")

    def host_rule(self, key: str, entry: str) -> None:
        from dsh_a2a.net.egress import parse_rule  # it brings in aiohttp, which most commands do without

        try:
            if (parse_rule(entry).port or 0) > 65535:
                raise ValueError
        except ValueError:
            self.refuse(key, "Write a host name, *.suffix, address or network, with an optional :port and no http://.")

    def path(self, key: str, configured: str, kind: str, *, must_exist: bool = True) -> None:
        if not configured.strip():
            return self.refuse(key, f"It is empty. Name a {kind}.")
        try:
            path = self.home.path(configured)
        except RuntimeError:
            return self.refuse(key, "It starts with ~ and an unknown user. Write the whole path.")
        is_there = {"file": os.path.isfile, "folder": os.path.isdir, "path": os.path.exists}[kind]
        if not is_there(path) and (must_exist or os.path.lexists(path)):
            # A TLS key or a token is sometimes pasted where its file's path belongs.
            where = "there" if shown(path.name) != path.name or "\n" in configured else f"at {path}"
            self.refuse(key, f"There is no {kind} {where}. Create it, or correct the path.")

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.refuse(key, str(error))
