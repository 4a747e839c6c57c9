"""What common API keys look like. Each shape has a vendor's prefix, a bounded length and a boundary at both ends."""

import re

_WORD = "[A-Za-z0-9_-]"
_ALNUM = "[A-Za-z0-9]"

# Prefixes, the alphabet of the rest, and its shortest and longest length. Every alphabet lies within _WORD, so no key
# can start inside another, and a stream may be cut anywhere outside one.
_SHAPES = [
    (["sk-"], _ALNUM, 32, 64),
    (["sk-proj-", "sk-svcacct-", "sk-admin-", "sk-ant-", "sk-or-v1-"], _WORD, 48, 256),
    (["sk_live_", "rk_live_"], _ALNUM, 24, 128),
    (["ghp_", "gho_", "ghu_", "ghs_", "ghr_", "npm_"], _ALNUM, 36, 76),
    (["github_pat_"], "[A-Za-z0-9_]", 82, 82),
    (["glpat-"], _WORD, 20, 64),
    (["AKIA", "ASIA"], "[A-Z2-7]", 16, 16),
    (["AIza"], _WORD, 35, 35),
    (["xoxb-", "xoxp-"], "[A-Za-z0-9-]", 40, 128),
    (["hf_"], _ALNUM, 34, 40),
    (["a2a_"], _WORD, 43, 43),
]
_STARTS = sorted(
    {prefix[:length] for prefixes, *_ in _SHAPES for prefix in prefixes for length in range(1, len(prefix))}
)
_FIRST = "".join(sorted({start[0] for start in _STARTS}))

LONGEST = max(len(prefix) + longest for prefixes, _, _, longest in _SHAPES for prefix in prefixes)


def _at_word_start(tails: list[tuple[str, str]]) -> str:
    """The pattern opens with a set of characters, which lets the engine skip most of the text."""
    return f"[{_FIRST}](?<!{_WORD}.)(?:{'|'.join(f'(?<={head[0]}){head[1:]}{tail}' for head, tail in tails)})"


KEY = re.compile(
    _at_word_start([(p, f"{chars}{{{low},{high}}}+") for ps, chars, low, high in _SHAPES for p in ps]) + f"(?!{_WORD})"
)
UNFINISHED_KEY = re.compile(
    _at_word_start(
        [(p, f"{chars}{{0,{high}}}+") for ps, chars, _, high in _SHAPES for p in ps] + [(s, "") for s in _STARTS]
    )
    + r"\Z"
)
