"""The rules of one agent's entry."""

import re

from dsh_a2a.config.names import shown, suggestion
from dsh_a2a.config.settings import DSH_EXECUTORS, AgentSettings, CardSettings
from dsh_a2a.i18n import Phrase, joined

from .declared import Checker

_EXECUTORS = [*sorted(DSH_EXECUTORS), "echo"]
_FUNCTION = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)*:[^\W\d]\w*")
_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_OWN_VARIABLE = re.compile(r"(DSH|DEEPSEEK)_.*|(HTTPS?|ALL)_PROXY|PS1|PROMPT_COMMAND|SHELLOPTS", re.IGNORECASE)
_MAX_VALUE_CHARS = 30_000  # in any script, within what Linux passes to a program


def check(checker: Checker, key: str, agent: AgentSettings) -> None:
    checker.declared(f"{key}.", agent)
    _executors(checker, key, agent)
    _card(checker, f"{key}.card", agent.card)
    _environment(checker, f"{key}.isolation.env", agent.isolation.env)
    if agent.services and agent.isolation.sandbox == "none":
        checker.refuse(
            f"{key}.services",
            Phrase("agent.servicesNeedJail", "Only a jail can reach a service. Remove this key, or isolation.sandbox."),
        )
    if agent.anonymous:
        _anonymous(checker, key, agent)


def _executors(checker: Checker, key: str, agent: AgentSettings) -> None:
    declared = [skill.id for skill in (*agent.card.skills, *agent.card.extended_skills)]
    executors = {f"{key}.executor": agent.executor}
    for skill, executor in agent.skill_executors.items():
        executors[f"{key}.skillExecutors.{shown(skill)}"] = executor
        if agent.card.skills:  # otherwise the skills come from the preset, which only DSH can list
            checker.reference(f"{key}.skillExecutors", skill, "card.skills", declared)
    for field, executor in executors.items():
        if executor not in _EXECUTORS and not _FUNCTION.fullmatch(executor):
            advice = Phrase("agent.executor", "Write {executors} or package.module:function.", executors=_EXECUTORS)
            checker.refuse(field, joined([advice, suggestion(executor, _EXECUTORS)]))


def _card(checker: Checker, key: str, card: CardSettings) -> None:
    ids: set[str] = set()
    for field, skills in (("skills", card.skills), ("extendedSkills", card.extended_skills)):
        for at, skill in enumerate(skills):
            if skill.id in ids:
                checker.refuse(
                    f"{key}.{field}[{at}].id", Phrase("agent.skillId", "Another skill has this id. Give each its own.")
                )
            ids.add(skill.id)
    if card.icon_url and not card.icon_url.startswith("data:image/"):
        checker.url(f"{key}.iconUrl", card.icon_url)


def _environment(checker: Checker, key: str, env: dict[str, str]) -> None:
    for name, value in env.items():
        with checker.at(f"{key}.{shown(name)}"):
            if not _VARIABLE.fullmatch(name):
                raise ValueError(
                    Phrase("env.name", "A variable's name has only letters, digits and _, and starts with no digit.")
                )
            if _OWN_VARIABLE.fullmatch(name):
                raise ValueError(Phrase("env.own", "DSH or the jail's proxy needs this variable as it is. Remove it."))
            if "\0" in value or len(value) > _MAX_VALUE_CHARS:
                raise ValueError(
                    Phrase("env.value", "A value has at most {limit:,} characters, and no NUL.", limit=_MAX_VALUE_CHARS)
                )


def _anonymous(checker: Checker, key: str, agent: AgentSettings) -> None:
    for field, applies, reason in (
        ("remotes", agent.remotes, Phrase("anonymous.remotes", "Anonymous callers cannot use remotes")),
        ("mcpServers", agent.mcp_servers, Phrase("anonymous.mcpServers", "Anonymous callers cannot use MCP servers")),
        ("repositories", agent.repositories, Phrase("anonymous.repositories", "Anonymous callers get no files")),
        ("services", agent.services, Phrase("anonymous.services", "Anonymous callers get no network")),
        (
            "isolation.sandbox",
            agent.isolation.sandbox == "none",
            Phrase("anonymous.sandbox", "Anonymous callers cannot have the OS account"),
        ),
        (
            "isolation.workspaceMode",
            agent.isolation.workspace_mode == "shared",
            Phrase("anonymous.shared", "Anonymous callers share no files"),
        ),
        (
            "card.public",
            not agent.card.public,
            Phrase("anonymous.card", "Anonymous callers have no token to read a private card with"),
        ),
    ):
        if applies:
            checker.refuse(
                f"{key}.{field}",
                Phrase(
                    "anonymous.advice",
                    "{reason}. Remove this key, or move `anonymous: true` to another agent.",
                    reason=reason,
                ),
            )
