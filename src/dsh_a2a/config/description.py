"""The declared settings as data, from which the panel builds its forms, and as the tables of the reference page.

`python -m dsh_a2a.config.description docs/reference/settings.md` writes the tables into that page.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import msgspec

from .declaration import Group, Key, Kind, Section, Text, keys_of

_START = "<!-- Written by `python -m dsh_a2a.config.description docs/reference/settings.md`. Do not edit. -->"
_END = "<!-- End of the written part. -->"

Shape = Literal["boolean", "number", "text", "choice", "list", "map", "json", "section", "sections"]


class Words(msgspec.Struct):
    en: str
    zh: str


class Choice(msgspec.Struct):
    value: str
    label: Words


class Field(msgspec.Struct, rename="camel", omit_defaults=True):
    """One setting. `declaration.Declaration` explains the members that it shares."""

    key: str  # with dots, if it lies in a section that is always there
    shape: Shape
    label: Words
    default: Any  # for a required key, the empty value that a form starts from
    required: bool = False
    nullable: bool = False
    help: Words | None = None
    details: str = ""
    kind: Kind = "line"
    refers_to: str = ""
    unit: str = ""
    advanced: bool = False
    group: str = ""
    needs_restart: bool = False
    choices: list[Choice] = []
    suggestions: tuple[str, ...] = ()
    example: str = ""
    columns: list[Words] = []
    wide: bool = False
    fields: list["Field"] = []  # of an optional section, or of each section in a list


class SectionDescription(msgspec.Struct):
    label: Words
    details: str
    fields: list[Field]


class Description(msgspec.Struct):
    sections: dict[str, SectionDescription]  # `server`, then each top-level key that holds entries by name
    groups: dict[str, Words]


def describe(settings: type[Section]) -> Description:
    server = SectionDescription(
        Words("Server", "服务器"), "These keys stand at the top level of the file.", list(_fields(settings))
    )
    named = {
        key.name: SectionDescription(
            Words(*key.label),
            f"{key.declaration.get('details', '')} Each has an entry under `{key.name}`, by name.".strip(),
            list(_fields(key.section)),
        )
        for key in keys_of(settings)
        if key.section and key.is_named_entries
    }
    return Description({"server": server, **named}, {group.name.lower(): Words(*group.value) for group in Group})


def _fields(section: type[Section], prefix: str = "", inherited: Group | None = None) -> Iterator[Field]:
    for key in keys_of(section):
        group = key.declaration.get("group", inherited)
        if key.section and isinstance(key.default, Section):
            for field in _fields(key.section, f"{prefix}{key.name}.", group):
                field.advanced |= key.declaration.get("advanced", False)
                yield field
        elif not key.is_named_entries:
            yield _field(key, prefix, group)


def _field(key: Key, prefix: str, group: Group | None) -> Field:
    declared, shape, required = key.declaration, _shape(key), key.default is msgspec.NODEFAULT
    values: tuple[str, ...] = get_args(key.type) if shape == "choice" else ()
    labels: dict[str, Text] = {value: (value, value) for value in values} | dict(declared.get("choices", {}))
    return Field(
        key=prefix + key.name,
        shape=shape,
        label=Words(*key.label),
        default={"list": [], "map": {}, "number": 0, "boolean": False}.get(shape, "") if required else key.default,
        required=required,
        nullable=key.default is None,
        help=Words(*declared["help"]) if "help" in declared else None,
        details=declared.get("details", ""),
        kind=declared.get("kind", "line"),
        refers_to=declared.get("refers_to", ""),
        unit=declared.get("unit", ""),
        advanced=declared.get("advanced", group is not None),
        group=group.name.lower() if group else "",
        needs_restart=declared.get("needs_restart", False),
        choices=[Choice(value, Words(*label)) for value, label in labels.items()],
        suggestions=declared.get("suggestions", ()),
        example=declared.get("example", ""),
        columns=[Words(*column) for column in declared.get("columns", ())],
        wide=declared.get("wide", False),
        fields=list(_fields(key.section)) if key.section else [],
    )


def _shape(key: Key) -> Shape:
    kind = get_args(key.type)[0] if get_origin(key.type) is Annotated else key.type
    if key.section:
        return "section" if kind is key.section else "sections"
    if get_origin(kind) is Literal:
        return "choice"
    shapes: dict[Any, Shape] = {
        bool: "boolean",
        int: "number",
        float: "number",
        str: "text",
        list[str]: "list",
        dict[str, str]: "map",
    }
    return shapes.get(kind, "json")


def with_tables(page: str, description: Description) -> str:
    """The reference page, with the part between its two markers written anew."""
    blocks = []
    for section in description.sections.values():
        blocks += [f"## {section.label.en}", section.details]
        for group in ("", *description.groups):
            if rows := [row for field in section.fields if field.group == group for row in _rows(field)]:
                blocks += [f"### {description.groups[group].en}"] if group else []
                blocks.append("\n".join(["| Key | Default | Meaning |", "|---|---|---|", *rows]))
    return "\n\n".join([page[: page.index(_START)] + _START, *blocks, page[page.index(_END) :]])


def _rows(field: Field, prefix: str = "") -> Iterator[str]:
    sentences = [field.details, field.help.en if field.help else ""]
    if len(field.choices) > 1:
        *others, last = (f"`{choice.value}`" for choice in field.choices)
        sentences.append(f"The value is {', '.join(others)} or {last}.")
    if field.needs_restart:
        sentences.append("A change needs a restart.")
    meaning = " ".join(filter(None, sentences)).replace("|", r"\|")
    yield f"| `{prefix}{field.key}` | {_default(field)} | {meaning} |"
    for inner in field.fields:
        yield from _rows(inner, f"{prefix}{field.key}{'[]' if field.shape == 'sections' else ''}.")


def _default(field: Field) -> str:
    if field.required:
        return "required"
    if field.default in (None, ""):
        return "not set"
    return f"`{field.default if isinstance(field.default, str) else json.dumps(field.default)}`"


if __name__ == "__main__":
    from .settings import Settings  # commands import this module, and must not wait for the settings to load

    path = Path(sys.argv[1])
    path.write_text(with_tables(path.read_text("utf-8"), describe(Settings)), "utf-8")
