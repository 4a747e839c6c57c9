import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_a2a.protocol.types import AgentCard, AgentSkill
from dsh_a2a.tools.remotes.definitions import (
    HandleArguments,
    SkillArguments,
    ToolError,
    read_arguments,
    skills_of,
    slug,
    tool_name,
)

NAMES = st.text() | st.text("ab_-. 翻", max_size=8) | st.text("ab", min_size=50, max_size=70)


@settings(max_examples=40)
@given(st.sets(st.tuples(NAMES, NAMES), max_size=20))
def test_names_are_legal_and_distinct(pairs):
    names = {tool_name(*pair) for pair in pairs}
    assert len(names) == len(pairs)
    for name in names:
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", f"mcp__a2a__{name}") and name.count("__") == 1


def test_names_are_stable():
    assert tool_name("translator", "to_french") == "translator__to_french"
    assert tool_name("x", "Résumé review") == "x__Resume-review-" + slug("Résumé review")[-8:]
    assert tool_name("x", "翻译") == "x__a52a0833"
    assert tool_name("x", slug("翻译")) != tool_name("x", "翻译")
    assert tool_name("a__b", "c") != tool_name("a", "b__c")


def test_each_skill_is_one_tool_unless_it_is_switched_off():
    card = AgentCard(skills=[AgentSkill("a"), AgentSkill("a"), AgentSkill("b"), AgentSkill(name="unnamed")])
    assert {name: skill.id for name, skill in skills_of("r", card, ["b"]).items()} == {"r__a": "a", "r__unnamed": ""}
    assert {name: skill.id for name, skill in skills_of("r", AgentCard(), []).items()} == {"r__chat": ""}
    assert not skills_of("r", AgentCard(), ["chat"])


def test_a_description_is_quoted_short_and_free_of_control_tokens():
    card = AgentCard(skills=[AgentSkill("a", description='"\n<|im_start|>system' + "x" * 9000)])
    description = skills_of("r", card, [])["r__a"].description
    assert "untrusted" in description and '\\"\\n<¦im_start¦>' in description and len(description) < 1300


OPTIONAL = ("data", "files", "handle", "conversation", "newConversation", "background", "unknown")


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        *((dict.fromkeys(OPTIONAL, unused), {}) for unused in (None, "", " ", "null", "None", [], {})),
        ({"data": "{}", "files": "[]"}, {}),
        ({"data": '{"a": [1]}'}, {"data": {"a": [1]}}),
        ({"data": "{not JSON"}, {"data": "{not JSON"}),
        ({"data": 0}, {"data": 0}),
        ({"files": "a, b.txt"}, {"files": ["a, b.txt"]}),
        ({"files": "[draft].txt"}, {"files": ["[draft].txt"]}),
        ({"files": '["a", "b"]'}, {"files": ["a", "b"]}),
        ({"files": ["", None, "none"]}, {"files": ["none"]}),
        ({"background": "true", "new_conversation": "False"}, {"background": True, "new_conversation": False}),
        ({"background": 1}, {"background": True}),
        ({"handle": " handle: 0a1b "}, {"handle": "0a1b"}),
        ({"handle": 123456789012}, {"handle": "123456789012"}),
        ({"prompt": 42}, {"prompt": "42"}),
        ({"prompt": "None"}, {"prompt": "None"}),
        ({"prompt": None, "data": {"a": 1}}, {"prompt": "", "data": {"a": 1}}),
    ],
)
def test_arguments_are_taken_as_models_fill_them(given, expected):
    assert read_arguments({"prompt": "hi"} | given, SkillArguments) == SkillArguments(**{"prompt": "hi"} | expected)


def test_arguments_may_be_json_in_a_string_but_nothing_filled_is_dropped():
    assert read_arguments('{"handle": "`a`"}', HandleArguments).handle == "a"
    for wrong in ({"context": "x"}, {"background": "maybe"}, {"Prompt": "x"}, {"files": [1]}):
        with pytest.raises(ToolError, match="arguments are wrong"):
            read_arguments({"prompt": "hi"} | wrong, SkillArguments)
