"""An edit of a list leaves each item's comments with that item."""

import random
import re

import msgspec
import pytest

from dsh_a2a.config.edit import entries
from dsh_a2a.config.reload import Config
from dsh_a2a.config.yaml_reader import parse
from dsh_a2a.config.yaml_writer import merged, rewrite

HEAD = "agents:\n  a:\n    card:\n      skills:  # published\n"
REVIEW = "        # For pull requests.\n        - id: review  # the main one\n          tags: []  # none yet\n"
FIX = "\n        # Slow.\n        - id: fix\n          # Ask first.\n          description: Mends.  # short\n"
CHAT = "        - {id: chat, name: Chat}  # fallback\n"
TAIL = "    # About hops.\n    maxHops: 2\n"


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        (lambda a, b, c: [a, b | {"description": "New"}, c], REVIEW + FIX.replace("Mends.", "New") + CHAT),
        (lambda a, b, c: [a, b | {"id": "mend"}, c], REVIEW + FIX.replace("fix", "mend") + CHAT),
        (lambda a, b, c: [a | {"name": "R"}, b, c], REVIEW + "          name: R\n" + FIX + CHAT),
        (lambda a, b, c: [a, b, c | {"name": "Talk"}], REVIEW + FIX + CHAT.replace("Chat", "Talk")),
        (lambda a, b, c: [c, b, a], CHAT + FIX + REVIEW),
        (lambda a, b, c: [a, c], REVIEW + "\n" + CHAT),
        (lambda a, b, c: [{"id": "new", "tags": []}, b, c], "        - {id: new}\n" + FIX + CHAT),
    ],
)
def test_skills_sent_whole_with_their_defaults_change_only_what_differs(home, edit, expected):
    home.config_file.write_text(HEAD + REVIEW + FIX + CHAT + TAIL)
    skills = msgspec.to_builtins(Config(home).current().settings.agents["a"].card.skills)
    entries.edit_agent(home, "a", {"card": {"skills": edit(*skills)}})
    assert home.config_file.read_text() == HEAD + expected + TAIL


def test_names_take_their_comments_along_and_an_item_that_is_commented_out_stays():
    text = "peers:\n# Ops.\n- alice  # pager\n# - carol\n- bob\n# Research.\n- dave\n"
    assert (
        rewrite(text, {"peers": ["dave", "alice"]})
        == "peers:\n# - carol\n# Research.\n- dave\n# Ops.\n- alice  # pager\n"
    )
    assert rewrite("keys:\n# - {kid: old}\n- {kid: a}\n- {kid: b}\n", {"keys": [{"kid": "b"}]}).count("#") == 1


@pytest.mark.parametrize(
    ("written", "new", "expected"),
    [
        (
            "[  # who\n    # Ops.\n    a,  # pager\n    b, # gone\n    'c'  # last\n    # d,\n  ]  # all",
            ["c", "e", "a"],
            "[  # who\n    'c',  # last\n    e,\n    # Ops.\n    a,  # pager\n    # d,\n  ]  # all",
        ),
        ("[a,  # first\n    b, c]  # third", ["c", "a"], "[\n    c,  # third\n    a,  # first\n  ]"),
        (
            "[\n    {id: a, name: A},  # first\n    {id: b,  # second\n     name: '#'},\n  ]",
            [{"id": "b", "name": "#"}, {"id": "a", "name": "Z"}],
            "[\n    {id: b,  # second\n     name: '#'},\n    {id: a, name: Z},  # first\n  ]",
        ),
        ("[a,\n    b]  # both", ["b"], "[b]\n    # both"),
    ],
)
def test_comments_stay_with_their_items_between_brackets_too(written, new, expected):
    around = "top:\n  list: {}\n  after: x\n".format
    assert rewrite(around(written), {"top": {"list": new}}) == around(expected)


SKILLS = "[\n    {id: a, name: A},  # first\n    {id: b},  # second\n  ]"


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"skills": [{"id": "a", "name": "Z"}, {"id": "b"}]}, f"  name: x\n  skills: {SKILLS.replace('A', 'Z')}\n"),
        ({"name": "y2"}, f"  name: y2\n  skills: {SKILLS}\n"),
    ],
)
def test_comments_stay_with_their_items_between_braces(change, expected):
    text = "card: {name: x, skills: [\n  {id: a, name: A},  # first\n  {id: b},  # second\n]}\nafter: 1\n"
    assert rewrite(text, {"card": change}) == f"card:\n{expected}after: 1\n"


def test_any_edit_between_braces_keeps_each_comment_with_its_entry():
    chance = random.Random(4)
    entries = {
        "a": "a: 1,  # of a\n",
        "b": '"b":"# no",\n # above\n',
        "c": "c: [p,  # of p\n q],",
        "d": "d: {e: f,  # of f\n g: h},",
        "i": 'i: "two\nlines",',
        "j": "j: ,\n",
    }
    for turn in range(200):
        names = chance.sample(list(entries), 4)
        braces = "{" + " ".join(entries[name] for name in names).replace("\n", "\n  ") + "}  # all\n"
        change = {chance.choice("bijk"): chance.choice(["v", None, ["w"]]), "d": {"g": "new"}}
        text, changes = (f"top: {braces}after: x\n", {"top": change}) if turn % 2 else (braces, change)
        result = rewrite(text, changes)
        assert parse(result) == merged(parse(text), changes)
        for name, line in {"a": r"a: 1 +# of a", "c": r"p, +# of p", "d": r"e: f +# of f"}.items():
            assert name not in names or re.search(line, result), result


def test_any_edit_of_any_layout_gives_exactly_the_new_list():
    chance = random.Random(3)
    layouts = [
        "  - id: a\n    text: |\n      - not an item\n\n      # not a comment\n",
        "  -\n    # inside\n    id: b\n    more:\n    - x\n    - {id: y}\n",
        "  # above\n  - {id: c,  # first\n     text: t}\n",
        "  -   text: first\n      id: d\n      params: {k: v, l: w}\n",
        "  - plain  # word\n",
        '  - "two\n    lines"\n',
        "  - - nested\n    - list\n",
    ]
    values = ["v", "多\n行", ["p", "q"], {"k": "z"}, "# no", "- no"]
    in_brackets = ["a, ", "\n  # above\n  b  # word\n  ,", '"two\n  lines",', "id: c, # pair\n ", "[d, # in\n  e],"]
    for turn in range(150):
        items = "".join(chance.sample(layouts if turn < 100 else in_brackets, 4))
        text = f"list:\n{items}after: x\n" if turn < 100 else f"list: [{items}]\nafter: x\n"
        new = chance.sample([*parse(text)["list"], {"id": "e"}, "word"], 4)
        for item in (item for item in new if isinstance(item, dict)):
            item[chance.choice([*item, "added"])] = chance.choice(values)
            if len(item) > 1 and chance.random() < 0.4:
                del item[chance.choice(list(item))]
        assert parse(rewrite(text, {"list": new})) == {"list": new, "after": "x"}
