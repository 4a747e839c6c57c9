"""Every key of the config file, with its default. For a limit, 0 means off."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Limit = Annotated[int, Meta(ge=0, le=2**53)]

DEFAULT_AGENT = "default"
DEEPSEEK_PROVIDER = "deepseek-official"
DSH_EXECUTORS = frozenset({"session", "subagent"})
ANONYMOUS = "-anonymous-"  # the peer of callers without a credential; no configured name can start with a hyphen


class Section(Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    pass


class SkillSettings(Section, frozen=True):
    id: str
    name: str = ""
    description: str = ""
    tags: list[str] = []
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []


class OrganizationSettings(Section, frozen=True):
    organization: str
    url: str


class ExtensionSettings(Section, frozen=True):
    uri: str
    description: str = ""
    required: bool = False
    params: dict[str, Any] = {}


class CardSettings(Section, frozen=True):
    name: str = ""  # empty: the agent's name
    description: str = ""
    version: str = "1.0.0"
    public: bool = True
    skills: list[SkillSettings] = []
    extended_skills: list[SkillSettings] = []
    provider: OrganizationSettings | None = None
    extensions: list[ExtensionSettings] = []
    input_modes: list[str] = []  # empty: whatever the executor takes
    output_modes: list[str] = []
    documentation_url: str = ""
    icon_url: str = ""


class BudgetSettings(Section, frozen=True):
    tokens_per_peer_per_day: Limit = 0


class IsolationSettings(Section, frozen=True):
    sandbox: Literal["auto", "bubblewrap", "none"] = "auto"
    workspace_mode: Literal["per-peer", "shared"] = "per-peer"
    workspace_root: str = ""  # empty: <home>/workspaces
    peer_workspaces: dict[str, str] = {}
    allow_hosts: list[str] = []
    max_processes: Limit = 512
    max_tmp_bytes: Limit = 1 << 30


class PushSettings(Section, frozen=True):
    enabled: bool = True
    allow_hosts: list[str] = []
    timeout_ms: Annotated[int, Meta(gt=0)] = 15_000
    retry_delay_ms: Annotated[int, Meta(gt=0)] = 1000  # doubles after each failure
    max_attempts: Limit = 20


class AgentSettings(Section, frozen=True):
    enabled: bool = True
    executor: str = "session"
    skill_executors: dict[str, str] = {}
    subagent_provider: str = "spawn"
    preset: str = "standard"
    patches: list[str] = []
    skill_dirs: list[str] = []
    provider: str = DEEPSEEK_PROVIDER
    model: str = "deepseek-flash"
    card: CardSettings = field(default_factory=CardSettings)
    trusted_peers: list[str] | None = None  # None: every peer
    anonymous: bool = False
    deduplicate: bool = True
    rate_limit_per_minute: Limit = 600
    max_concurrent_tasks: Limit = 32
    max_open_requests: Limit = 256  # per peer and replica: streams and blocking sends
    max_context_turns: Limit = 100
    max_hops: Limit = 5
    max_output_bytes: Limit = 64 << 20  # per task, not counting files served by URL
    send_mode: Literal["block", "immediate"] = "block"
    block_timeout_ms: Limit = 0
    task_timeout_ms: Limit = 3_600_000
    input_timeout_ms: Limit = 86_400_000
    approval_timeout_ms: Limit = 900_000
    context_idle_ttl_ms: Limit = 1_800_000
    max_resident_contexts: Limit = 64
    budget: BudgetSettings = field(default_factory=BudgetSettings)
    approvals: list[str] = []
    redact_key_shapes: bool = False
    isolation: IsolationSettings = field(default_factory=IsolationSettings)
    remotes: list[str] = []
    push: PushSettings = field(default_factory=PushSettings)

    @property
    def uses_dsh(self) -> bool:
        return not DSH_EXECUTORS.isdisjoint((self.executor, *self.skill_executors.values()))

    def executor_for(self, skill: str) -> str:
        return self.skill_executors.get(skill, self.executor)

    def trusts(self, peer: str) -> bool:
        if peer == ANONYMOUS:
            return self.anonymous
        return self.trusted_peers is None or peer in self.trusted_peers


class ProviderSettings(Section, frozen=True):
    base_url: str
    api: Literal["openai-completions"] = "openai-completions"
    token_env: str = ""
    context_window: Annotated[int, Meta(gt=0)] = 32_768
    max_tokens: Annotated[int, Meta(gt=0)] = 4096
    images: bool = False


class JwtSettings(Section, frozen=True):
    issuer: str
    audience: str
    jwks_url: str
    subject: str  # the value of `claim` that means this peer
    claim: str = "sub"


class PeerSettings(Section, frozen=True):
    token_env: str = ""
    jwt: JwtSettings | None = None
    enabled: bool = True


class OAuthSettings(Section, frozen=True):
    token_url: str
    client_id: str
    client_secret_env: str
    scopes: list[str] = []


class RemoteSettings(Section, frozen=True):
    url: str
    token_env: str = ""
    api_key_header: str = ""  # send the token in this header, not as a bearer
    oauth: OAuthSettings | None = None
    enabled: bool = True
    timeout_ms: Limit = 50_000
    disabled_skills: list[str] = []
    allow_origins: list[str] = []
    max_rounds: Limit = 10
    refresh_ms: Limit = 300_000
    max_reply_bytes: Limit = 64 << 20
    pinned_keys: list[dict[str, Any]] = []  # public JWKs; with any, the card must be signed by one


class TlsSettings(Section, frozen=True):
    cert_file: str
    key_file: str


class Settings(Section, frozen=True):
    listen: str = "127.0.0.1:9900"
    admin_listen: str = "127.0.0.1:9901"
    grpc_listen: str = ""
    grpc_public_address: str = ""  # host:port on the card; empty: the card's host with grpcListen's port
    public_url: str = ""
    base_path: str = "/a2a"
    tls: TlsSettings | None = None
    sign_cards: bool = True
    store: str = ""
    max_runtimes: Limit = 8
    heartbeat_ms: Limit = 2500
    shutdown_grace_ms: Limit = 30_000
    stall_timeout_ms: Limit = 30_000  # an upload or a reader that makes no progress for this long is dropped
    retention_days: Annotated[float, Meta(ge=0, le=1e6)] = 0
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    providers: dict[str, ProviderSettings] = {}
    peers: dict[str, PeerSettings] = {}
    agents: dict[str, AgentSettings] = {}
    remotes: dict[str, RemoteSettings] = {}

    def default_agent(self) -> str | None:
        """The agent served at the bare base path and at the origin's well-known card."""
        if DEFAULT_AGENT in self.agents:
            return DEFAULT_AGENT
        return next(iter(self.agents)) if len(self.agents) == 1 else None

    def credential_names(self) -> list[str]:
        """The name of each credential that a key refers to, once for each reference."""
        names = [peer.token_env for peer in self.peers.values()]
        names += [provider.token_env for provider in self.providers.values()]
        for remote in self.remotes.values():
            names += [remote.token_env, remote.oauth.client_secret_env if remote.oauth else ""]
        return [name for name in names if name]
