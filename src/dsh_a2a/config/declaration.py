"""How a setting is declared: `setting(...)`, as the value of a field of a `Section`.

The declaration is the only place that describes a key. Its ordinary checks, its row on the reference page and its field
in the panel all follow from it.
"""

from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, NamedTuple, TypedDict, Unpack, dataclass_transform, get_args, get_origin

import msgspec

Text = tuple[str, str]  # in English and in Chinese

# What a text, or each text in a list or a map, stands for. `validation` has the check for each.
Kind = Literal[
    "line",  # must not be empty, unless that is its default
    "free",  # one line, which may be empty
    "paragraph",
    "url",
    "base-url",  # paths are added to it
    "origin",
    "address",  # host:port
    "host-rule",  # a name, *.suffix, an address or a network
    "header",  # the name of an HTTP header
    "credential",  # the name of one; its value is redacted from whatever an agent says
    "file",
    "folder",
    "path",  # a file or a folder
    "created-folder",  # need not exist yet
]


class Group(Enum):
    """The headings of an agent's advanced settings, in the order that the panel and the reference page show them."""

    SAFETY = "Approvals and isolation", "审批与隔离"
    LIMITS = "Budget and limits", "预算与限额"
    TIMEOUTS = "Timeouts", "超时"
    EXECUTION = "Execution", "执行"
    CARD = "Card", "卡片"
    PUSH = "Push notifications", "推送通知"


class Declaration(TypedDict, total=False):
    help: Text  # full sentences, shown under the panel's field and on the reference page
    details: str  # Markdown that only the reference page shows, before the help: it begins by saying what the key is
    kind: Kind
    refers_to: str  # a top-level section: the text, each item of the list or each key of the map is a name in it
    sent_to: tuple[str, ...]  # the keys, beside it or one level up, of the URLs that a credential is sent to
    unit: Literal["ms", "bytes"]
    advanced: bool
    group: Group  # makes it advanced
    needs_restart: bool  # for a top-level key
    audited: bool  # its text can hold no secret, so the audit trail may show it
    choices: Mapping[str, Text]  # the labels of a Literal's values
    suggestions: tuple[str, ...]  # usual values; with `refers_to`, names that are built in
    example: str  # shown in an empty field
    columns: tuple[Text, Text]  # what the keys and the values of a map are
    wide: bool  # its field takes a whole row


class _Declared(NamedTuple):
    field: Any
    label: Text
    declaration: Declaration


def setting(
    label: Text,
    *,
    default: Any = msgspec.NODEFAULT,
    default_factory: Callable[[], Any] | None = None,
    **declaration: Unpack[Declaration],
) -> Any:
    """A key with no default is required. It needs `help` or `details`, unless it is a section that is always there."""
    field = msgspec.field(default_factory=default_factory) if default_factory else msgspec.field(default=default)
    return _Declared(field, label, declaration)


class _SectionMeta(msgspec.StructMeta):
    def __new__(cls, name: str, bases: tuple[type, ...], namespace: dict[str, Any], **options: Any) -> "_SectionMeta":
        own = {key: value for key, value in namespace.items() if isinstance(value, _Declared)}
        inherited = getattr(bases[0], "_declared", {})
        namespace |= {key: value.field for key, value in own.items()} | {"_declared": inherited | own}
        return super().__new__(cls, name, bases, namespace, **options)


@dataclass_transform(field_specifiers=(setting,))
class Section(msgspec.Struct, metaclass=_SectionMeta, rename="camel", forbid_unknown_fields=True, frozen=True):
    _declared: ClassVar[dict[str, _Declared]]


class Key(NamedTuple):
    """A declared field of a section."""

    name: str  # as the config file writes it
    attribute: str
    type: Any  # without `| None`
    default: Any  # `msgspec.NODEFAULT` if it is required
    section: "type[Section] | None"  # what it is, or what each item of its list or map is
    label: Text
    declaration: Declaration

    @property
    def is_named_entries(self) -> bool:
        """Whether it maps names to sections, as `peers` does."""
        return self.section is not None and get_origin(self.type) is dict


@cache
def keys_of(section: Any) -> tuple[Key, ...]:
    """The keys of a `Section` class, in the order of their declaration."""
    keys = []
    for field in msgspec.structs.fields(section):
        if declared := section._declared.get(field.name):
            kind = field.type
            if isinstance(kind, UnionType) or NoneType in get_args(kind):
                kind = get_args(kind)[0]
            inner: Any = next((each for each in (kind, *get_args(kind)) if isinstance(each, _SectionMeta)), None)
            default = field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()
            keys.append(Key(field.encode_name, field.name, kind, default, inner, *declared[1:]))
    return tuple(keys)


def value_of(section: Section, name: str) -> Any:
    """The value of the key that the config file writes as `name`."""
    return next(getattr(section, key.attribute) for key in keys_of(type(section)) if key.name == name)


def all_keys(section: type[Section]) -> Iterator[Key]:
    """The keys of a section and of every section under it."""
    for key in keys_of(section):
        yield key
        if key.section:
            yield from all_keys(key.section)


@cache
def audited_names(section: Any) -> frozenset[str]:
    """The names of keys whose values the audit trail may show. A name counts only if it does wherever it occurs."""
    keys = [key for key in all_keys(section) if not key.section]
    return frozenset({key.name for key in keys} - {key.name for key in keys if not key.declaration.get("audited")})


def items_of(value: Any) -> list[Any]:
    """The items of a list, the values of a map, or else the one value."""
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else [value]


def texts_of(section: Section, kind: Kind) -> Iterator[str]:
    """Each text of this kind that is set in a section or under it."""
    for key in keys_holding(type(section), kind):
        for item in filter(None, items_of(getattr(section, key.attribute))):
            yield from texts_of(item, kind) if key.section else [item]


@cache
def keys_holding(section: Any, kind: Kind) -> list[Key]:
    """The keys of a `Section` class that are of this kind, or have such a key under them."""
    return [
        key
        for key in keys_of(section)
        if (keys_holding(key.section, kind) if key.section else key.declaration.get("kind") == kind)
    ]
