"""What the host lends an agent: remotes, repositories, MCP servers and services."""

from typing import Any

from dsh_a2a.config.declaration import Section, setting

from .values import NO_LIMIT, Limit, Positive


class OAuthSettings(Section, frozen=True):
    token_url: str = setting(
        ("Token URL", "令牌端点 URL"), details="Access tokens are fetched from this URL.", kind="url"
    )
    client_id: str = setting(("Client id", "客户端 ID"), details="This is the client's id.")
    client_secret_env: str = setting(
        ("Name of the secret's credential", "客户端密钥的凭据名"),
        details="This names the credential that holds the client's secret.",
        kind="credential",
        sent_to=("tokenUrl", "url"),
    )
    scopes: list[str] = setting(("Scopes", "权限范围"), default=[], details="These scopes are asked for.")
    audience: str = setting(
        ("Audience", "受众"),
        default="",
        help=("Auth0 needs one: the identifier of the remote's API.", "Auth0 需要此项，即远端 API 的标识符。"),
        details="A token is asked for this audience.",
    )


class RemoteSettings(Section, frozen=True):
    url: str = setting(
        ("URL", "URL"),
        help=("Give the agent's address, or its card's.", "远端智能体或其卡片的地址。"),
        details="The remote's [card is found](client.md#connecting) from this origin, prefix or endpoint.",
        kind="url",
        example="https://agents.example.com/a2a/translator",
        wide=True,
    )
    enabled: bool = setting(("Enabled", "启用"), default=True, details="With `false`, no agent can call the remote.")
    timeout_ms: Limit = setting(
        ("Wait for a reply", "等待回复"),
        default=50_000,
        help=NO_LIMIT,
        details="A tool call waits this long for a reply before it returns a [handle](../how-to/remotes.md).",
        unit="ms",
        advanced=True,
    )
    refresh_ms: Limit = setting(
        ("Read the card again every", "重新读取卡片的间隔"),
        default=300_000,
        help=("With 0, the card is read again only on request.", "0 表示仅手动刷新。"),
        details="The card is fetched this often.",
        unit="ms",
        advanced=True,
    )
    max_rounds: Limit = setting(
        ("Rounds in a conversation", "每次对话的轮数"),
        default=10,
        help=NO_LIMIT,
        details="This many questions of one remote task may be answered.",
        advanced=True,
    )
    max_reply_bytes: Limit = setting(
        ("Size of a reply", "回复大小"),
        default=64 << 20,
        help=NO_LIMIT,
        details="One answer may be this large, and so may the files that it names by URL.",
        unit="bytes",
        advanced=True,
    )
    streaming: bool = setting(
        ("Ask for a stream", "使用流式响应"),
        default=True,
        help=("Switch this off if a proxy buffers or cuts streams.", "若代理会缓冲或中断流，请关闭此项。"),
        details="With `false`, the remote's task is polled, even if its card offers streaming.",
        advanced=True,
    )
    disabled_skills: list[str] = setting(
        ("Skills to leave out", "不导入的技能"),
        default=[],
        help=("The skills with these ids get no tool.", "这些 ID 对应的技能不会成为工具。"),
    )
    allow_origins: list[str] = setting(
        ("Other origins that the card may name", "卡片可指向的其他源"),
        default=[],
        help=("These origins are sent the token too.", "令牌也会发给它们。"),
        details="The card may name these other origins, which may be private addresses.",
        kind="origin",
        example="https://api.example.com",
        advanced=True,
    )
    token_env: str = setting(
        ("Name of the token's credential", "令牌的凭据名"),
        default="",
        help=("This names a credential that already holds the token.", "适用于已存在于环境中的令牌。"),
        kind="credential",
        sent_to=("url",),
        advanced=True,
    )
    api_key_header: str = setting(
        ("Header for the token", "携带令牌的请求头"),
        default="",
        help=("If this is empty, the token is sent as a bearer token.", "留空则作为 Bearer 令牌发送。"),
        details="The token is sent in this header.",
        kind="header",
        example="X-API-Key",
        advanced=True,
    )
    oauth: OAuthSettings | None = setting(
        ("Sign in with OAuth client credentials", "使用 OAuth 客户端凭据登录"),
        default=None,
        details="With this section, the server signs in with OAuth client credentials.",
        advanced=True,
    )
    pinned_keys: list[dict[str, Any]] = setting(
        ("Pinned keys", "固定的公钥"),
        default=[],
        help=(
            "This is a JSON list of public JWKs. If it has any, the card must be signed by one.",
            "公钥 JWK 的 JSON 列表。填写后，卡片必须由其中之一签名。",
        ),
        advanced=True,
    )


class RepositorySettings(Section, frozen=True):
    url: str = setting(
        ("URL", "URL"),
        help=("Give an https or ssh URL, or a path on this machine.", "https 或 ssh 地址，或本机路径。"),
        details="The host fetches the repository from here.",
        example="https://git.example.com/team/app.git",
        wide=True,
    )
    ref: str = setting(
        ("Branch, tag or commit", "分支、标签或提交"),
        default="",
        help=("If this is empty, the default branch is used.", "留空则使用默认分支。"),
        details="A conversation begins from this branch, tag or commit, unless its caller sends `metadata.ref`.",
        example="main",
    )
    setup: str = setting(
        ("Set-up command", "初始化命令"),
        default="",
        help=("If it fails, so does the task.", "命令失败则任务失败。"),
        details="This shell command is run once in each new checkout, in the jail.",
        kind="paragraph",
    )
    publish: bool = setting(
        ("Agents may push a branch", "允许智能体推送分支"),
        default=False,
        details="With `true`, an agent can have the host push to the branch `a2a/<peer>/<conversation>`.",
        audited=True,
    )
    username: str = setting(
        ("User name", "用户名"),
        default="",
        help=("If this is empty, x-access-token is sent.", "留空则发送 x-access-token。"),
        details="Over https, the token is sent as this user's password.",
    )
    token_env: str = setting(
        ("Name of the token's credential", "令牌的凭据名"),
        default="",
        details="This names the credential that holds the token or password for https.",
        kind="credential",
        sent_to=("url",),
        advanced=True,
    )
    ssh_key_file: str = setting(
        ("SSH key file", "SSH 私钥文件"),
        default="",
        help=("If this is empty, ssh uses this account's own keys.", "留空则使用当前系统账号的密钥。"),
        details="This file holds the private key for ssh, with no passphrase.",
        kind="file",
        advanced=True,
    )
    ssh_known_hosts_file: str = setting(
        ("SSH known hosts file", "SSH known_hosts 文件"),
        default="",
        help=("If this is empty, ssh uses this account's own list.", "留空则使用当前系统账号的列表。"),
        details="This file holds the ssh server's public key. An unknown server is refused.",
        kind="file",
        advanced=True,
    )

    @property
    def transport(self) -> str:
        """As git reads the URL: its scheme, `ssh` for host:path, or `file` for a path."""
        if "://" in self.url:
            return self.url.partition("://")[0]
        return "ssh" if ":" in self.url.partition("/")[0] else "file"


class McpServerSettings(Section, frozen=True):
    url: str = setting(
        ("URL", "URL"),
        default="",
        help=("Give either this or a command.", "URL 与命令二选一。"),
        details="This is the server's streamable HTTP endpoint.",
        kind="url",
        example="https://tickets.example.com/mcp",
        wide=True,
    )
    command: list[str] = setting(
        ("Command", "命令"),
        default=[],
        help=("It runs on the host, outside any jail.", "它在主机上运行，不在沙箱内。"),
        details="This is a program that speaks MCP over stdio, and then its arguments.",
        kind="free",
    )
    enabled: bool = setting(("Enabled", "启用"), default=True, details="With `false`, no agent can use the server.")
    tools: list[str] | None = setting(
        ("Tools to offer", "提供的工具"),
        default=None,
        help=("If this is unset, they get all.", "不设置则提供全部工具。"),
        details="Agents get only these tools, named as the server names them.",
    )
    env: dict[str, str] = setting(
        ("Environment variables", "环境变量"),
        default={},
        help=("Put no secret here.", "请勿在此填写密钥。"),
        details="The command gets these environment variables.",
        kind="free",
        advanced=True,
    )
    credentials: list[str] = setting(
        ("Credentials for the command", "命令所需的凭据"),
        default=[],
        help=("The command gets each as an environment variable of that name.", "每个凭据以同名环境变量传给命令。"),
        details="These are the names of credentials.",
        kind="credential",
        sent_to=("command",),
    )
    token_env: str = setting(
        ("Name of the token's credential", "令牌的凭据名"),
        default="",
        help=("This names the credential that is sent to the URL.", "发送给该 URL 的凭据的名称。"),
        kind="credential",
        sent_to=("url",),
        advanced=True,
    )
    api_key_header: str = setting(
        ("Header for the token", "携带令牌的请求头"),
        default="",
        help=("If this is empty, the token is sent as a bearer token.", "留空则作为 Bearer 令牌发送。"),
        details="The token is sent in this header.",
        kind="header",
        example="X-API-Key",
        advanced=True,
    )
    timeout_ms: Positive = setting(
        ("Wait for a result", "等待结果"),
        default=120_000,
        details="A call waits this long for its result.",
        unit="ms",
        advanced=True,
    )
    start_timeout_ms: Positive = setting(
        ("Wait for a connection", "等待连接"),
        default=20_000,
        details="The server has this long to start or connect, and as long again to list its tools.",
        unit="ms",
        advanced=True,
    )
    idle_ttl_ms: Positive = setting(
        ("End an idle session after", "空闲会话的保留时间"),
        default=300_000,
        details="A peer's session ends when it has had no call for this long.",
        unit="ms",
        advanced=True,
    )
    max_sessions: Positive = setting(
        ("Sessions at once", "同时存在的会话数"),
        default=16,
        details="Peers have at most this many sessions with the server. With a command, each is a process.",
        advanced=True,
    )
    max_reply_bytes: Limit = setting(
        ("Size of a reply", "回复大小"),
        default=16 << 20,
        help=NO_LIMIT,
        details="One reply may be this large.",
        unit="bytes",
        advanced=True,
    )


class ServiceSettings(Section, frozen=True):
    url: str = setting(
        ("URL", "URL"),
        help=(
            "For a package mirror, give a path that holds both its index and its files.",
            "若是软件包镜像，请填写同时包含索引和文件的路径。",
        ),
        details="A jail reaches this URL and whatever lies beneath it, and nothing else on that server.",
        kind="base-url",
        example="https://mirror.example.com/pypi/",
        wide=True,
    )
    write: bool = setting(
        ("Agents may write", "允许智能体写入"),
        default=False,
        details="With `true`, the service is also sent POST, PUT, PATCH and DELETE.",
        audited=True,
    )
    username: str = setting(
        ("User name", "用户名"),
        default="",
        help=("If this is empty, the token is sent as a bearer token.", "留空则作为 Bearer 令牌发送。"),
        details="The token is sent as this user's password, with Basic authentication.",
    )
    token_env: str = setting(
        ("Name of the token's credential", "令牌的凭据名"),
        default="",
        details="This names the credential that holds the token or password, which needs 8 characters or more.",
        kind="credential",
        sent_to=("url",),
        advanced=True,
    )
    api_key_header: str = setting(
        ("Header for the token", "携带令牌的请求头"),
        default="",
        details="The token is sent in this header, in place of `Authorization`. It cannot go with `username`.",
        kind="header",
        example="X-API-Key",
        advanced=True,
    )
