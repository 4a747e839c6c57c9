"""Every key of the config file, with its default and its help. For a limit, 0 means off.

The panel and the reference page show the keys in this order. After a change here, write the page again:
`python -m dsh_a2a.config.description docs/reference/settings.md`.
"""

from typing import Annotated, Any, Literal

from msgspec import Meta

from .declaration import Group, Section, setting, texts_of

Limit = Annotated[int, Meta(ge=0, le=2**53)]
Positive = Annotated[int, Meta(gt=0)]
Money = Annotated[float, Meta(ge=0, le=1e9)]

NO_LIMIT = ("0 means no limit.", "0 表示不限。")

DEFAULT_AGENT = "default"
DEEPSEEK_PROVIDER = "deepseek-official"
DSH_EXECUTORS = frozenset({"session", "subagent"})
ANONYMOUS = "-anonymous-"  # the peer of callers without a credential; no configured name can start with a hyphen


class SkillSettings(Section, frozen=True):
    id: str = setting(
        ("Skill id", "技能 ID"), details="This names the skill, and no other skill of the agent may have it."
    )
    name: str = setting(("Skill name", "技能名称"), default="", details="This is the skill's name for people to read.")
    description: str = setting(
        ("What it does", "用途"), default="", details="This tells callers what the skill does.", kind="paragraph"
    )
    tags: list[str] = setting(("Tags", "标签"), default=[], details="These are keywords for the skill.")
    examples: list[str] = setting(
        ("Examples", "示例"), default=[], details="These are requests that the skill can handle."
    )
    input_modes: list[str] = setting(
        ("Media types taken", "接受的媒体类型"),
        default=[],
        details="These are the media types that the skill takes.",
        example="text/plain",
    )
    output_modes: list[str] = setting(
        ("Media types returned", "返回的媒体类型"),
        default=[],
        details="These are the media types that the skill returns.",
        example="text/plain",
    )


class OrganizationSettings(Section, frozen=True):
    organization: str = setting(("Organization", "组织"), details="This is the organization's name.", kind="free")
    url: str = setting(("Website", "网站"), details="This is the organization's website.", kind="url")


class ExtensionSettings(Section, frozen=True):
    uri: str = setting(("URI", "URI"), details="This identifies the extension.")
    required: bool = setting(
        ("Callers must ask for it", "调用方必须请求此扩展"),
        default=False,
        details="With `true`, callers must ask for the extension.",
    )
    description: str = setting(
        ("What it does", "用途"),
        default="",
        details="This tells callers how the agent uses the extension.",
        kind="paragraph",
    )
    params: dict[str, Any] = setting(
        ("Parameters", "参数"), default={}, help=("The parameters are a JSON object.", "一个 JSON 对象。")
    )


class CardSettings(Section, frozen=True):
    name: str = setting(
        ("Display name", "显示名称"),
        default="",
        help=(
            "The card shows this name. If it is empty, it shows the agent's.",
            "显示在卡片上。留空则使用智能体名称。",
        ),
    )
    description: str = setting(
        ("Description", "描述"),
        default="",
        help=("Callers read this to decide what to ask for.", "调用方据此判断可以请它做什么。"),
        details="This says what the agent does.",
        kind="paragraph",
    )
    version: str = setting(
        ("Version", "版本"),
        default="1.0.0",
        details="The card shows this version as it is written, so `1.10` needs no quotes.",
        group=Group.CARD,
    )
    public: bool = setting(
        ("Anyone may read the card", "任何人都可读取卡片"),
        default=True,
        help=("If this is off, reading the card takes a peer's token.", "否则需要调用方的令牌。"),
        details="With `true`, anyone may read the card.",
        group=Group.CARD,
    )
    documentation_url: str = setting(
        ("Documentation URL", "文档 URL"),
        default="",
        details="The card links to this page about the agent.",
        kind="url",
        group=Group.CARD,
    )
    icon_url: str = setting(
        ("Icon URL", "图标 URL"),
        default="",
        details="This is the URL of the agent's icon, or a `data:image/` URL.",
        group=Group.CARD,
    )
    input_modes: list[str] = setting(
        ("Media types taken", "接受的媒体类型"),
        default=[],
        help=("If the list is empty, the executor decides.", "留空则由执行器决定。"),
        details="These are the media types that the agent takes. A part of any other type is refused.",
        example="text/plain",
        group=Group.CARD,
    )
    output_modes: list[str] = setting(
        ("Media types returned", "返回的媒体类型"),
        default=[],
        details="These are the media types that the agent returns. If the list is empty, the executor decides.",
        example="text/plain",
        group=Group.CARD,
    )
    provider: OrganizationSettings | None = setting(
        ("Name an organization on the card", "在卡片上注明所属组织"),
        default=None,
        details="This names the organization that runs the agent.",
        group=Group.CARD,
    )
    skills: list[SkillSettings] = setting(
        ("Declared skills", "声明的技能"),
        default=[],
        help=("If you declare none, the skills come from the preset.", "未声明时，技能从预设派生。"),
        details="The card lists these skills, or one named `chat` if the agent has none at all.",
        group=Group.CARD,
    )
    extended_skills: list[SkillSettings] = setting(
        ("Skills shown only to peers", "仅向调用方展示的技能"),
        default=[],
        details="Only the extended card, which takes a token, shows these skills.",
        group=Group.CARD,
    )
    extensions: list[ExtensionSettings] = setting(
        ("Extensions", "扩展"), default=[], details="The card lists these A2A extensions.", group=Group.CARD
    )


class BudgetSettings(Section, frozen=True):
    tokens_per_peer_per_day: Limit = setting(
        ("Model tokens per peer per day", "每个调用方每天的 token 预算"),
        default=0,
        help=("The count starts again at midnight UTC. 0 means no limit.", "UTC 零点重置。0 表示不限。"),
        details="One peer may use this many model tokens a day with this agent.",
    )


class IsolationSettings(Section, frozen=True):
    allow_hosts: list[str] = setting(
        ("Hosts the jail may reach", "沙箱可访问的主机"),
        default=[],
        help=("If the list is empty, the jail has no network.", "留空则没有网络。"),
        details="The jail may reach these hosts. Each is a name, `*.suffix`, an address or a network, with an "
        "optional `:port`.",
        kind="host-rule",
        example="github.com\n*.example.com",
        audited=True,
    )
    sandbox: Literal["auto", "bubblewrap", "none"] = setting(
        ("Sandbox", "沙箱"),
        default="auto",
        help=(
            "Without a sandbox, a peer can do anything that this OS account can.",
            "不使用沙箱时，调用方可以做这个系统账号能做的任何事。",
        ),
        details="This chooses how the agent is confined. `auto` uses bubblewrap where it works, and elsewhere gives "
        "no shell or file tools. With `bubblewrap` the agent takes no task unless it works.",
        choices={
            "auto": ("bubblewrap if it works, else no shell or files", "优先 bubblewrap，否则禁用 shell 和文件"),
            "bubblewrap": ("bubblewrap only", "仅 bubblewrap"),
            "none": ("None", "不使用"),
        },
        audited=True,
    )
    workspace_mode: Literal["per-context", "per-peer", "shared"] = setting(
        ("Workspaces", "工作区"),
        default="per-context",
        help=("In a shared workspace, peers can read each other's files.", "共享工作区中，调用方可以读取彼此的文件。"),
        details="With `per-context` each peer has a workspace, and each new conversation works in a folder of its own "
        "in it. With `per-peer` a peer's conversations work in the workspace itself, and with `shared` all peers' do.",
        choices={
            "per-context": ("A folder for each conversation", "每个对话一个目录"),
            "per-peer": ("One for each peer", "每个调用方一个"),
            "shared": ("One, shared", "共享一个"),
        },
        audited=True,
    )
    mounts: list[str] = setting(
        ("Folders that the jail may read", "沙箱可读取的目录"),
        default=[],
        help=("Every peer of the agent can read them.", "该智能体的每个调用方都能读取。"),
        details="The jail sees each of these [folders or files](../how-to/toolchains.md) at its own path, read-only.",
        kind="path",
        example="/opt/python",
        audited=True,
    )
    env: dict[str, str] = setting(
        ("Environment of its commands", "命令的环境变量"),
        default={},
        help=("Peers can read the values, so put no secret here.", "调用方可以读取这些值，请勿填写密钥。"),
        details="The agent's commands get these variables. In `PATH`, `$PATH` stands for the usual folders.",
        kind="free",
        columns=(("Name", "名称"), ("Value", "值")),
    )
    max_processes: Limit = setting(
        ("Processes in a jail", "每个沙箱的进程数"),
        default=512,
        help=NO_LIMIT,
        details="One jail may hold this many processes.",
    )
    max_memory_bytes: Limit | None = setting(
        ("Memory in a jail", "每个沙箱的内存"),
        default=None,
        help=(
            "By default it is a quarter of the machine's memory, or up to a third to reach 2 GiB. 0 means no limit.",
            "默认为本机内存的四分之一；不足 2 GiB 时取 2 GiB，但最多为本机内存的三分之一。0 表示不限。",
        ),
        details="One jail may hold this much memory, with DSH and the files in `/tmp`. Past it, the largest command is "
        "killed.",
        unit="bytes",
    )
    max_tmp_bytes: Limit = setting(
        ("Temporary space in a jail", "每个沙箱的临时空间"),
        default=1 << 30,
        help=NO_LIMIT,
        details="This is the size of a jail's `/tmp`.",
        unit="bytes",
    )
    max_disk_bytes: Limit | None = setting(
        ("Disk space for each peer", "每个调用方的磁盘空间"),
        default=None,
        help=(
            "If it is not set, it follows from the size of the disk. 0 means no limit.",
            "未设置时根据磁盘大小确定。0 表示不限。",
        ),
        details="One peer's workspace, histories, delivered files and stored tasks may take "
        "[this much](limits.md#disk) together, with any executor.",
        unit="bytes",
    )
    workspace_root: str = setting(
        ("Workspace folder", "工作区根目录"),
        default="",
        help=("If this is empty, the workspaces folder in the home is used.", "留空则使用主目录下的 workspaces。"),
        details="This folder holds the workspaces. Each is `<root>/<agent>/<peer>`, or `<root>/<agent>` if shared.",
        kind="created-folder",
        wide=True,
    )
    peer_workspaces: dict[str, str] = setting(
        ("Workspaces of particular peers", "指定调用方的工作区"),
        default={},
        details="This maps a peer's name to another folder for its workspace, in which all its conversations work.",
        kind="created-folder",
        refers_to="peers",
        columns=(("Peer", "调用方"), ("Folder", "目录")),
    )


class PushSettings(Section, frozen=True):
    enabled: bool = setting(
        ("Send push notifications", "发送推送通知"),
        default=True,
        details="With `false`, peers cannot register webhooks.",
        wide=True,
    )
    allow_hosts: list[str] = setting(
        ("Private hosts that may receive them", "可接收推送的内网主机"),
        default=[],
        help=("Public hosts may always receive webhooks.", "公网主机始终可以接收。"),
        details="These private hosts, written as in `isolation.allowHosts`, may receive webhooks.",
        kind="host-rule",
        example="hooks.internal:8443",
        audited=True,
    )
    max_attempts: Limit = setting(
        ("Attempts before giving up", "放弃前的尝试次数"),
        default=20,
        help=NO_LIMIT,
        details="A webhook is abandoned after this many failures in a row.",
    )
    timeout_ms: Positive = setting(
        ("Time for one attempt", "单次尝试的超时"),
        default=15_000,
        details="One delivery may take this long. It must be above 0.",
        unit="ms",
    )
    retry_delay_ms: Positive = setting(
        ("First delay before a retry", "首次重试的间隔"),
        default=1000,
        help=("The delay doubles after each failure.", "每失败一次翻倍。"),
        details="A failed delivery is first tried again after this delay, which must be above 0.",
        unit="ms",
    )


class AgentSettings(Section, frozen=True):
    card: CardSettings = setting(("Card", "卡片"), default_factory=CardSettings)
    executor: str = setting(
        ("Executor", "执行器"),
        default="session",
        help=(
            "The executors session and subagent run DSH, and echo repeats the message.",
            "session 和 subagent 运行 DSH；echo 原样返回消息。",
        ),
        details="This names what runs the agent's tasks. For a function of your own, write `package.module:function`.",
        suggestions=("session", "subagent", "echo"),
        example="package.module:function",
        audited=True,
    )
    preset: str = setting(
        ("Preset", "预设"),
        default="standard",
        help=("A preset is DSH's set of instructions, tools and skills.", "DSH 的一套指令、工具和技能。"),
        details="This names the agent's preset.",
        audited=True,
    )
    model: str = setting(
        ("Model", "模型"),
        default="deepseek-flash",
        details="This is the model that the provider is asked for.",
        suggestions=("deepseek-flash", "deepseek-v4-pro"),
    )
    instructions: str = setting(
        ("Instructions", "指令"),
        default="",
        help=("A peer cannot change them, but may learn what they say.", "调用方无法修改，但可能得知其内容。"),
        details="This text is added to the system prompt of the agent's preset.",
        kind="paragraph",
    )
    trusted_peers: list[str] | None = setting(
        ("Peers that may call it", "允许调用它的调用方"),
        default=None,
        details="These peers may call the agent. If the key is absent every peer may, and with `[]` nobody may.",
        refers_to="peers",
        audited=True,
    )
    remotes: list[str] = setting(
        ("Remotes that it may call", "允许它调用的远端"),
        default=[],
        details="The agent may call these remotes.",
        refers_to="remotes",
        audited=True,
    )
    mcp_servers: list[str] = setting(
        ("MCP servers that it may use", "允许它使用的 MCP 服务器"),
        default=[],
        details="The agent gets the tools of these [MCP servers](../how-to/mcp-servers.md).",
        refers_to="mcpServers",
        audited=True,
    )
    repositories: list[str] = setting(
        ("Repositories that it works on", "它处理的代码仓库"),
        default=[],
        help=("Every peer of the agent can read them.", "该智能体的每个调用方都能读取这些仓库。"),
        details="Each conversation gets a checkout of these repositories.",
        refers_to="repositories",
        audited=True,
    )
    services: list[str] = setting(
        ("Services that it may reach", "允许它访问的服务"),
        default=[],
        help=("Every peer of the agent can use them.", "该智能体的每个调用方都能使用这些服务。"),
        details="The agent's jail reaches each of these services as `http://<name>.a2a/`.",
        refers_to="services",
        audited=True,
    )

    approvals: list[str] = setting(
        ("Tools that wait for approval", "需要审批的工具"),
        default=[],
        help=("Naming bash covers every tool that runs code.", "填写 bash 即涵盖所有会运行代码的工具。"),
        details="A call to one of these tools waits for the operator. Each entry must [match a tool of the "
        "agent](../topics/security.md#approvals).",
        example="bash",
        group=Group.SAFETY,
        audited=True,
    )
    web_search: bool = setting(
        ("Search the web", "搜索网页"),
        default=False,
        help=("Only DeepSeek's own models can search.", "仅 DeepSeek 自己的模型支持搜索。"),
        details="With `true`, the agent may search the whole web, whatever `isolation.allowHosts` says.",
        group=Group.SAFETY,
        audited=True,
    )
    isolation: IsolationSettings = setting(("Isolation", "隔离"), default_factory=IsolationSettings, group=Group.SAFETY)
    anonymous: bool = setting(
        ("Accept callers without a token", "接受没有令牌的调用"),
        default=False,
        help=(
            "Callers without a token get no shell, files, remotes or push.",
            "匿名调用不能使用 shell、文件、远端和推送。",
        ),
        details="With `true`, callers need no token. That is refused together with `remotes`, `mcpServers`, "
        "`sandbox: none`, a "
        "shared workspace or a private card.",
        group=Group.SAFETY,
        audited=True,
    )
    redact_key_shapes: bool = setting(
        ("Hide text that looks like a key", "隐藏形似密钥的文本"),
        default=False,
        help=("Configured secrets are always hidden.", "已配置的密钥始终会被隐藏。"),
        details="With `true`, words that have the prefix and length of a common API key are hidden in outgoing text.",
        group=Group.SAFETY,
    )

    budget: BudgetSettings = setting(("Budget", "预算"), default_factory=BudgetSettings, group=Group.LIMITS)
    rate_limit_per_minute: Limit = setting(
        ("Messages per peer per minute", "每个调用方每分钟的消息数"),
        default=600,
        help=NO_LIMIT,
        details="Each peer may send this many messages a minute, and make ten times as many reads. Cancelling is "
        "exempt.",
        group=Group.LIMITS,
    )
    max_concurrent_tasks: Limit = setting(
        ("Tasks per peer at once", "每个调用方的并发任务数"),
        default=32,
        help=("Queued tasks count. 0 means no limit.", "含排队中的任务。0 表示不限。"),
        details="Each peer may have this many tasks at once.",
        group=Group.LIMITS,
    )
    max_open_requests: Limit = setting(
        ("Open requests per peer", "每个调用方的未结束请求数"),
        default=256,
        help=("Streams and blocking sends count. 0 means no limit.", "含流式和阻塞请求。0 表示不限。"),
        details="Each peer may have this many requests open on each replica.",
        group=Group.LIMITS,
    )
    max_context_turns: Limit = setting(
        ("Messages in a context", "每个上下文的消息数"),
        default=100,
        help=NO_LIMIT,
        details="One context takes this many messages.",
        group=Group.LIMITS,
    )
    max_resident_contexts: Limit = setting(
        ("Contexts kept in memory", "常驻内存的上下文数"),
        default=0,
        help=(
            "Contexts beyond this number resume from disk. With 0, as many stay as fit in memory.",
            "其余的从磁盘恢复。0 表示只受内存约束。",
        ),
        details="The agent keeps the sessions of this many contexts in memory.",
        group=Group.LIMITS,
    )
    max_hops: Limit = setting(
        ("Hops between agents", "智能体之间的转发次数"),
        default=5,
        help=(
            "This stops agents that call each other in a loop. 0 means no limit.",
            "防止智能体循环互调。0 表示不限。",
        ),
        details="A message may have been passed on by this many agents.",
        group=Group.LIMITS,
    )
    max_output_bytes: Limit = setting(
        ("Output of a task", "每个任务的输出大小"),
        default=64 << 20,
        help=("Files served by URL do not count. 0 means no limit.", "不含通过 URL 提供的文件。0 表示不限。"),
        details="One task may put out this much.",
        unit="bytes",
        group=Group.LIMITS,
    )

    task_timeout_ms: Limit = setting(
        ("Running time of a task", "任务运行时长"),
        default=3_600_000,
        help=NO_LIMIT,
        details="A task may run for this long in all. One that has been down for longer is not resumed.",
        unit="ms",
        group=Group.TIMEOUTS,
    )
    input_timeout_ms: Limit = setting(
        ("Wait for a peer's answer", "等待调用方回答"),
        default=86_400_000,
        help=("After this wait the task fails. 0 means no limit.", "超时后任务失败。0 表示不限。"),
        details="The agent's question waits this long for the peer's answer.",
        unit="ms",
        group=Group.TIMEOUTS,
    )
    approval_timeout_ms: Limit = setting(
        ("Wait for your approval", "等待审批"),
        default=900_000,
        help=("After this wait the tool call is denied. 0 means no limit.", "超时视为拒绝。0 表示不限。"),
        details="A tool call waits this long for the operator's approval.",
        unit="ms",
        group=Group.TIMEOUTS,
    )
    context_idle_ttl_ms: Limit = setting(
        ("Release an idle session after", "空闲会话的释放时间"),
        default=1_800_000,
        help=("The session's history is kept. 0 means never.", "历史记录会保留。0 表示不释放。"),
        details="A session leaves memory once it has been idle for this long.",
        unit="ms",
        group=Group.TIMEOUTS,
    )
    block_timeout_ms: Limit = setting(
        ("Hold a blocking send for", "阻塞请求的最长等待"),
        default=0,
        help=(
            "After this wait the caller gets the unfinished task. 0 means no limit.",
            "超时后返回尚未完成的任务。0 表示不限。",
        ),
        details="A blocking send waits this long for its task.",
        unit="ms",
        group=Group.TIMEOUTS,
    )
    send_mode: Literal["block", "immediate"] = setting(
        ("A send with no configuration", "未带 configuration 的请求"),
        default="block",
        details="This decides whether a send that has no `configuration` waits for its task or returns at once.",
        choices={"block": ("Waits for the task", "等待任务结束"), "immediate": ("Returns at once", "立即返回")},
        group=Group.TIMEOUTS,
    )

    provider: str = setting(
        ("Model provider", "模型提供方"),
        default=DEEPSEEK_PROVIDER,
        details="This is the built-in provider, or a name under `providers`.",
        refers_to="providers",
        suggestions=(DEEPSEEK_PROVIDER,),
        group=Group.EXECUTION,
    )
    subagent_provider: str = setting(
        ("Subagent provider", "子智能体提供方"),
        default="spawn",
        help=(
            "With spawn a subagent starts afresh, and with fork it inherits the history.",
            "spawn 从头开始；fork 继承历史。",
        ),
        details="This chooses what a subagent knows when it starts. It always gets the context's messages and "
        "answers, and with `fork` also the tool steps.",
        suggestions=("spawn", "fork"),
        group=Group.EXECUTION,
    )
    instructions_file: str = setting(
        ("File of instructions", "指令文件"),
        default="",
        details="This file's text is added to the system prompt, before `instructions`. It may hold 256 KiB.",
        kind="file",
        group=Group.EXECUTION,
    )
    skill_dirs: list[str] = setting(
        ("Skill folders", "技能目录"),
        default=[],
        details="These folders hold skills. The agent can read them for every peer.",
        kind="folder",
        group=Group.EXECUTION,
    )
    patches: list[str] = setting(
        ("DSH patch files", "DSH 补丁文件"),
        default=[],
        details="These DSH patch files are applied to the agent's runtime.",
        kind="file",
        group=Group.EXECUTION,
    )
    skill_executors: dict[str, str] = setting(
        ("Executors of particular skills", "指定技能的执行器"),
        default={},
        details="This maps a skill's id to an executor, for each skill that needs another.",
        columns=(("Skill id", "技能 ID"), ("Executor", "执行器")),
        group=Group.EXECUTION,
    )
    enabled: bool = setting(
        ("Enabled", "启用"), default=True, details="With `false`, the agent is not served.", group=Group.EXECUTION
    )
    deduplicate: bool = setting(
        ("Run a retried message once", "重试的消息只执行一次"),
        default=True,
        details="With `true`, a repeated message gives the task that it gave before.",
        group=Group.EXECUTION,
    )

    push: PushSettings = setting(("Push notifications", "推送通知"), default_factory=PushSettings, group=Group.PUSH)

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
    base_url: str = setting(
        ("Base URL", "基础 URL"),
        help=("Use the one that the provider's own documentation gives.", "请使用提供方文档给出的地址。"),
        details="Model calls go to this URL. It may have a query, such as Azure's `?api-version=`.",
        kind="url",
        example="http://127.0.0.1:8080/v1",
        wide=True,
    )
    token_env: str = setting(
        ("Name of the key's credential", "密钥的凭据名"),
        default="",
        help=(
            "This names the credential that holds the key. It is never the key itself.",
            "适用于已存在于环境中的密钥。这里填名称，不要填密钥本身。",
        ),
        kind="credential",
        sent_to=("baseUrl",),
        example="MY_SERVICE_KEY",
        wide=True,
    )
    context_window: Positive | None = setting(
        ("Context window, in tokens", "上下文窗口（token）"),
        default=None,
        details="The model's context holds this many tokens. Without it, [the vendor's usual size]"
        "(../how-to/providers.md#the-context-window) is taken.",
    )
    max_tokens: Positive | None = setting(
        ("Longest reply, in tokens", "回复上限（token）"),
        default=None,
        details="One reply may have this many tokens, its thinking included. Without it, the vendor's usual limit is "
        "taken, up to a quarter of the window.",
    )
    images: bool = setting(("Takes images", "支持图片"), default=False, details="With `true`, the model takes images.")
    reasoning_effort: Literal["auto", "none", "minimal", "low", "medium", "high", "xhigh", "max"] = setting(
        ("Reasoning effort", "推理强度"),
        default="auto",
        details="The model is asked to think this hard. With `auto` it is not asked, and does as it does by default.",
        choices={
            "auto": ("The model's default", "模型默认"),
            "none": ("None", "不推理"),
            "minimal": ("Minimal", "最低"),
            "low": ("Low", "低"),
            "medium": ("Medium", "中"),
            "high": ("High", "高"),
            "xhigh": ("Very high", "很高"),
            "max": ("The most", "最高"),
        },
    )
    vendor: Literal[
        "auto", "openai", "azure", "anthropic", "gemini", "openrouter", "qwen", "deepseek", "vllm", "other"
    ] = setting(
        ("Vendor", "厂商"),
        default="auto",
        help=("Name it for vLLM, or behind a proxy of your own.", "使用 vLLM 或自建代理时请指定。"),
        details="This is whose service the endpoint is. `auto` goes by its host.",
        choices={
            "auto": ("By the URL", "根据 URL 判断"),
            "openai": ("OpenAI", "OpenAI"),
            "azure": ("Azure OpenAI", "Azure OpenAI"),
            "anthropic": ("Anthropic", "Anthropic"),
            "gemini": ("Gemini", "Gemini"),
            "openrouter": ("OpenRouter", "OpenRouter"),
            "qwen": ("Alibaba's Qwen", "通义千问"),
            "deepseek": ("DeepSeek", "DeepSeek"),
            "vllm": ("vLLM", "vLLM"),
            "other": ("Another", "其他"),
        },
        advanced=True,
    )
    api: Literal["auto", "openai-completions", "openai-responses", "anthropic-messages"] = setting(
        ("API", "API"),
        default="auto",
        details="This is the API that the endpoint speaks. `auto` means `openai-completions`, unless the URL is "
        "`https://api.anthropic.com` or ends in `/anthropic`, `/messages` or `/responses`.",
        choices={
            "auto": ("By the URL", "根据 URL 判断"),
            "openai-completions": ("OpenAI chat completions", "OpenAI Chat Completions"),
            "openai-responses": ("OpenAI responses", "OpenAI Responses"),
            "anthropic-messages": ("Anthropic messages", "Anthropic Messages"),
        },
        advanced=True,
    )
    api_key_header: str = setting(
        ("Header for the key", "携带密钥的请求头"),
        default="",
        details="The key is sent in this header, in place of the vendor's usual one.",
        kind="header",
        example="X-API-Key",
        advanced=True,
    )
    headers: dict[str, str] = setting(
        ("Other headers", "其他请求头"),
        default={},
        help=("They are stored in the config, so put no secret here.", "它们保存在配置文件中，请勿填写密钥。"),
        details="The host adds these headers to each call.",
        kind="free",
        columns=(("Name", "名称"), ("Value", "值")),
        advanced=True,
    )
    max_retries: Limit = setting(
        ("Retries of a failed call", "调用失败后的重试次数"),
        default=5,
        details="A call that fails for a passing reason is tried again this many times.",
        advanced=True,
    )
    timeout_ms: Positive = setting(
        ("Longest silence", "最长静默时间"),
        default=240_000,
        details="A call is given up when the model has sent nothing for this long, and is then tried once more.",
        unit="ms",
        advanced=True,
    )


class PriceSettings(Section, frozen=True, kw_only=True):
    input: Money = setting(("Input", "输入"), details="A million tokens of input cost this much.")
    output: Money = setting(("Output", "输出"), details="A million tokens of output or reasoning cost this much.")
    cached_input: Money | None = setting(
        ("Cached input", "缓存命中的输入"),
        default=None,
        help=("If this is not set, it is the price of input.", "未设置时按输入价格计算。"),
        details="A million tokens of input that the provider reads from its cache cost this much.",
    )
    cache_write: Money | None = setting(
        ("Input written to the cache", "写入缓存的输入"),
        default=None,
        help=("If this is not set, it is the price of input.", "未设置时按输入价格计算。"),
        details="A million tokens of input that the provider writes to its cache cost this much.",
    )


class JwtSettings(Section, frozen=True, kw_only=True):
    issuer: str = setting(("Issuer", "签发方"), details="A JWT must come from this issuer.")
    audience: str = setting(("Audience", "受众"), details="A JWT must be meant for this audience.")
    jwks_url: str = setting(
        ("JWKS URL", "JWKS URL"),
        details="The issuer's keys are fetched from this URL, which must be https or loopback.",
        kind="url",
        wide=True,
    )
    claim: str = setting(
        ("Claim that names the caller", "标识调用方的声明"),
        default="sub",
        details="This claim of a JWT says who the caller is.",
    )
    subject: str = setting(
        ("Its value for this peer", "该调用方对应的取值"), details="This value of the claim means this peer."
    )


class PeerBudgetSettings(Section, frozen=True):
    tokens_per_day: Limit = setting(
        ("Model tokens per day", "每天的 token 预算"),
        default=0,
        help=(
            "It covers all agents, and starts again at midnight UTC. 0 means no limit.",
            "所有智能体合计，UTC 零点重置。0 表示不限。",
        ),
        details="The peer may use this many model tokens a day.",
    )
    cost_per_month: Money = setting(
        ("Cost per month", "每月的费用预算"),
        default=0,
        help=(
            "It covers all agents. With it, the peer cannot use a model that has no price. 0 means no limit.",
            "所有智能体合计。设置后，该调用方不能使用没有价格的模型。0 表示不限。",
        ),
        details="The peer's model calls may [cost](../how-to/costs.md#give-a-peer-a-budget) this much in a calendar "
        "month, in UTC.",
    )

    @property
    def is_set(self) -> bool:
        return bool(self.tokens_per_day or self.cost_per_month)


class PeerSettings(Section, frozen=True):
    token_env: str = setting(
        ("Name of the token's credential", "令牌的凭据名"),
        default="",
        help=("If this is empty, the peer has no token and needs a JWT.", "留空表示没有令牌，此时必须使用 JWT。"),
        details="This names the credential that holds the peer's bearer token.",
        kind="credential",
        wide=True,
    )
    jwt: JwtSettings | None = setting(
        ("It may sign in with a JWT", "允许使用 JWT 登录"),
        default=None,
        details="With this section, the peer may sign in with a JWT.",
    )
    enabled: bool = setting(("Enabled", "启用"), default=True, details="With `false`, the peer cannot sign in.")
    budget: PeerBudgetSettings = setting(("Budget", "预算"), default_factory=PeerBudgetSettings)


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
        advanced=True,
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
    )
    api_key_header: str = setting(
        ("Header for the token", "携带令牌的请求头"),
        default="",
        details="The token is sent in this header, in place of `Authorization`. It cannot go with `username`.",
        kind="header",
        example="X-API-Key",
        advanced=True,
    )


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
        details="Ended tasks, contexts and sessions are kept for this many days. Workspaces and the audit trail stay.",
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
            "This is a PostgreSQL URL. If it is empty, SQLite in the home is used. Only dsh-a2a store copy moves data.",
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
        details="With this section, HTTP and gRPC are served over TLS. When the files are renewed, their new "
        "contents are taken up at once.",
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

    def default_agent(self) -> str | None:
        """The agent served at the bare base path and at the origin's well-known card."""
        if DEFAULT_AGENT in self.agents:
            return DEFAULT_AGENT
        return next(iter(self.agents)) if len(self.agents) == 1 else None

    def credential_names(self) -> list[str]:
        """The name of each credential that a key refers to, once for each reference."""
        return list(texts_of(self, "credential"))
