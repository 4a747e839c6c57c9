"""Whether a whole config can be used, and which of its agents. The rules of each section are in `rules`."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from dsh_a2a.i18n import Phrase, at

from . import path_safety
from .broken_agents import agent_entries, broken, new_mistakes, plain, sound_part
from .conversion import Problems, convert
from .declaration import Kind, Section, items_of, keys_holding
from .errors import ConfigError
from .home import Home
from .names import shown
from .revocation import with_least_access
from .rules import agent as agent_rules
from .rules import server as server_rules
from .rules import tools as tool_rules
from .rules.declared import Checker, bad_name
from .settings import AgentSettings, Settings
from .yaml_reader import as_mapping

# The default agent's routes lie beside the agents' names, and so do the health checks when basePath is /.
ROUTES = {"tasks", "message", "extendedagentcard", "healthz", "readyz"}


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
    checker = Checker(settings, home, problems)
    checker.declared("", settings)
    server_rules.check(checker)
    tool_rules.check(checker)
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
        if name.lower() in ROUTES:
            found[name] = at(
                f"agents.{name}", Phrase("name.route", "This name is one of the server's own routes. Choose another.")
            )
        elif problem := bad_name(name, twin):
            found[name] = at(f"agents.{shown(name)}", problem)
    return found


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
            yield Phrase(
                "price.missing",
                "prices: Add the model {model}. Until then, the agent {agent} refuses each peer that has a "
                "budget.costPerMonth, such as {peer}.",
                model=shown(agent.model),
                agent=name,
                peer=peer,
            )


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
    agent_rules.check(Checker(settings, home, problems), key, agent)
    if agent.provider in settings.providers and agent.uses_dsh and "model" not in as_mapping(entry):
        problems.add(
            f"{key}.model",
            Phrase(
                "agent.noModel",
                "Name the model to ask {provider} for. Only DeepSeek has a default.",
                provider=shown(agent.provider),
            ),
        )
    if outdented:
        problems.add(
            f"{key}.{shown(outdented)}",
            Phrase("agent.outdented", "It is in line with the agents' names. Indent it under its agent."),
        )
    if not problems:
        return agent
    sound = sound_part(entry, plain(last) if last else AgentSettings(), key, problems)
    return broken(with_least_access(sound, entry, last, settings.peers), problems)
