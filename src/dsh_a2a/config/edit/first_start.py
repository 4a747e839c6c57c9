"""What `serve` needs before it reads the config. However many processes start at once, one of them does the work."""

import os
from dataclasses import dataclass, field

from dsh_a2a.config import credentials, files
from dsh_a2a.config.credentials import ADMIN_TOKEN, Credentials, new_token
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home

_PEER = "first"
_PEER_CREDENTIAL = "A2A_PEER_FIRST"
_CONFIG = f"""\
# Settings of dsh-a2a. A running server applies edits at once. docs/reference/settings.md lists every key.

# Where peers connect. Before you open it to other machines, add `tls` or put a proxy in front.
listen: 127.0.0.1:9900

# Who may call. Add one with `dsh-a2a peer add NAME`.
peers:
  {_PEER}:
    tokenEnv: {_PEER_CREDENTIAL}  # the name of a credential in .credentials.yaml, never its value

# What they can call. An agent with no `trustedPeers` list takes every peer.
agents:
  default:
    preset: standard
    card:
      name: DeepSeek Harness
      description: A general agent that can reason, write and work with files.
"""


@dataclass(frozen=True)
class FirstStart:
    peer: str
    token: str = field(repr=False)


def prepare(home: Home) -> FirstStart | None:
    """Returns the new peer if there was no config. A home that is complete is only read, so it may be read-only."""
    if os.path.lexists(home.config_file) and _has_admin_token(home):
        return None
    with files.locked(home.root):
        values = {} if _has_admin_token(home) else {ADMIN_TOKEN: new_token()}
        if os.path.lexists(home.config_file):
            if values:
                credentials.store(home, values)
            return None
        # The config comes last: after a crash in between, the next start is a first start again.
        token = new_token()
        credentials.store(home, values | {_PEER_CREDENTIAL: token})
        files.replace(home.config_file, _CONFIG)
        return FirstStart(_PEER, token)


def _has_admin_token(home: Home) -> bool:
    layers = Credentials(home)
    # `./.env` does not count: commands that need the token run from other folders, and a peer may be able to write it.
    values = layers.load(local=False)
    if layers.error:
        raise ConfigError(layers.error)
    return bool(values.get(ADMIN_TOKEN))
