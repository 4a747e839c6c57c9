import json

import pytest

from dsh_a2a.dsh.model.provider_errors import KEPT_ERRORS, ProviderErrors


@pytest.mark.parametrize(
    ("words", "kind"),
    [
        ("prompt is too long: 9 tokens > 8 maximum", "maximum context length"),
        ("Your input exceeds the context window of this model.", "maximum context length"),
        ("The input token count (9) exceeds the maximum number of tokens allowed (8).", "maximum context length"),
        ("Range of input length should be [1, 8]", "maximum context length"),
        ("request (9 tokens) exceeds the available context size (8 tokens)", "maximum context length"),
        ("Rate limit reached: too many tokens", "rate limit"),
        ("You exceeded your current quota", "insufficient quota"),
        ("Insufficient Balance", "insufficient quota"),
        ("Model Not Exist", "does not exist"),
        ("The image is too large", "reported a failure"),
    ],
)
def test_the_jail_learns_the_kind_of_an_error_and_the_operator_its_words(words, kind):
    errors, error = ProviderErrors(), json.dumps({"error": {"message": f"{words} (org-1)"}})
    told = json.loads(errors.hide(error.encode()))["error"]["message"]
    assert kind in told and "org-1" not in told
    assert errors.restore(f"400 {told}") == f"400 {error}"


@pytest.mark.parametrize(
    "reply",
    [
        b'event: error\ndata: {"type": "error", "error": {"type": "overloaded_error", "message": "org-1"}}\n\n',
        b'data: {"type": "response.failed", "response": {"error": {"code": "overloaded_error", "message": "org-1"}}}\n',
        b'\n{\n "error": {\n  "type": "overloaded_error", "message": "org-1"}}',
    ],
)
def test_an_error_with_the_status_200_is_replaced_too(reply):
    told = ProviderErrors().hide_in_reply(reply)
    assert b"org-1" not in told and b'"type":"overloaded_error"' in told


def test_an_answer_that_speaks_of_errors_is_left_alone():
    reply = b'data: {"delta": {"text": "error"}, "error": null}\n\ndata: [DONE]\n\n'
    assert ProviderErrors().hide_in_reply(reply) == reply


def test_only_the_newest_errors_are_kept():
    errors = ProviderErrors()
    told = [json.loads(errors.hide(b"%d" % number))["error"]["message"] for number in range(KEPT_ERRORS + 1)]
    assert [errors.restore(each) for each in told[:2]] == [told[0], "1"]
