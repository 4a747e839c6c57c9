"""Where a provider's settings send a call, and what a call may hold."""

import json
import random
import time
from email.utils import formatdate
from functools import partial

import aiohttp
import msgspec
import pytest
from msgspec.structs import replace

from dsh_a2a.config.home import Home
from dsh_a2a.config.settings import AgentSettings, ProviderSettings, Settings
from dsh_a2a.config.validation import validate
from dsh_a2a.dsh.bridge.messages import Failure
from dsh_a2a.dsh.model import completion, ollama, rate_limits, window
from dsh_a2a.dsh.model.provider import Upstream
from dsh_a2a.dsh.model.relay_tasks import RelayTask, RelayTasks
from dsh_a2a.dsh.model.stream_check import FailedInStream, StreamCheck
from dsh_a2a.dsh.model.vendors import PATHS, endpoint_of
from dsh_a2a.dsh.runtime import model_rows
from dsh_a2a.dsh.spec import build_spec
from dsh_a2a.dsh.turn import outcome
from dsh_a2a.errors import OperatorError
from tests.support.model import KEY
from tests.support.vendors import VendorModel

AZURE = "https://team.openai.azure.com"


@pytest.mark.parametrize(
    ("base", "vendor", "url"),
    [
        ("https://api.openai.com", "openai", "+/v1/chat/completions"),
        ("https://eu.api.openai.com/v1/", "openai", "+chat/completions"),
        ("https://api.openai.com/v1/responses", "openai", "+"),
        (AZURE, "azure", "+/openai/v1/chat/completions"),
        (f"{AZURE}/?api-version=2024-10-21", "azure", f"{AZURE}/openai/v1/chat/completions"),
        (f"{AZURE}/openai/deployments/d/chat/completions?api-version=1", "azure", "+"),
        ("https://ours.example/d?api-version=1", "azure", "https://ours.example/d/chat/completions?api-version=1"),
        ("https://api.anthropic.com", "anthropic", "+/v1/messages"),
        ("https://api.anthropic.com/v1", "anthropic", "+/chat/completions"),
        ("https://api.deepseek.com", "deepseek", "+/chat/completions"),
        ("https://api.deepseek.com/anthropic", "deepseek", "+/v1/messages"),
        ("https://generativelanguage.googleapis.com/v1beta/openai/", "gemini", "+chat/completions"),
        ("https://openrouter.ai/api/v1", "openrouter", "+/chat/completions"),
        ("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "qwen", "+/chat/completions"),
        ("https://api.openai.com.example/a%20b", "other", "+/chat/completions"),
    ],
)
def test_a_base_url_is_enough(base, vendor, url):
    endpoint = endpoint_of(ProviderSettings(base))
    assert (endpoint.vendor_name, endpoint.url_of(PATHS[endpoint.api])) == (vendor, url.replace("+", base))


@pytest.fixture
def spec(tmp_path):
    settings = Settings(providers={"p": ProviderSettings("https://api.anthropic.com")})
    return build_spec(Home.locate(tmp_path), settings, "a", AgentSettings(provider="p", model="m"), "alice")


def read(spec, *parts):
    return completion.read(json.dumps({"model": "m", "messages": [{"content": parts}]}).encode(), spec)


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image", "source": {"type": "url", "url": "https://example.com/?secret"}},
        {"type": "image_url", "image_url": {"url": "https://example.com/?secret"}},
        {"type": "input_image", "image_url": "https://example.com/?secret"},
        {"type": "input_image", "file_id": "file-1"},
        {"type": "tool_result", "content": [{"type": "document", "source": {"type": "base64"}}]},
        {"type": "function_call_output", "output": [{"type": "input_file", "file_url": "https://example.com/"}]},
        {"type": "item_reference", "id": "msg_1"},
        {"video_url": "https://example.com/?secret"},
        {"type": "text", "uuid": "1", "audio_url": {"url": "https://example.com/?secret"}},
    ],
)
def test_no_provider_is_made_to_fetch_anything(spec, block):
    for each in (spec, replace(spec, provider=None)):
        assert read(each, {"type": "tool_use", "input": {"source": {"type": "url"}, "image_url": "https://a.example/"}})
        with pytest.raises(completion.NotRelayed, match="inline images"):
            read(each, block)


def test_a_request_of_too_many_values_is_refused_before_they_are_built(spec):
    assert read(spec, {"type": "text", "text": "{," * completion.MAX_VALUES})
    with pytest.raises(completion.NotRelayed, match="no room"):
        read(spec, *[{}] * completion.MAX_VALUES)


DATA = "A" * 400_000
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA}}
IMAGE_URL = f"data:image/png;base64,{DATA}"


@pytest.mark.parametrize(
    ("parts", "tokens"),
    [
        ([IMAGE, {"type": "text", "text": "x" * 8000}, IMAGE], 2 * completion.IMAGE_TOKENS + 2000),
        ([{"type": "tool_result", "content": [IMAGE]}], completion.IMAGE_TOKENS),
        ([{"type": "image_url", "image_url": {"url": IMAGE_URL}}], completion.IMAGE_TOKENS),
        ([{"type": "input_image", "image_url": IMAGE_URL}], completion.IMAGE_TOKENS),
        ([{"type": "text", "text": json.dumps(IMAGE)}], len(DATA) // 4),
        ([{"type": "tool_use", "input": {"content": [IMAGE]}}], len(DATA) // 4),
    ],
    ids=["messages", "in a result", "completions", "responses", "quoted in text", "as a tool's arguments"],
)
def test_an_image_is_not_estimated_by_the_size_of_its_file(spec, parts, tokens):
    assert tokens <= read(spec, *parts).input_tokens < tokens + 70


def test_a_jail_cannot_pass_for_another_peer(spec):
    asked = completion.read(b'{"model": "m", "messages": [], "metadata": {"user_id": "bob"}, "user": "bob"}', spec)
    assert json.loads(completion.write(asked.completion, spec, "a")) == {
        "model": "m",
        "messages": [],
        "metadata": {"user_id": "a"},
    }


@pytest.mark.parametrize(
    ("model", "is_adaptive"),
    [
        *((name, False) for name in ("claude-3-7-sonnet-20250219", "claude-opus-4-20250514", "claude-haiku-4-5", "m")),
        *((name, True) for name in ("claude-sonnet-4-6", "claude-opus-5", "claude-mythos-preview")),
    ],
)
def test_each_claude_gets_the_kind_of_thinking_that_it_takes(spec, model, is_adaptive):
    [row] = model_rows.for_spec(replace(spec, model=model), "", [])
    assert row["config"]["providers"]["a2a"]["compat"] == {"forceAdaptiveThinking": is_adaptive}


def test_a_window_that_fits_leaves_room_for_a_reply_and_the_advice_gives_one_that_does():
    choose = random.Random(0)
    for _ in range(500):
        size, fixed = choose.randrange(1000, 300_000), choose.randrange(100_000)
        endpoint = endpoint_of(ProviderSettings("http://m", context_window=size, max_tokens=choose.randrange(1, size)))
        try:
            window.check_fit(endpoint, fixed)
        except window.TooSmall as error:
            advised = str(error).partition("contextWindow to ")[2].split()[0]
            window.check_fit(endpoint := replace(endpoint, context_window=int(advised.replace(",", ""))), fixed)
        config = window.compaction_config(endpoint)
        threshold = window.for_client(endpoint) - endpoint.max_tokens - config["headroomTokens"]
        assert config["retainTokens"] < threshold < endpoint.context_window - endpoint.max_tokens


def test_a_wait_is_read_in_each_form():
    assert rate_limits.asked_wait(429, {"retry-after": "20", "retry-after-ms": "19500"}, b"") == 19.5
    assert 58 < rate_limits.asked_wait(503, {"retry-after": formatdate(time.time() + 60, usegmt=True)}, b"") <= 60
    assert rate_limits.asked_wait(429, {}, b'[{"error": {"details": [{"retryDelay": "7s"}]}}]') == 7
    assert rate_limits.asked_wait(429, {"retry-after": "soon"}, b"") is None
    assert rate_limits.asked_wait(400, {"retry-after": "1"}, b"") is None


def test_waits_that_are_guessed_outlast_a_minute_however_many_calls_are_refused():
    guesses, now = rate_limits.Guesses(has_minute_quota=True), 0
    while waits := [wait for _ in range(10) if (wait := guesses.next(b"insufficient_quota", now))]:
        now += max(waits)
    assert 60 < now < 90 and guesses.next(b"", now + 100) == 1
    assert guesses.next(b"Request too large for gpt-5 on tokens per min", now + 100) is None


@pytest.mark.parametrize(
    ("frame", "may_pass", "is_rate_limit"),
    [
        ({"type": "error", "code": "rate_limit_exceeded"}, True, True),
        ({"error": {"code": 502}, "choices": []}, True, False),
        ({"choices": [{"finish_reason": "insufficient_system_resource"}]}, True, False),
        ({"choices": [{"finish_reason": "abort"}]}, True, False),
        ({"choices": [{"finish_reason": "error"}], "error": {"code": 400}}, False, False),
        ({"error": "The prompt is too long."}, False, False),
        ({"error": {"type": "invalid_request_error", "message": "500 internal"}}, False, False),
        ({"response": {"error": {"code": "context_length_exceeded"}}}, False, False),
    ],
)
async def test_an_error_in_a_stream_is_told_by_its_kind(frame, may_pass, is_rate_limit):
    check = StreamCheck(endpoint_of(ProviderSettings("http://m")), None)
    assert await check(b'{"response": {"error": null, "tools": [{"error": {"type": "string"}}]}}')
    with pytest.raises(FailedInStream) as raised:
        await check(json.dumps(frame).encode())
    assert (raised.value.may_pass, raised.value.is_rate_limit) == (may_pass, is_rate_limit)


@pytest.mark.parametrize("frame", [b'{"error": "Out of memory."}', b'{"error": {"message": "Out of memory."}}'])
async def test_an_error_of_no_kind_may_pass_once_the_model_has_begun(frame):
    check = StreamCheck(endpoint_of(ProviderSettings("http://m")), None)
    for delta in ({"role": "assistant"}, {"content": '"finish_reason": "error"'}):
        await check(json.dumps({"choices": [{"delta": delta, "finish_reason": None}]}).encode())
    with pytest.raises(FailedInStream) as raised:
        await check(frame)
    assert raised.value.may_pass


@pytest.mark.parametrize("believed", [4096, 32768], ids=["as the settings say", "smaller than they say"])
async def test_a_reply_that_the_window_has_cut_short_is_an_overflow(believed):
    check = StreamCheck(endpoint_of(ProviderSettings("http://m", context_window=believed, max_tokens=512)), None)
    counts = b'{"usage": {"prompt_tokens": %d, "completion_tokens": %d}}'
    assert await check(counts % (4090, 6)) and await check(b'{"choices": [{"finish_reason": "length"}]}')
    assert await check(counts % (3584, 512)) and await check(counts % (100, 6))
    with pytest.raises(window.Overflow):
        await check(counts % (4090, 6))


@pytest.mark.parametrize(("text", "tokens"), [("word " * 3000, 3031), ("1234567890" * 120, 1209)])
def test_what_a_real_model_counted_is_within_the_range_that_ollama_is_checked_by(text, tokens):
    messages = msgspec.Raw(json.dumps([{"role": "user", "content": text}]))
    fewest, most = ollama.token_range(completion.Completion("m", messages))
    assert tokens / 4 < fewest <= tokens <= most


async def test_a_short_message_that_ollama_drops_is_noticed_though_its_counts_look_right():
    said = [("system", "Be brief."), ("user", "Never push."), ("assistant", "1 " * 1200), ("user", "Go on.")]
    messages = [{"role": role, "content": content} for role, content in said]
    request = completion.Completion("m", msgspec.Raw(json.dumps(messages)))
    async with VendorModel() as vendors, aiohttp.ClientSession() as session:
        vendors.bytes_per_token, whole = 1, len(json.dumps([messages, None]))
        upstream = Upstream(f"{vendors.url}/ollama/v1/chat/completions", KEY, {"authorization": f"Bearer {KEY}"})

        async def check(size, counted):
            vendors.windows["ollama"], endpoint = size, endpoint_of(ProviderSettings("http://m", context_window=size))
            frame = b'{"usage": {"prompt_tokens": %d}}' % counted
            return await ollama.TruncationCheck(session, upstream, endpoint, request)(frame)

        assert await check(whole, whole)
        with pytest.raises(window.Overflow):
            await check(whole - 20, whole - 44)


def test_a_command_pays_through_the_task_that_it_began_for_while_that_is_there():
    tasks, tools = RelayTasks(), {"new"}
    old, new = (RelayTask(name, 0, print, print, partial(tools.__contains__, name)) for name in ("old", "new"))
    for task in (old, new):
        tasks.add(task)
    began_for = tasks.likeliest()
    tools.clear()
    tasks.remove(new)
    assert tasks.payer(began_for) is new
    tasks.release(new)
    tasks.remove(old)
    assert tasks.payer(began_for) is old


def test_a_stand_in_for_a_key_is_not_taken_out_of_an_errors_words():
    assert Upstream("http://m", "x", {}).redact(b"maximum context length") == b"maximum context length"


@pytest.mark.parametrize(
    ("failure", "code"),
    [
        (Failure("INVALID_REQUEST", "Model Not Exist", 400), "NOT_FOUND"),
        (Failure("HTTP_404", "DeepSeek Messages request failed (404)", 404), "NOT_FOUND"),
        (Failure("PI_AI_ERROR", "a2a API error (404): no such model"), "NOT_FOUND"),
        (Failure("PI_AI_ERROR", "Response incomplete: content_filter"), "INVALID_REQUEST"),
        (Failure("PI_AI_ERROR", "The model refused to complete the request"), "INVALID_REQUEST"),
        (Failure("AUTH", "400 The value 401 is not allowed"), "INVALID_REQUEST"),
    ],
)
def test_a_failures_status_counts_for_more_than_its_words(failure, code):
    assert outcome.code_of(failure) == code


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"headers": {"Authorization": "Bearer x"}}, "A key belongs in a credential"),
        ({"headers": {"X-Team": "a\r\nb: c"}}, "a value of one line"),
        ({"headers": {"Content-Length": "1"}}, "sets this header itself"),
        ({"contextWindow": "4096", "maxTokens": "4096"}, "below contextWindow"),
    ],
)
def test_a_providers_mistakes_are_refused(tmp_path, settings, problem):
    with pytest.raises(OperatorError, match=problem):
        validate({"providers": {"p": {"baseUrl": "http://m"} | settings}}, Home.locate(tmp_path))


def test_an_agent_on_another_provider_names_its_model(tmp_path):
    agents = {"vague": {"provider": "p"}, "exact": {"provider": "p", "model": "deepseek-flash"}}
    settings = validate({"providers": {"p": {"baseUrl": "http://m"}}, "agents": agents}, Home.locate(tmp_path))
    assert "agents.vague.model: Name the model" in settings.agents["vague"].error and settings.agents["exact"].enabled
