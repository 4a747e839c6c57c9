"""The presets that an agent can name: DSH's own, then those saved in the operator's DSH, then its `patches`.

A later definition replaces an earlier one. Of the operator's own DSH, nothing but presets is taken.
"""

import copy
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from ruamel.yaml.error import YAMLError

from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import user_dsh_home
from dsh_a2a.config.names import suggestion
from dsh_a2a.i18n import Phrase, joined, phrase_of

from . import rows
from .install import DshInstall
from .rows import Row

SHIPPED = "shipped"

_IN_PRESET = object()  # as a row's `disabled`: it is off unless a patch turns it on
_ROW_KEYS = ("id", "name", "config", "disabled", "insert", "group", "inject", "intercept", "isolate")
_OWN_PRESET = Phrase("patch.ownPreset", "To change a row in a preset, define a preset of your own.")


class Preset(Struct):
    id: str
    name: str
    description: str
    source: str  # "shipped", or the file that defines it
    plugins: list[Row]

    @property
    def skill_dirs(self) -> list[Any]:
        """Each is a path, or an expression that only DSH can work out."""
        sources = [row for row in rows.walk(self.plugins) if rows.plugin(row) == "skill-filesystem"]
        return [folder for row in sources for folder in (row.get("config") or {}).get("customSkillDirs", [])]


class Catalog(Struct):
    presets: dict[str, Preset]
    patches: list[Row]  # what the agent's patch files hold besides presets
    unread: list[str]  # why a file of the operator's own DSH was left out

    def preset(self, name: str) -> Preset:
        if name not in self.presets:
            unknown = Phrase(
                "preset.unknown",
                "There is no preset {name}. Choose one of: {known}.",
                name=repr(name),
                known=self.presets,
            )
            raise ConfigError(joined([unknown, *self.unread]))
        return self.presets[name]

    def loaded_rows(self, preset: Preset) -> list[Row]:
        """What the preset and the patches add to a runtime."""
        inserted = [row for patch in self.patches for row in patch.get("insert", [])]
        return list(rows.walk([*preset.plugins, *inserted]))


def saved_files() -> list[Path]:
    return [user_dsh_home() / "profiles/web/cordis.patch.yml", user_dsh_home() / "cordis.patch.yml"]


def catalog(installed: DshInstall, patch_files: Sequence[Path]) -> Catalog:
    """Raises `ConfigError` for a patch file that cannot be used. The result is the caller's to change."""
    found = {row["id"]: (copy.deepcopy(row), SHIPPED) for row in installed.shipped.web if _is_preset(row)}
    unread = []
    for path in filter(Path.exists, saved_files()):
        try:
            _take_presets(path, found)
        except ConfigError as error:
            unread.append(phrase_of(error))
    patches = []
    targets = {row["id"]: row for row in rows.walk(installed.shipped.sdk)}
    targets |= {name: targets[name] | {"disabled": _IN_PRESET} for name in installed.shipped.left_to_presets}
    for path in patch_files:
        for patch in _take_presets(path, found):
            if reason := _apply(patch, targets):
                raise _unusable(path, reason)
            patches.append(patch)
    presets = [_preset(row, source) for row, source in found.values() if row.get("disabled") is not True]
    return Catalog({preset.id: preset for preset in presets}, patches, unread)


def _apply(patch: Row, targets: dict[str, Row]) -> str:
    """Follows a patch's effect on the rows. Returns why it has none, which DSH would pass over in silence."""
    name = str(patch.get("id") or "")
    if name or "insert" not in patch:
        if not name:
            return Phrase("patch.noId", "a row has neither `id` nor `insert`")
        if name not in targets:
            unknown = Phrase("patch.unknownRow", "no row has the id {name}.", name=repr(name))
            return joined([unknown, _OWN_PRESET, suggestion(name, targets)])
        target = targets[name]
        if "insert" in patch and not target.get("group"):
            return Phrase(
                "patch.notGroup", "nothing can be inserted into {name}, which is not a group", name=repr(name)
            )
        if patch.get("name") not in (None, target.get("name")):
            return Phrase(
                "patch.otherName",
                "the row {row} has the name {name}, and no other matches it",
                row=repr(name),
                name=repr(target.get("name")),
            )
        targets[name] = target | patch
        if target.get("disabled") is _IN_PRESET and patch.get("disabled") is not False:
            return Phrase(
                "patch.unusedRow",
                "the row {name} is not in use, since presets have their own. {advice}",
                name=repr(name),
                advice=_OWN_PRESET,
            )
    targets |= {str(row["id"]): row for row in rows.walk(patch.get("insert", [])) if "id" in row}
    return ""


def _unusable(path: Path, reason: str) -> ConfigError:
    sentence = reason if reason.endswith((".", "?")) else joined([reason, Phrase("fullStop", ".")], "")
    return ConfigError(Phrase("patch.unusable", "Cannot use the patch file {path}: {cause}", path=path, cause=sentence))


def _is_preset(row: Row) -> bool:
    return rows.plugin(row) == "agent-preset"


def _preset(row: Row, source: str) -> Preset:
    config = row["config"]
    name, description = str(config.get("name") or config["id"]), str(config.get("description") or "")
    return Preset(str(config["id"]), name, description, source, config["plugins"])


def _take_presets(path: Path, found: dict[str, tuple[Row, str]]) -> list[Row]:
    """Adds a file's presets, and its changes to presets, to `found`. Returns its other patches."""
    others = []
    try:
        for patch in rows.parse(path.read_text("utf-8-sig")):
            _check_spelling(patch)
            if "insert" in patch:
                inserted = rows.checked(patch["insert"])
                _anchor(inserted, path)
                for row in filter(_is_preset, inserted):
                    found[str(row.get("id") or len(found))] = (_checked(row, path), str(path))
                others.append(patch | {"insert": [row for row in inserted if not _is_preset(row)]})
            elif (key := str(patch.get("id"))) in found:
                found[key] = (_checked(found[key][0] | patch, path), str(path))
            else:
                others.append(patch)
    except (OSError, ValueError, RecursionError, YAMLError) as error:
        raise _unusable(path, _reason(error)) from None
    return others


def _check_spelling(patch: Row) -> None:
    """DSH ignores a key that it does not know."""
    for key in (str(key) for row in (patch, *rows.checked(patch.get("insert", []))) for key in row):
        if key not in _ROW_KEYS and (near := suggestion(key, _ROW_KEYS)):
            raise ValueError(
                Phrase("patch.unknownKey", "a row has the key {key}. {advice}", key=repr(key), advice=near)
            )


def _reason(error: Exception) -> str:
    # A YAML error's full text quotes the line, which may hold a secret.
    if mark := getattr(error, "problem_mark", None):
        return Phrase("patch.syntax", "it is not valid YAML at line {line}", line=mark.line + 1)
    if isinstance(error, UnicodeError):
        return Phrase("patch.notUtf8", "it is not UTF-8 text")
    return getattr(error, "strerror", None) or phrase_of(error)


def _checked(preset: Row, path: Path) -> Row:
    config = preset.get("config")
    if not isinstance(config, dict) or "id" not in config or "plugins" not in config:
        raise ValueError(Phrase("patch.presetConfig", "a preset's config needs an id and plugins"))
    _anchor(rows.checked(config["plugins"]), path)
    return preset


def _anchor(plugins: list[Row], path: Path) -> None:
    """Makes relative paths of plugin files and skill folders start at the patch file's folder."""
    for row in rows.walk(plugins):
        if str(row.get("name")).startswith(("./", "../")):
            row["name"] = str(path.parent / row["name"])
        if rows.plugin(row) == "skill-filesystem" and (config := row.get("config")):
            folders = config.get("customSkillDirs", []) if isinstance(config, dict) else None
            if not isinstance(folders, list):
                raise ValueError(Phrase("patch.skillDirs", "customSkillDirs must be a list"))
            config["customSkillDirs"] = [
                str(path.parent / Path(folder).expanduser()) if isinstance(folder, str) else folder
                for folder in folders
            ]
