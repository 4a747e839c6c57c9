"""What every command shares: the common options, and the rule that other people's text cannot drive a terminal."""

import re
from pathlib import Path
from typing import Annotated

import typer

HomeOption = Annotated[
    Path | None,
    typer.Option("--home", metavar="DIR", help="Where everything is kept. Default: $DSH_A2A_HOME or your data folder."),
]
ConfigOption = Annotated[
    Path | None, typer.Option("--config", metavar="FILE", help="The config file. Default: config.yaml in the home.")
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON, for scripts.")]

# Control characters, line separators, marks that reorder text, and surrogates, which cannot be encoded.
_UNSAFE = "\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_IN_TEXT = re.compile(f"[{_UNSAFE}]")
_IN_LINE = re.compile(f"[\t\n{_UNSAFE}]")


def terminal_safe(text: str, *, one_line: bool = False) -> str:
    """Spells out whatever a terminal would act on. Rich reads markup in a `str`, so give it the result as a `Text`."""
    pattern = _IN_LINE if one_line else _IN_TEXT
    return pattern.sub(lambda found: found[0].encode("unicode_escape").decode(), text.replace("\r\n", "\n"))
