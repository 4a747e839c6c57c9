"""An agent's sandbox, workspaces and network."""

from typing import Literal

from dsh_a2a.config.declaration import Section, setting

from .values import NO_LIMIT, Limit


class IsolationSettings(Section, frozen=True):
    allow_hosts: list[str] = setting(
        ("Hosts the jail may reach", "沙箱可访问的主机"),
        default=[],
        help=("If the list is empty, the jail reaches only the agent's services.", "留空则只能访问该智能体的服务。"),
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
