import random

import pytest

from dsh_a2a.filters.control_tokens import neutralise

TOKENS = """
    <｜begin▁of▁sentence｜> <｜end▁of▁sentence｜> <｜User｜> <｜Assistant｜> <｜tool▁calls▁begin｜> ｜DSML｜ <|EOT|>
    <|im_start|> <|im_end|> <|endoftext|> <|start_header_id|> <|eot_id|> <|reserved_special_token_12|> <|channel|>
    [INST] [/INST] [TOOL_CALLS] <<SYS>> <</SYS>> <start_of_turn> <end_of_turn>
""".split()  # noqa: SIM905


def test_ordinary_text_is_untouched(ordinary):
    assert list(map(neutralise, ordinary)) == ordinary


def test_a_long_text_is_treated_the_same_in_pieces(monkeypatch):
    text = "".join(random.Random(1).choices([*TOKENS, "<", "[", "a"], k=500))
    whole = neutralise(text)
    for size in range(2, 30):
        monkeypatch.setattr("dsh_a2a.filters.control_tokens._PIECE_CHARS", size)
        assert neutralise(text) == whole


@pytest.mark.parametrize("token", TOKENS)
def test_a_token_is_broken_but_readable(token):
    result = neutralise(f"a{token}b")
    assert token not in result
    assert result.replace("¦", "") == f"a{token}b".replace("|", "").replace("｜", "")


def test_no_nesting_leaves_a_token():
    chance = random.Random(3)
    for _ in range(3000):
        text = ""
        for token in chance.choices([*TOKENS, "DSML｜", "<", "|"], k=4):
            at = chance.randint(0, len(text))
            text = text[:at] + token + text[at:]
        result = neutralise(text)
        assert not [token for token in TOKENS if token in result], text
