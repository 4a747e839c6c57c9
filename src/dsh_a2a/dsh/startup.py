"""What must hold before a server with DSH agents starts. It starts no DSH, so it is quick."""

from ..config.errors import ConfigError
from ..config.live import Config
from . import jail, provider


def check(config: Config, *, demo: bool) -> list[str]:
    """Raises `ConfigError` for what must stop the start, and returns warnings."""
    snapshot = config.current()
    errors, warnings = [], []
    for name, agent in snapshot.settings.agents.items():
        if not (agent.enabled and agent.uses_dsh):
            continue
        if not demo and (key := provider.missing_key(snapshot, snapshot.settings.providers.get(agent.provider))):
            errors.append(f"Agent {name!r} has no model key. Set {key}, or pass --demo to try it on a scripted model.")
        if agent.isolation.sandbox == "none" or jail.probe().works:
            continue
        reason = jail.probe().reason
        if agent.isolation.sandbox == "bubblewrap":
            errors.append(f"agents.{name}.isolation.sandbox: {reason} With `auto` the agent runs without tools.")
        else:
            warnings.append(f"Agent {name!r} has no shell and no file tools, because it has no jail: {reason}")
    if errors:
        raise ConfigError("\n".join(errors))
    return warnings
