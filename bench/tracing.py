"""What tracing costs a warm DSH turn: on, beside a server that has it off, and off, by timing what then remains."""

import statistics
import time
import timeit

from dsh_a2a import tracing
from dsh_a2a.cost import Tokens
from dsh_a2a.dsh.model.provider import vendor_of
from dsh_a2a.engine.run import run_span
from dsh_a2a.executor import Run
from dsh_a2a.protocol.time_and_ids import new_id
from dsh_a2a.store.records import ClaimedTask, RunParameters
from tests.support.model import ScriptedModel
from tests.support.otlp import OtlpReceiver

from . import servers
from .results import Figure
from .wire import connections, require

WARM_TURNS, TURNS = 20, 200
TURNS_IN_A_CONTEXT = 20  # a longer history would make the turn dearer, and so tracing's share smaller
SPANS_IN_A_TURN = 4  # the task, the queue, the preparation and the model call


async def _turn_ms(connection, number):
    began = time.monotonic()
    context = f"warm-{number // TURNS_IN_A_CONTEXT}"
    text = "".join([piece async for piece in connection.stream(f"Turn {number}", contextId=context)])
    require(text == "ok", "the model's words", text)
    return (time.monotonic() - began) * 1000


def _off_ms():
    """Everything that such a turn asks of `tracing` while that is off."""
    task_id, tokens = new_id(), Tokens(1, 1)
    run = Run(agent="", peer="", task_id=task_id, context_id="", message=None, settings=None, host=None)
    claimed_task = ClaimedTask(None, RunParameters(), b"", None, {}, 0)

    def turn():
        tracing.own_traceparent(task_id)
        span = run_span.begin(run, claimed_task, None)
        span.leave_queue()
        tracing.of_task(task_id).set_model(vendor_of(None), "model")
        with tracing.of_task(task_id).wait("prepare") as preparation:
            preparation.end()
        tracing.current.set(tracing.NO_SPAN)
        with tracing.of_task(task_id).model_call(vendor_of(None), "model", "url") as call:
            tracing.current.set(call)
            tracing.current.get().set_usage(tokens)
        tracing.traceparent_of(task_id, "")
        run_span.end(span, task_id)

    return timeit.timeit(turn, number=10_000) / 10


async def cost(kind, options):
    async with (
        ScriptedModel() as model,
        OtlpReceiver() as receiver,
        servers.ours({}, env=model.env | receiver.env) as on,
        servers.ours({}, env=model.env) as off,
        connections(on.url, 1) as [traced],
        connections(off.url, 1) as [plain],
    ):
        times = {traced: [], plain: []}
        for number in range(WARM_TURNS + TURNS):
            if number == WARM_TURNS:
                before = on.cpu(), off.cpu()
            # In turns, and each first by turns, so that both see the same machine.
            for connection in (traced, plain) if number % 2 else (plain, traced):
                times[connection].append(await _turn_ms(connection, number))
        await receiver.until(lambda: len(receiver.spans) == SPANS_IN_A_TURN * (WARM_TURNS + TURNS))
        cpu_on, cpu_off = ((target.cpu() - was) * 1000 / TURNS for target, was in zip((on, off), before, strict=True))
    wall_on, wall_off = (statistics.median(each[WARM_TURNS:]) for each in times.values())
    return {
        "tracing": Figure(wall_on, base=wall_off),
        "tracing-cpu": Figure(cpu_on, base=cpu_off),
        "tracing-off": Figure(_off_ms(), base=wall_off),
    }
