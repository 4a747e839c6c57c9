"""The agent on a2a-sdk. BENCH_STORE is a database's URL, or empty for memory. BENCH_GRPC adds that binding."""

import hmac
import os

import uvloop
from a2a import types
from a2a.helpers import new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultGrpcServerCallContextBuilder, DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import DatabaseTaskStore, InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette

from . import asgi
from .script import chunks


class Agent(AgentExecutor):
    async def execute(self, context, event_queue):
        await event_queue.enqueue_event(new_task_from_user_message(context.message))
        updater, append = TaskUpdater(event_queue, context.task_id, context.context_id), False
        async for chunk in chunks(context.get_user_input()):
            await updater.add_artifact([types.Part(text=chunk)], "result", append=append)
            append = True
        await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class BearerCheck(DefaultGrpcServerCallContextBuilder):
    def build(self, context):
        if not hmac.compare_digest(dict(context.invocation_metadata()).get("authorization", ""), asgi.AUTHORIZATION):
            raise PermissionError
        return super().build(context)


async def open_store(url):
    if not url:
        return InMemoryTaskStore()
    from sqlalchemy.ext.asyncio import create_async_engine

    if url.startswith("sqlite"):
        # One connection, since SQLite has one writer and the others would sleep on its lock.
        engine = create_async_engine(url, pool_size=1, max_overflow=0, pool_timeout=300)
        async with engine.connect() as connection:
            await connection.exec_driver_sql("PRAGMA journal_mode = WAL")
    else:
        engine = create_async_engine(url, pool_size=32)
    store = DatabaseTaskStore(engine)
    await store.initialize()
    return store


async def start_grpc(handler, card):
    import grpc
    from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server

    server = grpc.aio.server()
    add_A2AServiceServicer_to_server(GrpcHandler(handler, BearerCheck()), server)
    address = f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"
    card.supported_interfaces.add(url=address, protocol_binding="GRPC", protocol_version="1.0")
    await server.start()
    return server


async def main():
    listener, url = asgi.listen()
    card = types.AgentCard(name="bench", capabilities=types.AgentCapabilities(streaming=True))
    for binding in ("JSONRPC", "HTTP+JSON"):
        card.supported_interfaces.add(url=url, protocol_binding=binding, protocol_version="1.0")
    handler = DefaultRequestHandler(Agent(), await open_store(os.environ.get("BENCH_STORE")), card)
    grpc_server = await start_grpc(handler, card) if os.environ.get("BENCH_GRPC") else None
    routes = [*create_jsonrpc_routes(handler, "/"), *create_agent_card_routes(card), *create_rest_routes(handler)]
    await asgi.serve(Starlette(routes=routes), listener, url)
    if grpc_server:
        await grpc_server.stop(None)


if __name__ == "__main__":
    uvloop.run(main())
