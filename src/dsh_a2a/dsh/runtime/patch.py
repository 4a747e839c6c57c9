"""The one patch that turns DSH's `sdk` profile into a runtime. Our rows follow the operator's, and so win."""

from collections.abc import Callable
from pathlib import Path

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.dsh import instructions
from dsh_a2a.dsh.model import window
from dsh_a2a.dsh.model.vendors import endpoint_of
from dsh_a2a.dsh.profile import presets, rows
from dsh_a2a.dsh.profile.install import PLUGINS, UPLOADS, DshInstall
from dsh_a2a.dsh.profile.rows import PACKAGE, Row
from dsh_a2a.dsh.spec import Mode, RuntimeSpec
from dsh_a2a.i18n import Phrase

from . import model_rows

_INSTRUCTIONS = "a2a_instructions"  # a variable of the system prompt

# For DSH's own process, which takes them out of its environment as it loads. They keep the C allocator from holding
# freed memory: in an arena for each thread, or as large blocks in its heap.
MEMORY_ENV = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_THRESHOLD_": "131072"}
# A collection takes some 70 ms, and the next turn has to optimize its code again, so a lively runtime is left alone.
_MEMORY = {"unset": list(MEMORY_ENV), "restSeconds": 15, "growthBytes": 4 << 20}

# They serve DSH's own apps, accounts and caches. Leaving them out also shortens the boot.
_UNUSED = (
    *("sdk-jsonrpc-server", "sdk-app-startup", "typert-loader", "typert-gateway", "remote-access", "config-editor"),
    *("settings", "plugin-manager", "deepseek-account", "llm-deepseek-account", "web-deepseek-api", "otel"),
    *("command-feedback", "storage", "storage-json", "storage-domain", "session-projection-cache"),
)
# A schedule would fire outside any task, and a runtime's plugins are the operator's to choose.
_NEVER = frozenset({"tool-schedule", "plugin-manager/tools", "plugin-market/tools"})
# All that a preset keeps when it may not touch the machine.
_HARMLESS = frozenset(
    {
        *("persona", "time-context", "skill-filesystem", "tool-skill", "tool-ask-user", "tool-todo", "tool-goal"),
        *("tool-subagent", "tool-subagent-control", "tool-subagent-control/list-agents"),
        *("compaction-basic", "compaction-tool-result-pruner"),
    }
)

Expose = Callable[[Path], str]  # lets the runtime read a path of the host, and says where it will find it


def compose(installed: DshInstall, spec: RuntimeSpec, expose: Expose, relay_url: str, bridge: Row) -> list[Row]:
    """`bridge` is the bridge's config. Raises `ConfigError` for an unknown preset, or a file that cannot be used."""
    catalog = presets.catalog(installed, spec.patches)
    plugins = _preset_plugins(catalog.preset(spec.preset).plugins, spec, expose)
    inserted = [row for patch in catalog.patches for row in patch.get("insert", [])]
    _expose_plugins(inserted, expose)
    bridge = bridge | {"patched": [row.get("name") for row in rows.walk(inserted)]}
    web = {row["id"]: row for row in installed.shipped.web}
    lifted = ["subagent-model-selection-settings"]
    if any(rows.plugin(row) == "tool-cordis" for row in rows.walk(plugins)):
        lifted += ["cordis-host-runner", "cordis-inspect-providers"]
    preset = {"id": spec.preset, "plugins": plugins}
    our_plugins = expose(PLUGINS)
    ours = [
        *(web[name] for name in lifted),
        web["agent-preset-registry"] | {"config": {"default": spec.preset}},
        {"id": "a2a-preset", "name": PACKAGE + "agent-preset", "config": preset},
        {"id": "a2a-memory", "name": f"{our_plugins}/memory.mjs", "config": _MEMORY},
        {"id": "a2a-bridge", "name": f"{our_plugins}/bridge.mjs", "config": bridge | _instructions(spec, plugins)},
    ]
    without_tools = ["tool-working-directory", "mcp-resources", "spill-policy"] * (spec.mode is Mode.NO_TOOLS)
    return [
        *_disabled(*installed.shipped.left_to_presets, *_UNUSED),
        *catalog.patches,
        *_disabled(*UPLOADS, *without_tools),
        *model_rows.for_spec(spec, relay_url, catalog.patches),
        {"insert": ours},
    ]


def _instructions(spec: RuntimeSpec, plugins: list[Row]) -> Row:
    """For the bridge's config. A persona that is the whole system prompt is made to include them."""
    texts = [instructions.read(spec.instructions_file) if spec.instructions_file else "", spec.instructions]
    if not (text := "\n\n".join(filter(None, map(str.strip, texts)))):
        return {}
    for row in rows.walk(plugins):
        if rows.plugin(row) == "persona" and (config := _config(row)).get("complete"):
            if not isinstance(config.get("prefix"), str):
                raise ConfigError(
                    Phrase(
                        "instructions.persona",
                        "Instructions cannot be added to a complete persona whose prefix is not plain text.",
                    )
                )
            config["prefix"] += "\n\n{{" + _INSTRUCTIONS + "}}"
    return {"instructions": {"variable": _INSTRUCTIONS, "text": text}}


def _disabled(*names: str) -> list[Row]:
    return [{"id": name, "disabled": True} for name in names]


def _preset_plugins(plugins: list[Row], spec: RuntimeSpec, expose: Expose) -> list[Row]:
    plugins = _kept(plugins, spec)
    for name in ("skill-filesystem", "tool-skill") if spec.skill_dirs else ():
        if not any(rows.plugin(row) == name for row in rows.walk(plugins)):
            plugins.append({"id": f"a2a-{name}", "name": PACKAGE + name})
    extra_dirs = [str(folder) for folder in spec.skill_dirs]
    for row in rows.walk(plugins):
        match rows.plugin(row):
            case "skill-filesystem":
                # The default roots include the workspace, where a peer could replace the operator's skills.
                named = [*extra_dirs, *_config(row).get("customSkillDirs", [])]
                folders = [expose(Path(folder)) if isinstance(folder, str) else folder for folder in named]
                _config(row).update(includeDefaultRoots=False, customSkillDirs=folders)
                extra_dirs = []
            case "compaction-basic" if spec.provider:
                fitted = window.compaction_config(endpoint_of(spec.provider))
                if "retainRatio" in _config(row):
                    del fitted["retainTokens"]  # DSH takes only one of the two
                row["config"] = fitted | _config(row)
            case "tool-jobs":
                _config(row).update(completionDelivery="quiet")
            case "tool-web":
                allowed = {"search": spec.web_search and not spec.provider, "fetch": spec.online}
                _config(row).update({tool: False for tool, is_allowed in allowed.items() if not is_allowed})
    _expose_plugins(plugins, expose)
    return plugins


def _kept(plugins: list[Row], spec: RuntimeSpec) -> list[Row]:
    def keeps(name: str) -> bool:
        if spec.mode is Mode.NO_TOOLS:
            return name in _HARMLESS
        return name not in _NEVER and (name != "tool-web" or spec.online or spec.web_search)

    return [
        row | {"config": _kept(row["config"], spec)} if row.get("group") else row
        for row in plugins
        if row.get("group") or keeps(rows.plugin(row))
    ]


def _config(row: Row) -> Row:
    if not isinstance(row.get("config"), dict):
        row["config"] = {}
    config: Row = row["config"]
    return config


def _expose_plugins(plugins: list[Row], expose: Expose) -> None:
    for row in rows.walk(plugins):
        if rows.is_file(row):
            row["name"] = Path(expose(Path(row["name"]))).as_uri()
