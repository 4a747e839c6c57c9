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


def neutralise(text: str) -> str:
    # Looking for one character is many times faster than starting a pattern.
    if "<" in text:
        text = _ANGLED.sub(_broken, text)
    if "[" in text:
        text = _SQUARE.sub(_broken, text)
    if "｜" in text:
        text = text.replace(_DEEPSEEK_MARKUP, _DEEPSEEK_MARKUP.translate(_BARS))
    return text


def _broken(found: re.Match[str]) -> str:
    token = found[0]
    return barless if (barless := token.translate(_BARS)) != token else f"{token[0]}¦{token[1:]}"
