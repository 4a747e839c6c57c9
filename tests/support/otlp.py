"""An OTLP receiver on loopback, over HTTP and gRPC. It decodes with OpenTelemetry's own protobuf definitions."""

import asyncio
from dataclasses import dataclass

import grpc
from aiohttp import web
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2, trace_service_pb2_grpc
from opentelemetry.proto.trace.v1 import trace_pb2


@dataclass
class Span:
    name: str
    kind: str
    trace: str
    id: str
    parent: str
    start: int  # in nanoseconds
    end: int
    attributes: dict
    has_failed: bool
    resource: dict


def _plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


class OtlpReceiver:
    def __init__(self, protocol="http/protobuf"):
        self.protocol = protocol
        self.spans, self.headers = [], {}  # those of the last request
        self.received = b""  # every request, as it was sent
        self._arrived = asyncio.Condition()

    @property
    def env(self):
        return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.port}"}

    async def until(self, condition):
        async with asyncio.timeout(30), self._arrived:
            return await self._arrived.wait_for(condition)

    async def runs_of(self, task, count=1):
        """The spans of a task's runs, oldest first. Each ends after its children, so those have arrived too."""

        def found():
            runs = [span for span in self.spans if span.attributes.get("a2a.task.id") == task["id"]]
            return len(runs) >= count and runs

        return await self.until(found)

    def children(self, parent):
        return sorted((span for span in self.spans if span.parent == parent.id), key=lambda span: span.start)

    async def _take(self, request, headers):
        self.received += request.SerializeToString()
        self.headers = {name.lower(): value for name, value in headers}
        for batch in request.resource_spans:
            for span in (span for scope in batch.scope_spans for span in scope.spans):
                kind = trace_pb2.Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_")
                ids = span.trace_id.hex(), span.span_id.hex(), span.parent_span_id.hex()
                times = span.start_time_unix_nano, span.end_time_unix_nano
                has_failed, resource = span.status.code == span.status.STATUS_CODE_ERROR, batch.resource.attributes
                self.spans.append(
                    Span(span.name, kind, *ids, *times, _plain(span.attributes), has_failed, _plain(resource))
                )
        async with self._arrived:
            self._arrived.notify_all()
        return trace_service_pb2.ExportTraceServiceResponse()

    async def _post(self, request):
        if (request.path, request.content_type) != ("/v1/traces", "application/x-protobuf"):
            return web.Response(status=404)
        export = trace_service_pb2.ExportTraceServiceRequest.FromString(await request.read())
        reply = await self._take(export, request.headers.items())
        return web.Response(body=reply.SerializeToString(), content_type="application/x-protobuf")

    async def Export(self, request, context):
        return await self._take(request, context.invocation_metadata())

    async def __aenter__(self):
        if self.protocol == "grpc":
            self._server = grpc.aio.server()
            trace_service_pb2_grpc.add_TraceServiceServicer_to_server(self, self._server)
            self.port = self._server.add_insecure_port("127.0.0.1:0")
            await self._server.start()
        else:
            self._server = web.ServerRunner(web.Server(self._post, access_log=None), shutdown_timeout=0.01)
            await self._server.setup()
            await web.TCPSite(self._server, "127.0.0.1", 0).start()
            self.port = self._server.addresses[0][1]
        return self

    async def __aexit__(self, *_):
        await (self._server.stop(0) if self.protocol == "grpc" else self._server.cleanup())
