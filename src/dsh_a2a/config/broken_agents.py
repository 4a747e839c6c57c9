"""What stands in the settings for an agent whose own entry has a mistake.

It runs nothing. It is there so that its callers can be told why, and can read and cancel their tasks. It holds no
value that failed a check, and grants nothing that the agent's last settings did not.
"""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec.structs import asdict, fields, replace

from dsh_a2a.i18n import joined, lines_of

from .conversion import Problems, convert
from .declaration import Section
from .names import suggestion
from .settings import AgentSettings, Settings
from .yaml_reader import as_mapping

S = TypeVar("S", bound=Section)


class BrokenAgent(AgentSettings, frozen=True):
    """The mistake is part of the settings, so nothing can hold these settings and take them for sound ones."""

    error: str = ""


def broken(agent: AgentSettings, problems: Iterable[str]) -> BrokenAgent:
    lines = dict.fromkeys([*lines_of(error_of(agent)), *problems])
    return BrokenAgent(**asdict(plain(agent)), error=joined(lines, "\n"))


def error_of(agent: AgentSettings) -> str:
    return agent.error if isinstance(agent, BrokenAgent) else ""


def plain(agent: AgentSettings) -> AgentSettings:
    """Only the keys that a config file has."""
    return AgentSettings(**{name: getattr(agent, name) for name in AgentSettings.__struct_fields__})


def agent_entries(data: Any) -> tuple[dict[str, Any], dict[str, str]]:
    """Each agent's entry in a parsed file, and by agent a key of its own that is indented like an agent's name.

    Such a key goes back into the entry above it, which would otherwise pass for sound without its guard.
    """
    entries: dict[str, Any] = {}
    outdented: dict[str, str] = {}
    for name, entry in as_mapping(as_mapping(data).get("agents")).items():
        if entries and _is_setting(name, entry):
            above = next(reversed(entries))
            entries[above], outdented[above] = as_mapping(entries[above]) | {name: entry}, name
        else:
            entries[name] = entry
    return entries, outdented


def _is_setting(name: str, value: Any) -> bool:
    def is_agent(entry: Any) -> bool:
        return convert(entry, AgentSettings, Problems()) is not None

    if isinstance(value, dict):
        return name in AgentSettings.__struct_encode_fields__ and is_agent({name: value}) and not is_agent(value)
    return value is not None and bool(suggestion(name, AgentSettings.__struct_encode_fields__))


def new_mistakes(before: Settings, after: Settings) -> Problems:
    """The agents' mistakes that only `after` has. One that has moved within its list is not new."""

    def mistakes(settings: Settings) -> dict[str, str]:
        lines = (line for agent in settings.agents.values() for line in lines_of(error_of(agent)))
        return {re.sub(r"\[\d+\]", "", line): line for line in lines}

    known = mistakes(before)
    return Problems(line for mistake, line in mistakes(after).items() if mistake not in known)


def sound_part(entry: Any, fallback: S, key: str, problems: Problems) -> S:
    """`fallback`, with each value of `entry` that none of `problems` concerns. `key` is the entry's own."""
    values = {}
    for field in fields(fallback):
        name, inner = field.encode_name, getattr(fallback, field.name)
        if name not in as_mapping(entry):
            continue
        if not problems.concern(f"{key}.{name}"):
            values[field.name] = getattr(convert({name: entry[name]}, type(fallback), Problems()), field.name)
        elif isinstance(inner, Section) and not any(each.required for each in fields(inner)):
            values[field.name] = sound_part(entry[name], inner, f"{key}.{name}", problems)
    return replace(fallback, **values)
