"""Turns tracing on if the standard `OTEL_*` variables ask for it. A mistake in them stops the tracing, not the server.

The provider is not made the process's global one. Libraries would then add spans of their own, and those of the MCP SDK
hold the text of errors.
"""

import asyncio
import logging
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import metadata
from typing import TYPE_CHECKING

from dsh_a2a import tracing
from dsh_a2a.net.grpc_core import configure_grpc

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider

log = logging.getLogger(__name__)

FLUSH_SECONDS = 3  # at the exit, for a receiver that does not answer

_OTLP_EXPORTERS = {"http/protobuf": "otlp_proto_http", "grpc": "otlp_proto_grpc"}
_OFF = "Tracing is off, although OTEL_* variables ask for it"


@asynccontextmanager
async def exporting() -> AsyncIterator[None]:
    provider = None
    try:
        if names := _exporter_names():
            provider = _start(names)
    except ImportError:
        log.warning(_OFF, extra={"reason": "Install dsh-a2a with its extra `otel`."})
    except Exception as error:  # each exporter has classes of its own
        log.warning(_OFF, extra={"reason": str(error)})
    try:
        yield
    finally:
        if provider:
            tracing.tracer = None
            flush = threading.Thread(target=provider.shutdown, name="tracing", daemon=True)
            flush.start()
            await asyncio.to_thread(flush.join, FLUSH_SECONDS)


def _exporter_names() -> list[str]:
    """As their entry points have them."""
    if _variable("OTEL_SDK_DISABLED") == "true":
        return []
    chosen = _variable("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp_variable("ENDPOINT") else "")
    names = [name for name in map(str.strip, chosen.split(",")) if name not in ("", "none")]
    protocol = _otlp_variable("PROTOCOL") or "http/protobuf"
    if "otlp" in names and protocol not in _OTLP_EXPORTERS:
        raise ValueError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be {' or '.join(_OTLP_EXPORTERS)}.")
    return [_OTLP_EXPORTERS[protocol] if name == "otlp" else name for name in names]


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _otlp_variable(name: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _variable(f"OTEL_EXPORTER_OTLP_{name}")


def _start(exporter_names: list[str]) -> "TracerProvider":
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    from .spans import RunTracer, TaskTraceIds

    logging.getLogger("opentelemetry.util.re").addFilter(_without_header)
    if _OTLP_EXPORTERS["grpc"] in exporter_names:
        configure_grpc()
        for name in ("OTEL_EXPORTER_OTLP_COMPRESSION", "OTEL_EXPORTER_OTLP_TRACES_COMPRESSION"):
            if _variable(name) == "none":  # which the specification allows, and this exporter refuses
                del os.environ[name]
    installed = metadata.entry_points(group="opentelemetry_traces_exporter")
    if missing := set(exporter_names) - installed.names:
        raise ValueError(f"The exporter {min(missing)} is not installed. The extra `otel` has otlp and console.")
    exporters = [installed[name].load()() for name in exporter_names]
    resource, version = Resource.create(), metadata.version("dsh-a2a")
    if str(resource.attributes["service.name"]).startswith("unknown_service"):
        resource = resource.merge(Resource({"service.name": "dsh-a2a"}))
    ids = TaskTraceIds()
    provider = TracerProvider(resource=resource, id_generator=ids, shutdown_on_exit=False)
    for exporter in exporters:
        provider.add_span_processor(BatchSpanProcessor(exporter))
    tracing.tracer = RunTracer(provider.get_tracer("dsh-a2a", version), ids)
    return provider


def _without_header(record: logging.LogRecord) -> bool:
    """The SDK quotes a header that it cannot parse, which is most often the receiver's key."""
    record.msg, record.args = "OTEL_EXPORTER_OTLP_HEADERS has an entry that is not name=value. It is left out.", ()
    return True
