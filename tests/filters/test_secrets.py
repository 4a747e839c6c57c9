import random
import string

import pytest

from dsh_a2a.config.credentials import new_token
from dsh_a2a.filters.secrets import MARK, Redactor

SECRET = "correct-horse-battery"
KEYS = [
    "sk-" + "0a" * 16,
    "sk-proj-" + "Ab_-" * 30,
    "sk-ant-api03-" + "x1" * 45,
    "ghp_" + "A1" * 18,
    "github_pat_" + "a_" * 41,
    "AKIA" + "AB23" * 4,
    "AIza" + "x-_1B" * 7,
    "xoxb-" + "12345-" * 8 + "a",
    "hf_" + "ab" * 17,
]


def many(count):
    chance = random.Random(count)
    return ["".join(chance.choices(string.ascii_letters, k=chance.randint(16, 70))) for _ in range(count)]


def streamed(redactor, text, chance):
    stream, output, at = redactor.stream(), "", 0
    while at < len(text):
        size = chance.choice([0, 1, 1, 2, 5, 17, 90])
        output += stream.feed(text[at : at + size])
        at += size
    return output + stream.flush()


def by_definition(secrets, text):
    output, done = "", 0
    for at, character in enumerate(text):
        longest = max((len(secret) for secret in secrets if text.startswith(secret, at)), default=0)
        if at >= done:
            output += MARK if longest else character
        done = max(done, at + longest)
    return output


@pytest.mark.parametrize("others", [0, 1000])
def test_ordinary_text_is_untouched_and_secrets_go(ordinary, others):
    redactor = Redactor([SECRET, "system", "密钥" * 8, *many(others)], key_shapes=True)
    for text in ordinary:
        assert redactor.clean(text) == streamed(redactor, text, random.Random(0)) == text
        assert redactor.clean(f"{text}{SECRET}{text}{'密钥' * 8}") == f"{text}{MARK}{text}{MARK}"


@pytest.mark.parametrize("key", [*KEYS, new_token()], ids=lambda key: key[:4])
def test_key_shapes_only_on_request(key):
    for frame in ("{}", "KEY={}\n", '"{}"', "密钥是{}。"):
        assert Redactor([], key_shapes=True).clean(frame.format(key)) == frame.format(MARK)
    assert Redactor([], key_shapes=False).clean(key) == key
    assert Redactor([], key_shapes=True).clean(f"x{key}") == f"x{key}"


def test_only_a_possible_secret_is_held_back():
    stream = Redactor([SECRET], key_shapes=False).stream()
    chunks = ["Hello ", "a corr", "ect-", "ion; correct-horse", "-battery", " cor"]
    assert list(map(stream.feed, chunks)) == ["Hello ", "a ", "", "correct-ion; ", MARK, " "]
    assert stream.flush() == "cor"


def test_what_is_held_back_does_not_confirm_a_guess():
    redactor = Redactor([SECRET], key_shapes=False)
    for length in range(4, len(SECRET) - 1):
        right, wrong = SECRET[: length + 1], SECRET[:length] + "#"
        assert redactor.stream().feed(f"say {right}") == redactor.stream().feed(f"say {wrong}") == "say "


def test_an_endless_run_is_not_held():
    stream = Redactor(["a" * 16], key_shapes=True).stream()
    assert [stream.feed("a" * 100) for _ in range(3)] == [MARK, "", ""]
    assert stream.feed(" sk-" + "b" * 100) == " sk-" + "b" * 100


@pytest.mark.parametrize("seed", range(60))
def test_any_chunking_gives_the_same_text(seed):
    chance = random.Random(seed)
    alphabet, shortest = chance.choice(["ab", "ab密?\ud800", "sk-a0 ]^\\"]), chance.choice([16, 22, 23, 40, 80])
    count = chance.choice([0, 1, 3, 12])
    secrets = ["".join(chance.choices(alphabet, k=shortest + chance.randrange(3))) for _ in range(count)]
    secrets += [secret + "tail" for secret in secrets[:1]] + [secret[5:] + "12345" for secret in secrets[1:2]]
    plain, shaped = Redactor(secrets, key_shapes=False), Redactor(secrets, key_shapes=True)
    for _ in range(15):
        pieces = chance.choices([*secrets * 2, *KEYS[:4], *alphabet, " ", " ", "12345", "tail"], k=8)
        text = "".join(piece[: chance.choice([None, None, chance.randint(0, len(piece))])] for piece in pieces)
        assert plain.clean(text) == streamed(plain, text, chance) == by_definition(secrets, text)
        assert shaped.clean(text) == streamed(shaped, text, chance)
