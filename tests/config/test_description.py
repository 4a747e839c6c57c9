import re
from pathlib import Path

import pytest

from dsh_a2a.config.conversion import Problems, convert
from dsh_a2a.config.declaration import Section, all_keys, keys_of, setting
from dsh_a2a.config.description import describe, with_tables
from dsh_a2a.config.rules.declared import Checker
from dsh_a2a.config.settings import RemoteSettings, Settings

PAGE = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text("utf-8")


def test_the_reference_page_is_not_stale():
    advice = "Run `python -m dsh_a2a.config.description docs/reference/settings.md`."
    assert with_tables(PAGE, describe(Settings)) == PAGE, advice


def test_each_row_begins_by_saying_what_its_key_is():
    rows = re.findall(r"^\| `(\S+)` \| .+? \| (.*) \|$", PAGE, re.MULTILINE)
    assert len(rows) > 100
    assert [key for key, meaning in rows if re.match(r"(It|If|Otherwise|After|Without|With 0|0)\b", meaning)] == []


def test_every_key_is_declared_with_its_words():
    for section in {Settings, *(key.section for key in all_keys(Settings) if key.section)}:
        assert [key.name for key in keys_of(section)] == list(section.__struct_encode_fields__)
    for key in all_keys(Settings):
        texts = [*key.declaration.get("help", ()), key.declaration.get("details")]
        assert all(key.label) and (any(texts) or isinstance(key.default, Section)), key.name
        assert all(text.endswith((".", "。")) for text in filter(None, texts)), key.name
        assert "help" not in key.declaration or re.search("[一-鿿]", key.declaration["help"][1]), key.name


class MirroredRemote(RemoteSettings, frozen=True):
    mirror_url: str = setting(("Mirror", "镜像"), default="", help=("It is tried next.", "其次尝试它。"), kind="url")


class Service(Section, frozen=True):
    token_env: str = setting(("Token", "令牌"), details="This names the credential.", kind="credential")
    peers: list[str] = setting(("Peers", "调用方"), default=[], details="They may use it.", refers_to="peers")


class Extended(Settings, frozen=True):
    remotes: dict[str, MirroredRemote] = setting(("Remotes", "远端"), default={})
    gadgets: dict[str, Service] = setting(("Gadgets", "服务"), default={})


def test_a_new_setting_is_described_and_documented_with_no_other_edit():
    description = describe(Extended)
    field = next(each for each in description.sections["remotes"].fields if each.key == "mirrorUrl")
    assert (field.key, field.shape, field.label.zh, field.help.en) == ("mirrorUrl", "text", "镜像", "It is tried next.")
    remotes, gadgets = with_tables(PAGE, description).split("## Remotes")[1].split("## Gadgets")
    assert "| `mirrorUrl` | not set | It is tried next. |" in remotes
    assert "| `tokenEnv` | required | This names the credential. |" in gadgets


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ({"remotes": {"r": {"url": "http://x.test", "mirrorUrl": "x"}}}, "remotes.r.mirrorUrl: Write a whole http"),
        ({"gadgets": {"s": {"tokenEnv": "1-x"}}}, "gadgets.s.tokenEnv: Write the name of a credential"),
        ({"gadgets": {"s": {"tokenEnv": " "}}}, "gadgets.s.tokenEnv: It is empty"),
        ({"gadgets": {"s": {"tokenEnv": "T", "peers": ["eve"]}}}, "gadgets.s.peers: eve is not in peers"),
        ({"gadgets": {"../s": {"tokenEnv": "T"}}}, "gadgets.../s: A name is"),
    ],
)
def test_a_new_setting_is_checked_by_its_kind(home, data, expected):
    problems = Problems()
    settings = convert(data, Extended, problems)
    Checker(settings, home, problems).declared("", settings)
    assert len(problems) == 1 and problems[0].startswith(expected)


def test_a_new_credential_counts_as_a_secret():
    assert Extended(gadgets={"s": Service("MIRROR_TOKEN")}).credential_names() == ["MIRROR_TOKEN"]
