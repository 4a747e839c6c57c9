"""The request parsers give a value or a protocol error, whatever they are given."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_a2a.engine import request_checks
from dsh_a2a.protocol import codec, jsonrpc, types
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.protocol.operations import OPERATIONS
from dsh_a2a.store.list_tasks import Cursor

PUSH = {"url": "http://localhost/", "token": "t", "authentication": {"scheme": "Bearer", "credentials": "c"}}
PARAMS = PUSH | {
    "message": {
        "messageId": "m",
        "role": "ROLE_USER",
        "parts": [{"text": "图\ud83d"}, {"raw": "AAE="}, {"data": {"k": [1.10, None]}}, {"url": "u", "filename": "f"}],
        "metadata": {"dsh": {"hops": 1}},
        "extensions": ["e"],
    },
    "configuration": {"historyLength": 1, "returnImmediately": True, "taskPushNotificationConfig": PUSH},
    "id": "t",
    "task_id": "t",
    "pageSize": 2,
    "pageToken": request_checks.page_token(Cursor(1, "t")).decode(),
    "status": 3,
    "statusTimestampAfter": "2027-01-01T00:00:00.123456789+01:00",
}
ODD = [None, True, -1, 2**31, 2**64, 10**400, 0.5, 1e300, "", "1", "\x00", "\udc00", "UNRECOGNIZED", [], [[]], {}]
ODD += ["0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "x" * 300]


def read(body):
    """As far as a request gets without a store."""
    envelope = codec.parse(body)
    jsonrpc.read_id(envelope)
    operation = jsonrpc.find_operation(jsonrpc.read_method(envelope))
    request = codec.convert(jsonrpc.read_params(envelope), operation.request)
    if isinstance(request, types.SendMessageRequest):
        request_checks.check_message(request.message)
        codec.fingerprint(request.message)
    if isinstance(request, types.ListTasksRequest):
        request_checks.query(request)
    assert codec.load(codec.encode(request), type(request)) == request


def outcomes(bodies):
    found = set()
    for body in bodies:
        try:
            found.add(read(body))
        except A2AError as error:
            assert json.loads(jsonrpc.failure(b"1", jsonrpc.write_error(error)))["error"]["code"] == error.fault.code
            found.add(error.fault)
    return found


def variants(value):
    """The value, with each of its nodes in turn replaced by each odd one."""
    yield from ODD
    if isinstance(value, dict):
        for key in value:
            yield {name: item for name, item in value.items() if name != key}
            yield from (value | {key: variant} for variant in variants(value[key]))
    elif isinstance(value, list):
        for at in range(len(value)):
            yield from ([*value[:at], variant, *value[at + 1 :]] for variant in variants(value[at]))


def envelope(method):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": PARAMS}


@pytest.mark.parametrize("method", OPERATIONS)
def test_any_value_in_any_field(method):
    found = outcomes(json.dumps(variant).encode() for variant in variants(envelope(method)))
    assert found - {Fault.PARSE_ERROR} == {None, Fault.INVALID_REQUEST, Fault.METHOD_NOT_FOUND, Fault.INVALID_PARAMS}


def test_damaged_bytes():
    dice = random.Random(1)
    pieces = [b"", b'"', b"\\", b"\\u", b"\\ud83d", b"{", b"]", b"\xff", b"\xed\xa0\xbd", b"\0", b"e999", b"9" * 5000]

    def damaged():
        body = bytearray(json.dumps(envelope(dice.choice(["SendMessage", "ListTasks"]))).encode())
        for _ in range(dice.randint(1, 3)):
            at = dice.randrange(len(body))
            body[at : at + dice.randrange(3)] = dice.choice([*pieces, dice.randbytes(1)])
        return bytes(body)

    assert outcomes(damaged() for _ in range(5000)) >= {None, Fault.PARSE_ERROR, Fault.INVALID_PARAMS}


@pytest.mark.parametrize("brackets", [(b"[", b"]"), (b'{"k":', b"}")])
def test_nesting_is_allowed_up_to_the_limit(brackets):
    opening, closing = brackets
    assert codec.parse(opening * 64 + b'"[[[[[["' + closing * 64)
    for depth in 65, 100_000:
        with pytest.raises(A2AError, match="more than 64 levels"):
            codec.parse(opening * depth + b"0" + closing * depth)


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "u", "d83d", "图", '"'])).map("".join))
def test_only_a_lone_surrogate_is_replaced(text):
    expected = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    assert codec.parse(json.dumps(text).encode()) == json.loads(codec.encode(text)) == expected


def test_a_byte_order_mark_is_ignored():
    assert codec.parse(b'\xef\xbb\xbf{"a":1}') == {"a": 1}


@pytest.mark.parametrize("size", [True, 1.5, "1.5", "two", [1]])
def test_only_a_whole_number_is_an_integer(size):
    with pytest.raises(A2AError) as caught:
        codec.convert({"pageSize": size}, types.ListTasksRequest)
    assert (caught.value.fault, caught.value.field) == (Fault.INVALID_PARAMS, "pageSize")


@given(st.integers(0, 2**61), st.uuids().map(str), st.integers(0, 80), st.text(max_size=3))
def test_a_page_token_gives_its_cursor_and_a_damaged_one_an_error_or_its_own(updated, task_id, at, noise):
    token = request_checks.page_token(Cursor(updated, task_id)).decode()
    assert request_checks.query(types.ListTasksRequest(page_token=token)).after == Cursor(updated, task_id)
    damaged = token[:at] + noise + token[at + 1 :]
    try:
        query = request_checks.query(types.ListTasksRequest(page_token=damaged))
    except A2AError as error:
        assert (error.fault, error.field) == (Fault.INVALID_PARAMS, "pageToken")
    else:
        assert request_checks.page_token(query.after).decode() == damaged


def test_values_are_counted_before_any_is_built_and_text_does_not_count():
    assert codec.parse(b"[0,[1],{}]", max_values=5) == [0, [1], {}]
    assert codec.parse(rb'["\\", "\",,,,,,[[[[{{{{"]', max_values=5) == ["\\", '",,,,,,[[[[{{{{']
    for body in (b"[0,1,2,3,4,5]", b"[[[[[[]]]]]]", rb'["\\",0,1,2,3,4]', b"[" + b'"a",' * 20 + b"0]"):
        with pytest.raises(A2AError, match="more than 5 values"):
            codec.parse(body, max_values=5)


def test_values_are_counted_alike_wherever_a_long_body_is_cut():
    chance = random.Random(2)
    texts = ["".join(chance.choices('\\\\",[{a', k=chance.randrange(30))) for _ in range(40_000)]
    body = codec.encode(texts)
    assert codec.has_more_values(body, len(texts) - 1) and not codec.has_more_values(body, len(texts))


def test_surrogates_are_repaired_alike_wherever_a_long_body_is_cut():
    escapes = [r"\ud83d", r"\ude00", r"\ud83d\ude00", "\\\\", "\\\\ud83d", "a"]
    body = '"' + "".join(random.Random(1).choices(escapes, k=200_000)) + '"'
    assert codec.parse(body.encode()) == codec.well_formed(json.loads(body))
