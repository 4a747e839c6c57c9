"""The top level of the config file."""

from collections.abc import Collection
from typing import Annotated, Literal

from msgspec import Meta

from dsh_a2a.config.declaration import Section, setting, texts_of

from .agents import AgentSettings
from .models import PriceSettings, ProviderSettings
from .peers import PeerSettings
from .tools import McpServerSettings, RemoteSettings, RepositorySettings, ServiceSettings
from .values import DEFAULT_AGENT, Limit


class TlsSettings(Section, frozen=True):
    cert_file: str = setting(
        ("Certificate file", "证书文件"), details="This PEM file holds the certificate.", kind="file"
    )
    key_file: str = setting(("Key file", "私钥文件"), details="This PEM file holds the private key.", kind="file")


class Settings(Section, frozen=True):
    public_url: str = setting(
        ("Public URL", "对外 URL"),
        default="",
        help=(
            "Cards tell callers to use this URL. If it is empty, they name the address that was asked.",
            "卡片中告知调用方的地址。留空则使用请求中的地址。",
        ),
        details="This is the URL at which peers reach the server, with or without `basePath`.",
        kind="base-url",
        example="https://agents.example.com",
    )
    listen: str = setting(
        ("Listen on", "监听地址"),
        default="127.0.0.1:9900",
        help=("Peers connect to this host:port.", "调用方连接到此 host:port。"),
        details="The A2A listener is at this address, unless `--listen` gives another. Port 0 picks a free port.",
        kind="address",
        needs_restart=True,
    )
    max_runtime_memory_bytes: Limit | None = setting(
        ("Memory for all DSH processes, in bytes", "所有 DSH 进程的内存上限（字节）"),
        default=None,
        help=(
            "If this is not set, it is half of what the machine or the container has. 0 means no limit.",
            "未设置时为本机或容器内存的一半。0 表示不限。",
        ),
        details="All jails together may take this much [memory](../topics/dsh-agents.md#capacity).",
    )
    max_runtimes: Limit = setting(
        ("DSH processes at once", "DSH 进程数上限"),
        default=0,
        help=(
            "One DSH process serves one peer of one agent. With 0, as many run as fit in their memory.",
            "每个进程服务一个智能体的一个调用方。0 表示只受内存上限约束。",
        ),
        details="This many DSH processes may run at once.",
    )
    spare_runtimes: Annotated[int, Meta(ge=0, le=1000)] = setting(
        ("Spare DSH processes", "备用 DSH 进程数"),
        default=1,
        help=(
            "A peer that has no process takes a spare one, and need not wait for a boot. 0 means none.",
            "没有进程的调用方直接使用备用进程，无需等待启动。0 表示不保留。",
        ),
        details="This many DSH processes are booted ahead for each agent that has had a task in the last hour.",
    )
    retention_days: Annotated[float, Meta(ge=0, le=1e6)] = setting(
        ("Days to keep ended tasks", "已结束任务的保留天数"),
        default=0,
        help=(
            "Older tasks are deleted, with their files. 0 keeps them all.",
            "更早的任务及其文件会被删除。0 表示全部保留。",
        ),
        details="Ended tasks and their conversations are [kept](limits.md#retention) for this many days.",
    )
    audit_retention_days: Annotated[float, Meta(ge=0, le=1e6)] = setting(
        ("Days to keep the audit trail", "审计记录的保留天数"),
        default=0,
        help=("Older entries are deleted. 0 deletes none for its age.", "更早的记录会被删除。0 表示不按时间删除。"),
        details="The [audit trail](../how-to/monitoring.md#the-audit-trail) is kept for this many days.",
    )

    base_path: str = setting(
        ("Base path", "基础路径"), default="/a2a", details="The agents are served under this path.", advanced=True
    )
    admin_listen: str = setting(
        ("Admin address", "管理端地址"),
        default="127.0.0.1:9901",
        help=("It must be a loopback host:port, and the panel is served there.", "本面板使用的回环地址 host:port。"),
        details="The admin listener, with the admin API and the metrics, is at this address.",
        kind="address",
        advanced=True,
        needs_restart=True,
    )
    metrics_listen: str = setting(
        ("Metrics address", "指标监听地址"),
        default="",
        help=(
            "Its token is the credential A2A_METRICS_TOKEN. If this is empty, only the admin address has the metrics.",
            "令牌为凭据 A2A_METRICS_TOKEN。留空则只有管理端地址提供指标。",
        ),
        details="The [metrics](../how-to/monitoring.md#metrics), and nothing else, are served at this host:port.",
        kind="address",
        advanced=True,
        needs_restart=True,
    )
    trusted_proxies: list[str] = setting(
        ("Trusted proxies", "受信任的代理"),
        default=[],
        help=(
            "Give addresses or networks. Each proxy must add its caller's address to X-Forwarded-For.",
            "填写地址或网段。每个代理都必须把其调用方的地址追加到 X-Forwarded-For。",
        ),
        details="For a request from one of these, the audit trail has [the caller's "
        "address](../how-to/monitoring.md#behind-a-proxy).",
        example="10.0.1.0/24",
        advanced=True,
        audited=True,
    )
    grpc_listen: str = setting(
        ("gRPC address", "gRPC 监听地址"),
        default="",
        help=("If this is empty, gRPC is not served.", "留空则不启用 gRPC。"),
        details="gRPC is served at this host:port.",
        kind="address",
        advanced=True,
        needs_restart=True,
    )
    grpc_public_address: str = setting(
        ("gRPC address on cards", "卡片上的 gRPC 地址"),
        default="",
        details="Cards name this host:port for gRPC. If it is empty, they name their own host with the port of "
        "`grpcListen`.",
        kind="address",
        advanced=True,
    )
    store: str = setting(
        ("Store", "存储"),
        default="",
        help=(
            "This is a PostgreSQL URL. If it is empty, SQLite in the home is used. "
            "To move your data there, run dsh-a2a store copy.",
            "PostgreSQL URL。留空则使用主目录下的 SQLite。迁移数据需运行 dsh-a2a store copy。",
        ),
        example="postgresql://a2a@db/a2a",
        wide=True,
        advanced=True,
        needs_restart=True,
    )
    heartbeat_ms: Limit = setting(
        ("Heartbeat of streams", "流的心跳间隔"),
        default=2500,
        help=("With 0, no heartbeat is sent.", "0 表示不发送。"),
        details="A quiet stream gets a keep-alive comment this often.",
        unit="ms",
        advanced=True,
    )
    shutdown_grace_ms: Limit = setting(
        ("Time for tasks to end at shutdown", "停机时等待任务结束的时间"),
        default=30_000,
        details="Running tool calls and Python executors get this long to end after SIGTERM. DSH tasks then carry on "
        "after the restart.",
        unit="ms",
        advanced=True,
    )
    stall_timeout_ms: Limit = setting(
        ("Drop a stalled connection after", "断开停滞连接的时间"),
        default=30_000,
        help=("With 0, no connection is dropped.", "0 表示不断开。"),
        details="A reader that takes nothing for this long is dropped. The time also [bounds "
        "uploads](protocol.md#limits-on-a-request).",
        unit="ms",
        advanced=True,
    )
    log_level: Literal["debug", "info", "warning", "error"] = setting(
        ("Log level", "日志级别"),
        default="info",
        details="The log leaves out whatever is below this level.",
        advanced=True,
    )
    tls: TlsSettings | None = setting(
        ("Serve HTTPS", "启用 HTTPS"),
        default=None,
        details="With this section, HTTP, gRPC and `metricsListen` use TLS. When the files are renewed, their "
        "new contents are taken up at once.",
        advanced=True,
        needs_restart=True,
    )
    protocol_versions: list[str] = setting(
        ("A2A versions", "A2A 版本"),
        default_factory=lambda: ["1.0", "0.3"],
        help=("Without 0.3, callers that speak it are refused.", "不含 0.3 时，使用该版本的调用方会被拒绝。"),
        details='These [versions](protocol.md#a2a-03) are served. The value is `["1.0", "0.3"]` or `["1.0"]`.',
        example="1.0",
        advanced=True,
        audited=True,
    )
    sign_cards: bool = setting(
        ("Sign cards", "为卡片签名"),
        default=True,
        details="With `true`, cards are [signed](protocol.md#signatures).",
        advanced=True,
    )

    peers: dict[str, PeerSettings] = setting(
        ("Peers", "调用方"),
        default={},
        details="A peer is a team or a system that calls your agents. Each needs a token or a JWT of its own.",
    )
    agents: dict[str, AgentSettings] = setting(
        ("Agents", "智能体"),
        default={},
        details="An agent is what peers call. The one named `default`, or the only one, is also served at `basePath`.",
    )
    providers: dict[str, ProviderSettings] = setting(
        ("Providers", "模型提供方"),
        default={},
        details="A provider is a model endpoint besides the built-in `deepseek-official`.",
    )
    prices: dict[str, PriceSettings] = setting(
        ("Prices", "价格"),
        default={},
        details="A price says [what a model costs](../how-to/costs.md). Its name is an agent's `model`.",
    )
    remotes: dict[str, RemoteSettings] = setting(
        ("Remotes", "远端"),
        default={},
        details="A remote is another A2A agent that [your agents may call](../how-to/remotes.md).",
    )
    repositories: dict[str, RepositorySettings] = setting(
        ("Repositories", "代码仓库"),
        default={},
        details="A repository is a git repository that your agents may work on.",
    )
    mcp_servers: dict[str, McpServerSettings] = setting(
        ("MCP servers", "MCP 服务器"),
        default={},
        details="An MCP server has [tools that the host calls for your agents](../how-to/mcp-servers.md).",
    )
    services: dict[str, ServiceSettings] = setting(
        ("Services", "服务"),
        default={},
        details="A service is a package mirror or another HTTP server that a jail reaches while the host holds its "
        "credential.",
    )

    def default_agent(self, names: Collection[str] | None = None) -> str | None:
        """Which of the agents, or of `names`, is served at the bare base path and the origin's well-known card."""
        names = self.agents if names is None else names
        if DEFAULT_AGENT in names:
            return DEFAULT_AGENT
        return next(iter(names)) if len(names) == 1 else None

    def listeners(self) -> dict[str, str]:
        """By key, each address that the server listens on."""
        addresses = {
            "listen": self.listen,
            "adminListen": self.admin_listen,
            "grpcListen": self.grpc_listen,
            "metricsListen": self.metrics_listen,
        }
        return {key: address for key, address in addresses.items() if address}

    def credential_names(self) -> list[str]:
        """The name of each credential that a key refers to, once for each reference."""
        return list(texts_of(self, "credential"))
