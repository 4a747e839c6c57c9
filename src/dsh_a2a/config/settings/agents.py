"""The keys of an agent."""

from typing import Literal

from dsh_a2a.config.declaration import Group, Section, setting

from .card import CardSettings
from .isolation import IsolationSettings
from .values import ANONYMOUS, DEEPSEEK_PROVIDER, DSH_EXECUTORS, NO_LIMIT, Limit, Positive


class BudgetSettings(Section, frozen=True):
    tokens_per_peer_per_day: Limit = setting(
        ("Model tokens per peer per day", "每个调用方每天的 token 预算"),
        default=0,
        help=("The count starts again at midnight UTC. 0 means no limit.", "UTC 零点重置。0 表示不限。"),
        details="One peer may use this many model tokens a day with this agent.",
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
    provider: str = setting(
        ("Model provider", "模型提供方"),
        default=DEEPSEEK_PROVIDER,
        details="This is the built-in provider, or a name under `providers`.",
        refers_to="providers",
        suggestions=(DEEPSEEK_PROVIDER,),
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
        details="These instructions are added to the system prompt of the agent's preset.",
        kind="paragraph",
    )
    skill_dirs: list[str] = setting(
        ("Skill folders", "技能目录"),
        default=[],
        details="These folders hold skills. The agent can read them for every peer.",
        kind="folder",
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
        "`repositories`, `services`, `sandbox: none`, a shared workspace or a private card.",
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

    subagent_provider: str = setting(
        ("Subagent provider", "子智能体提供方"),
        default="spawn",
        help=(
            "With spawn it gets the context's messages and answers as text. With fork it also gets the tool steps.",
            "spawn 只获得上下文中消息和回答的文本；fork 还会获得工具调用步骤。",
        ),
        details="This chooses what a subagent knows when it starts.",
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
