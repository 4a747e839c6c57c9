"""Messages to the operator, each with a code and values by which the panel says it in the operator's language.

    Phrase("peer.exists", "There is a peer named {name} already.", name=name)

The English is written where it is used, and the Chinese under the same code in `admin/panel/texts/phrases/`.
A phrase is its English text, so commands, logs and the fields of the admin API need nothing more. Whatever makes a new
string of it, such as an f-string or `str`, leaves the code behind: nest it in another phrase, or use `joined`.
"""

import json
from collections.abc import Callable, Collection, Iterable
from typing import Any, Self

Value = str | int | float | list[str]


class Phrase(str):
    """A list among the values is written with commas, and an exception as its message. The text shows every value."""

    __slots__ = ("code", "values")
    code: str
    values: dict[str, Value]

    def __new__(cls, code: str, english: str, /, **values: object) -> Self:
        kept = {name: _value(value) for name, value in values.items()}
        shown = {name: ", ".join(value) if isinstance(value, list) else value for name, value in kept.items()}
        return cls._of(english.format_map(shown), code, kept)

    @classmethod
    def _of(cls, text: str, code: str, values: dict[str, Value]) -> Self:
        phrase = str.__new__(cls, text)
        phrase.code, phrase.values = code, values
        return phrase

    def __reduce__(self) -> tuple[Any, ...]:
        return self._of, (str(self), self.code, self.values)


def _value(value: object) -> Value:
    if isinstance(value, Collection) and not isinstance(value, str):
        return [item if isinstance(item, str) else str(item) for item in value]
    if isinstance(value, BaseException):
        return phrase_of(value)
    return value if isinstance(value, str | int | float) else str(value)


def phrase_of(error: BaseException) -> str:
    """As `str(error)`, but the phrase that it was raised with stays one."""
    return error.args[0] if len(error.args) == 1 and isinstance(error.args[0], Phrase) else str(error)


def joined(parts: Iterable[str], separator: str = " ") -> str:
    """Sentences or lines, one after another. Empty ones are left out."""
    kept = [part for part in parts if part]
    return Phrase._of(separator.join(kept), "joined", {"parts": kept, "separator": separator})


def lines_of(text: str) -> list[str]:
    """The parts that were `joined` as lines."""
    if isinstance(text, Phrase) and text.code == "joined" and "\n" in str(text.values["separator"]):
        parts = text.values["parts"]
        assert isinstance(parts, list)
        return [line for part in parts for line in lines_of(part)]
    return [text] if text else []


def at(key: str, problem: str) -> str:
    """A problem with a key of the config or a field of a request. A form shows it at that field."""
    return Phrase("at", "{key}: {problem}", key=key, problem=problem)


def cleaned(text: str, clean: Callable[[str], str]) -> str:
    """`clean(text)`, such as a redaction, applied to a phrase's values too."""
    result: str = from_data(to_data(text, clean))
    return result


def to_data(text: str, clean: Callable[[str], str] = str) -> Any:
    """As JSON, to be sent or stored: a phrase is `{text, code, values}`, and any other text is itself."""

    def data(value: Value) -> Any:
        if isinstance(value, list):
            return [data(item) for item in value]
        return to_data(value, clean) if isinstance(value, str) else value

    if not isinstance(text, Phrase):
        return clean(text)
    return {"text": clean(str(text)), "code": text.code, "values": {k: data(v) for k, v in text.values.items()}}


def from_data(data: Any) -> Any:
    if isinstance(data, list):
        return [from_data(item) for item in data]
    if isinstance(data, dict):
        return Phrase._of(data["text"], data["code"], {k: from_data(v) for k, v in data["values"].items()})
    return data


def phrase_in(data: Any) -> str:
    """As `from_data`, but empty for whatever is no phrase, since an executor may note anything."""
    try:
        return found if isinstance(found := from_data(data), Phrase) else ""
    except (LookupError, AttributeError):
        return ""


def packed(text: str) -> str:
    """For a stored field that has always held text, none of which starts with a brace."""
    return json.dumps(to_data(text)) if isinstance(text, Phrase) else text


def unpacked(stored: str) -> str:
    return phrase_in(json.loads(stored)) if stored.startswith("{") else stored
