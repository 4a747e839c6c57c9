"""Settings of an agent that are valid, and yet will not do what was meant. `doctor` shows these."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from dsh_a2a.config import mounts
from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import DEEPSEEK_PROVIDER, AgentSettings
from dsh_a2a.sandbox.interface import SYSTEM

_SECRET_NAME = re.compile(r"(^|_)(KEY|PASSWORD|SECRET|TOKEN|AUTHTOKEN)$", re.IGNORECASE)
_MADE_IN_THE_JAIL = ("/workspace", "/tmp/home", "/etc/alternatives")


def warnings(home: Home, agent: AgentSettings) -> Iterator[str]:
    """Each starts with the key that it is about."""
    if agent.web_search and agent.provider != DEEPSEEK_PROVIDER:
        yield f"webSearch: It has no effect, since the provider {agent.provider} is not DeepSeek's own."
    for name, value in agent.isolation.env.items():
        if _SECRET_NAME.search(name) or mounts.PASSWORD.search(value.encode(errors="replace")):
            yield f"isolation.env.{name}: It looks like a secret, and every peer can read it. Use `services`."
    if agent.isolation.sandbox != "none":
        yield from _missing(home, agent)


def _missing(home: Home, agent: AgentSettings) -> Iterator[str]:
    shown = [place for path in agent.isolation.mounts for place in mounts.places(home.path(path))]
    shown += map(Path, (*SYSTEM, *_MADE_IN_THE_JAIL))

    def is_seen(path: str | Path) -> bool:
        return any(map(Path(os.path.normpath(path)).is_relative_to, shown))

    for folder in agent.isolation.env.get("PATH", "").split(":"):
        if folder.startswith(("/", "~")) and not is_seen(folder):
            yield f"isolation.env.PATH: The jail has no {folder}. Write its whole path, and add it to isolation.mounts."
    for at, path in enumerate(agent.isolation.mounts):
        links = sorted(filter(Path.is_symlink, home.path(path).glob("bin/*")))
        if link := next((each for each in links if not is_seen(each.parent / each.readlink())), None):
            yield f"isolation.mounts[{at}]: {link} links to {link.readlink()}, which the jail lacks. Mount that too."
