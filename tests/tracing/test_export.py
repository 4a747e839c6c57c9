"""What the `OTEL_*` variables turn on, and what happens when they or the receiver are at fault."""

import asyncio
import json
import os
import sys

import pytest

from dsh_a2a import tracing
from dsh_a2a.protocol.time_and_ids import new_id, now_ms
from dsh_a2a.tracing import export
from tests.support.otlp import OtlpReceiver
from tests.support.server import Server, answer, eventually

ECHO = {"agents": {"default": {"executor": "echo"}}}
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"}
GRPC = ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}
LOADED = """
import sys

async def run(run):
    yield str(any(name.startswith("opentelemetry.sdk") for name in sys.modules))
"""


@pytest.fixture
def set_variables(monkeypatch):
    def set_all(variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    return set_all


def a_run():
    return tracing.tracer(tracing.TracedRun("default", "alice", new_id(), "context", "", now_ms(), False))


@pytest.mark.parametrize(
    ("variables", "is_on", "warning"),
    [
        ({}, False, ""),
        ({"OTEL_SERVICE_NAME": "agents"}, False, ""),
        (ENDPOINT, True, ""),
        ({"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": "http://127.0.0.1:1/v1/traces"}, True, ""),
        ({"OTEL_TRACES_EXPORTER": "console"}, True, ""),
        (ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, False, ""),
        (ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}, False, ""),
        (ENDPOINT | {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/json"}, False, "must be http/protobuf or grpc"),
        ({"OTEL_TRACES_EXPORTER": "zipkin"}, False, "zipkin is not installed"),
        (ENDPOINT | {"OTEL_BSP_MAX_QUEUE_SIZE": "-1"}, False, "max_queue_size"),
        (GRPC | {"OTEL_EXPORTER_OTLP_COMPRESSION": "none"}, True, ""),
        (GRPC | {"OTEL_EXPORTER_OTLP_COMPRESSION": "zstd"}, False, "zstd"),
        (ENDPOINT | {"OTEL_PYTHON_EXPORTER_OTLP_HTTP_CREDENTIAL_PROVIDER": "vault"}, False, "vault"),
    ],
)
async def test_the_standard_variables_decide(set_variables, caplog, variables, is_on, warning):
    set_variables(variables)
    async with export.exporting():
        assert bool(tracing.tracer) == is_on
    assert not tracing.tracer
    assert [warning in record.reason for record in caplog.records] == [True] * bool(warning)


async def test_without_the_extra_the_log_says_what_to_install(set_variables, monkeypatch, caplog):
    set_variables(ENDPOINT)
    monkeypatch.setitem(sys.modules, "opentelemetry.sdk.resources", None)
    async with export.exporting():
        assert not tracing.tracer
    assert "extra `otel`" in caplog.records[0].reason


async def test_a_ratio_samples_that_share_of_the_traces_that_begin_here(set_variables):
    async with OtlpReceiver() as receiver:
        set_variables(
            receiver.env | {"OTEL_TRACES_SAMPLER": "parentbased_traceidratio", "OTEL_TRACES_SAMPLER_ARG": "0.2"}
        )
        async with export.exporting():
            for _ in range(500):
                a_run().end()
    assert 40 < len({span.trace for span in receiver.spans}) < 160


async def test_a_header_that_cannot_be_read_is_not_quoted(set_variables, caplog):
    set_variables(ENDPOINT | {"OTEL_EXPORTER_OTLP_HEADERS": "Authorization: Bearer a-secret"})
    async with export.exporting():
        assert "not name=value" in caplog.text and "a-secret" not in caplog.text


async def test_a_receiver_that_hangs_holds_up_neither_a_task_nor_the_exit(set_variables, monkeypatch):
    monkeypatch.setattr(export, "FLUSH_SECONDS", 0.05)
    answering, arrived = asyncio.Event(), asyncio.Event()

    class Hanging(OtlpReceiver):
        async def _take(self, *request):
            arrived.set()
            await answering.wait()
            return await super()._take(*request)

    async with Hanging() as receiver:
        set_variables(receiver.env | {"OTEL_BSP_SCHEDULE_DELAY": "1", "OTEL_EXPORTER_OTLP_TIMEOUT": "100"})
        async with export.exporting():
            a_run().end()
            await arrived.wait()
            a_run().end()
        assert not receiver.spans
        answering.set()
        await receiver.until(lambda: len(receiver.spans) == 4)


async def test_spans_go_by_grpc_with_the_operators_headers_and_names_and_are_sent_at_the_exit(tmp_path):
    async with OtlpReceiver("grpc") as receiver:
        env = receiver.env | {"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc", "OTEL_EXPORTER_OTLP_HEADERS": "x-key=a-secret"}
        env |= {"OTEL_SERVICE_NAME": "agents", "OTEL_RESOURCE_ATTRIBUTES": "team=blue"}
        async with Server(tmp_path, ECHO, env=env | {"OTEL_BSP_SCHEDULE_DELAY": "600000"}) as server:
            task = await server.peer().send("hello")
            assert await server.stop() == 0
        [run] = await receiver.runs_of(task)
    assert (run.resource["service.name"], run.resource["team"], receiver.headers["x-key"]) == (
        "agents",
        "blue",
        "a-secret",
    )
    assert all(line.startswith("{") for line in server.log.splitlines())


async def test_with_no_variable_the_sdk_is_not_loaded_and_the_log_has_only_a_callers_trace(tmp_path):
    server = Server(tmp_path, {"agents": {"default": {"executor": "loaded:run"}}})
    (server.home / "loaded.py").write_text(LOADED)
    async with server:
        alice, trace = server.peer(), "0af7651916cd43dd8448eb211c80319c"
        assert answer(await alice.send("hello")) == "False"
        alice.headers["traceparent"] = f"00-{trace}-b7ad6b7169203331-01"
        await alice.send("hello")
        await eventually(lambda: server.log.count("A task settled") == 2)
    assert [json.loads(line).get("traceId") for line in server.log.splitlines() if "settled" in line] == [None, trace]
