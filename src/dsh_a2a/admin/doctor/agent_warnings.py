"""Settings of an agent that are valid, and yet will not do what was meant. `doctor` shows these."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dsh_a2a.config import mounts
from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import DEEPSEEK_PROVIDER, AgentSettings
from dsh_a2a.i18n import Phrase
from dsh_a2a.sandbox.interface import SYSTEM

_SECRET_NAME = re.compile(r"(^|_)(KEY|PASSWORD|SECRET|TOKEN|AUTHTOKEN)$", re.IGNORECASE)
_MADE_IN_THE_JAIL = ("/workspace", "/tmp/home", "/etc/alternatives")


def warnings(home: Home, agent: AgentSettings) -> Iterator[tuple[str, str]]:
    """Each comes after the key that it is about."""
    if agent.web_search and agent.provider != DEEPSEEK_PROVIDER:
        idle = Phrase(
            "warning.webSearch",
            "It has no effect, since the provider {provider} is not DeepSeek's own.",
            provider=agent.provider,
        )
        yield "webSearch", idle
    for name, value in agent.isolation.env.items():
        if _SECRET_NAME.search(name) or mounts.PASSWORD.search(value.encode(errors="replace")):
            exposed = Phrase("warning.secret", "It looks like a secret, and every peer can read it. Use `services`.")
            yield f"isolation.env.{name}", exposed
    if agent.isolation.sandbox != "none":
        yield from _missing(home, agent)


def _missing(home: Home, agent: AgentSettings) -> Iterator[tuple[str, str]]:
    shown = [place for path in agent.isolation.mounts for place in mounts.places(home.path(path))]
    shown += map(Path, (*SYSTEM, *_MADE_IN_THE_JAIL))

    def is_seen(path: str | Path) -> bool:
        return any(map(Path(os.path.normpath(path)).is_relative_to, shown))

    for folder in agent.isolation.env.get("PATH", "").split(":"):
        if folder.startswith(("/", "~")) and not is_seen(folder):
            absent = Phrase(
                "warning.notInJail",
                "The jail has no {folder}. Write its whole path, and add it to isolation.mounts.",
                folder=folder,
            )
            yield "isolation.env.PATH", absent
    for at, path in enumerate(agent.isolation.mounts):
        links = sorted(filter(Path.is_symlink, home.path(path).glob("bin/*")))
        if link := next((each for each in links if not is_seen(each.parent / each.readlink())), None):
            dangling = Phrase(
                "warning.linkOut",
                "{link} links to {target}, which the jail lacks. Mount that too.",
                link=link,
                target=link.readlink(),
            )
            yield f"isolation.mounts[{at}]", dangling
