"""The kinds of named entry that share one set of commands: `list`, `add`, `edit`, `remove` and `test`.

All else follows from the settings: the entry's keys, its credential, and the list by which an agent is granted it.
Commands import this module, so it must stay light.
"""

from typing import NamedTuple


class EntryKind(NamedTuple):
    command: str
    section: str  # the top-level key of its entries, and the key of an agent's list of them
    noun: str
    plural: str
    credential_prefix: str  # of the names under which its tokens are stored
    example: str  # the arguments of `add`


REPOSITORY = EntryKind(
    "repository", "repositories", "repository", "repositories", "A2A_REPOSITORY", "app https://git.example.com/app.git"
)
SERVICE = EntryKind(
    "service", "services", "service", "services", "A2A_SERVICE", "pypi https://mirror.example.com/pypi/"
)
MCP_SERVER = EntryKind(
    "mcp-server", "mcpServers", "MCP server", "MCP servers", "A2A_MCP", "tickets https://tickets.example.com/mcp"
)

KINDS = (REPOSITORY, SERVICE, MCP_SERVER)
BY_SECTION = {kind.section: kind for kind in KINDS}
BY_COMMAND = {kind.command: kind for kind in KINDS}


def noun_of(section: str) -> str:
    """What one entry of any top-level section is called."""
    return BY_SECTION[section].noun if section in BY_SECTION else section[:-1]


def command_of(section: str) -> str:
    return BY_SECTION[section].command if section in BY_SECTION else section[:-1]
