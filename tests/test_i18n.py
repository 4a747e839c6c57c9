"""Every message to the operator has a code, and the panel has the Chinese for each code."""

import ast
import copy
import json
import re
import string
from pathlib import Path

import pytest

import dsh_a2a
from dsh_a2a.i18n import Phrase, at, cleaned, from_data, joined, lines_of, phrase_of, to_data
from dsh_a2a.protocol import codec

SOURCE = Path(dsh_a2a.__file__).parent
REFUSALS = ("AdminError", "ConfigError", "OperatorError", "NameTaken", "NoSuchName", "TaskFailed", "Finding", "Problem")
REFUSALS += ("_Denied", "ServerFailed", "Progress", "Done")
WRITES = re.compile(rf"\b(Phrase|{'|'.join(REFUSALS)})\(")
# What these raise reaches only a terminal or the log.
NOT_IN_THE_PANEL = ("cli/", "app.py", "admin/client.py", "admin/backup/", "admin/doctor/report.py")
NOT_IN_THE_PANEL += ("dsh/profile/user_profile.py", "dsh/runtime/spare.py", "server/auth/jwks.py")


@pytest.fixture(scope="module")
def calls():
    """Each call of a plain name in the modules that write phrases or refusals, with its place."""
    sources = {path: text for path in SOURCE.rglob("*.py") if WRITES.search(text := path.read_text())}
    return [
        (f"{path.relative_to(SOURCE)}:{node.lineno}", node.func.id, node)
        for path, text in sources.items()
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    ]


def test_each_phrase_is_written_once_in_english_and_once_in_chinese(calls):
    english = {}
    for place, _, call in (each for each in calls if each[1] == "Phrase"):
        assert all(isinstance(each, ast.Constant) for each in call.args), f"{place}: Write the code and text in place."
        code, text = (each.value for each in call.args)
        assert code not in english, f"{place}: {code} is written twice."
        english[code] = {name for _, name, _, _ in string.Formatter().parse(text) if name}
        assert english[code] == {each.arg for each in call.keywords}, f"{place}: The text must show every value."

    texts = "".join(path.read_text() for path in (SOURCE / "admin/panel/texts/phrases").glob("*.js"))
    entries = re.findall(r"^  '?([\w. -]+)'?:\s+(['\"].*),$", texts, re.MULTILINE)
    assert len(entries) == len(dict(entries)), "A code has two translations."
    chinese = {code: set(re.findall(r"\{(\w+)", text)) for code, text in entries if not code.startswith("word.")}
    assert chinese == english
    assert [code for code, text in entries if re.search("[a-z] [a-z]", text) and text.isascii()] == []


def test_no_refusal_or_finding_is_raised_as_plain_words(calls):
    def is_plain(node):
        pieces = node.values if isinstance(node, ast.JoinedStr) else [node]
        return any(isinstance(each, ast.Constant) and re.search("[a-z] [a-z]", str(each.value)) for each in pieces)

    shown = [
        (place, call) for place, name, call in calls if name in REFUSALS and not place.startswith(NOT_IN_THE_PANEL)
    ]
    assert len(shown) > 100
    assert [place for place, call in shown if call.args and is_plain(call.args[-1])] == []


def test_a_phrase_is_its_english_and_keeps_its_code_when_nested_stored_or_cleaned():
    inner = Phrase("inner", "{names} hold {n:,} {{keys}}.", names=["a{0}", "secret"], n=1000)
    whole = joined([at("peers.a", phrase_of(ValueError(inner))), "", "Plain."], "\n")
    assert whole == "peers.a: a{0}, secret hold 1,000 {keys}.\nPlain."
    assert lines_of(whole) == whole.split("\n") and lines_of(whole)[0].values["problem"].code == "inner"
    for again in (from_data(json.loads(json.dumps(to_data(whole)))), copy.deepcopy(whole)):
        assert to_data(again) == to_data(whole)
    hidden = cleaned(whole, lambda text: text.replace("secret", "***"))
    assert json.dumps(to_data(hidden)) == json.dumps(to_data(whole)).replace("secret", "***")


def test_only_a_reply_to_the_operator_lists_its_phrases():
    phrase = Phrase("gone", "{name} is gone.", name="a")
    reply = {"rows": [{"detail": phrase}, {"detail": phrase}], "odd": "\ud800"}
    plain = {"rows": [{"detail": "a is gone."}] * 2, "odd": "\ufffd"}
    assert json.loads(codec.encode(reply)) == plain
    listed = [{"text": "a is gone.", "code": "gone", "values": {"name": "a"}}]
    assert json.loads(codec.encode_for_operator(reply)) == plain | {"phrases": listed}
    assert codec.encode_for_operator({}) == b"{}"
