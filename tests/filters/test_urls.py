import json
import logging
import random
import string
import time

import pytest

from dsh_a2a.filters.urls import masked, secrets_in
from dsh_a2a.logs import Log


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("407, url='http://bot:p@ss/w?rd@proxy:3128'", "407, url='http://bot:***@proxy:3128'"),
        ("https://a-token@git.test/app.git", "https://***@git.test/app.git"),
        ("See https://a.test/x?key=abc&api-version=1&bare.", "See https://a.test/x?key=***&api-version=1&***."),
        ("postgresql://a@db/a?sslmode=require&password=x", "postgresql://a@db/a?sslmode=require&password=***"),
        ("http://[::1]:80/@bob and http://a.test:80/b@c#top", "http://[::1]:80/@bob and http://a.test:80/b@c#top"),
    ],
)
def test_masks(text, shown):
    assert masked(text) == masked(shown) == shown


def test_no_password_or_key_survives():
    chance = random.Random(4)
    for _ in range(500):
        password = "Pw" + "".join(chance.choices(string.ascii_letters + string.punctuation, k=12)) + "End"
        key = "Key" + "".join(chance.choices(string.ascii_letters + "-_=%/+:", k=12)) + "End"
        url = f"{chance.choice(['http', 'postgres'])}://bot:{password}@host:1/path?apiKey={key}"
        assert masked(f"({url}) failed").endswith("://bot:***@host:1/path?apiKey=***) failed")
        assert {password, key} <= set(secrets_in(url))


@pytest.mark.parametrize("unit", ["://", "a:", "?", "&a", "@", "a", ")", "http://a "])
def test_time_is_linear(unit):
    began = time.process_time()
    masked("http://" + unit * 100_000)
    assert time.process_time() - began < 2


def test_the_log_cleans_values_of_every_type(capsys):
    url = "http://bot:hunter2@proxy/?key=hunter2"
    fields = {"reason": OSError(url), "all": [{"at": url}, OSError("a-secret")], "count": 3}
    Log(lambda text: text.replace("a-secret", "[REDACTED]")).emit(logging.makeLogRecord({"levelname": "E"} | fields))
    entry, shown = json.loads(capsys.readouterr().err), "http://bot:***@proxy/?key=***"
    assert (entry["reason"], entry["all"], entry["count"]) == (shown, [{"at": shown}, "[REDACTED]"], 3)
