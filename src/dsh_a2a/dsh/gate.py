"""Which tool calls may run. Both lists name what is known to be safe, so a tool that DSH adds later fails closed."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

# They touch neither files nor the network. What a subagent then calls is checked in its turn.
WITHOUT_MACHINE = frozenset(
    {
        *("ask_user_question", "todo_write", "skill", "create_goal", "get_goal", "update_goal"),
        *("subagent", "subagent_fork", "list_agents", "send_message", "interrupt_agent"),
    }
)
_RUNS_NO_CODE = WITHOUT_MACHINE | {
    *("read", "read_image", "write", "edit", "glob", "grep", "present", "working_directory"),
    *("job_list", "job_output", "job_kill", "web_fetch", "web_search", "exit_plan_mode"),
}
_SHELLS = ("bash", "pwsh")


def needs_approval(approvals: Sequence[str], tool: str, *, served_by_host: bool) -> bool:
    def named(name: str) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in approvals)

    may_run_code = not served_by_host and tool not in _RUNS_NO_CODE
    return named(tool) or (may_run_code and any(map(named, _SHELLS)))


def gates_any(entry: str, tools: Sequence[str]) -> bool:
    """Whether this entry of `approvals` holds back any of DSH's `tools`."""
    return any(needs_approval([entry], tool, served_by_host=False) for tool in tools)
