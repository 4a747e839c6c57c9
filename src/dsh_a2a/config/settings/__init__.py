"""Every key of the config file, with its default and its help. For a limit, 0 means off.

The panel and the reference page show the keys in this order. After a change here, write the page again:
`python -m dsh_a2a.config.description docs/reference/settings.md`.
"""

from .agents import AgentSettings, BudgetSettings, PushSettings
from .card import CardSettings, ExtensionSettings, OrganizationSettings, SkillSettings
from .isolation import IsolationSettings
from .models import PriceSettings, ProviderSettings
from .peers import JwtSettings, PeerBudgetSettings, PeerSettings
from .server import Settings, TlsSettings
from .tools import McpServerSettings, OAuthSettings, RemoteSettings, RepositorySettings, ServiceSettings
from .values import ANONYMOUS, DEEPSEEK_PROVIDER, DEFAULT_AGENT, DSH_EXECUTORS

__all__ = [
    "ANONYMOUS",
    "DEEPSEEK_PROVIDER",
    "DEFAULT_AGENT",
    "DSH_EXECUTORS",
    "AgentSettings",
    "BudgetSettings",
    "CardSettings",
    "ExtensionSettings",
    "IsolationSettings",
    "JwtSettings",
    "McpServerSettings",
    "OAuthSettings",
    "OrganizationSettings",
    "PeerBudgetSettings",
    "PeerSettings",
    "PriceSettings",
    "ProviderSettings",
    "PushSettings",
    "RemoteSettings",
    "RepositorySettings",
    "ServiceSettings",
    "Settings",
    "SkillSettings",
    "TlsSettings",
]
