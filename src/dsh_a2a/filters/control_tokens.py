"""A peer's text cannot hold a model's control tokens. Everything else in it, markup included, is left alone.

A token is broken with `¦`, which no token contains, so it stays readable and breaking one cannot form another.
"""

import re

# DeepSeek, ChatML, Llama 3 and 4, Phi, GLM and Harmony put a name between bars. Gemma and Llama 2 have fixed tags.
_ANGLED = re.compile(
    r"<(?:[|｜]/?[A-Za-z▁_][A-Za-z0-9▁_.:-]{2,63}[|｜]>|(?:start|end)_of_(?:turn|image)>|</?SYS>>|\|turn>|turn\|>)"
)
_SQUARE = re.compile(r"\[/?(?:INST|SYSTEM_PROMPT|AVAILABLE_TOOLS|TOOL_CALLS|TOOL_RESULTS|gMASK)]")
_DEEPSEEK_MARKUP = "｜DSML｜"
_BARS = str.maketrans("|｜", "¦¦")
_PIECE_CHARS = 64 << 10


def neutralise(text: str) -> str:
    # Looking for one character is many times faster than starting a pattern.
    if "<" in text:
        text = _break_each(_ANGLED, "<", text)
    if "[" in text:
        text = _break_each(_SQUARE, "[", text)
    if "｜" in text:
        text = text.replace(_DEEPSEEK_MARKUP, _DEEPSEEK_MARKUP.translate(_BARS))
    return text


def _break_each(tokens: re.Pattern[str], opener: str, text: str) -> str:
    """One call on a long text would keep the interpreter from the loop. So it is cut where a token may begin."""
    pieces, at = [], 0
    while (end := text.find(opener, at + _PIECE_CHARS)) >= 0:
        if text[end - 1] == opener != text[end + 1 : end + 2]:
            end -= 1  # as in <<SYS>>
        pieces.append(tokens.sub(_broken, text[at:end]))
        at = end
    return "".join([*pieces, tokens.sub(_broken, text[at:])])


def _broken(found: re.Match[str]) -> str:
    token = found[0]
    return barless if (barless := token.translate(_BARS)) != token else f"{token[0]}¦{token[1:]}"
