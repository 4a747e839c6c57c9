"""An executor that does what its message says, so that one server can play any part.

await alice.send(steps(["say", "a"], ["hold", gate], ["ask", "Which?"]))
"""

import asyncio
import gc
import io
import json
import os
from pathlib import Path

from dsh_a2a.executor import (
    Done,
    EndStep,
    Facts,
    File,
    Note,
    Output,
    Progress,
    Question,
    Reply,
    Restart,
    TaskFailed,
    TaskRejected,
    ToolNote,
)
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import Artifact, Part

PUPPET = "tests.support.puppet:perform"


def steps(*script):
    return json.dumps(script, default=str)


def marks(path):
    """The lines that `mark` steps have written."""
    return path.read_text().split() if path.exists() else []


def _mark(path, word):
    with open(path, "a") as file:
        file.write(f"{word}\n")


async def perform(run):
    cleanups = []
    try:
        for verb, *values in json.loads(run.message.parts[0].text):
            match verb, *values:
                case "say", *chunks:
                    for chunk in chunks:
                        yield chunk
                case "count", first, last, pause:
                    for number in range(first, last + 1):
                        yield f"{number} "
                        if pause is not None:
                            await asyncio.sleep(pause)
                case "flood", size, count:
                    for _ in range(count):
                        yield "x" * size
                case "hold", path:  # until the file exists
                    while not os.path.exists(path):
                        await asyncio.sleep(0.01)
                case "sleep", seconds:
                    await asyncio.sleep(seconds)
                case "mark", path, word:
                    _mark(path, word)
                case "on-exit", path, word:
                    cleanups.append((path, word))
                case ("end-step",):
                    yield EndStep()
                case ("restart",):
                    yield Restart()
                case "progress", text:
                    yield Progress(text)
                case "facts", facts:
                    yield Facts(facts)
                case "note", kind, detail:
                    yield Note(kind, detail)
                case "tool", call, output, times:
                    yield ToolNote("tool", {"call": call, "tool": "bash", "arguments": json.dumps({"command": call})})
                    yield ToolNote("tool-result", {"call": call, "tool": "bash", "output": output * times})
                case "artifact", artifact_id, text, append:
                    yield Output(Artifact(artifact_id, [Part(text)]), append)
                case "parts", artifact_id, parts, append:
                    yield Output(Artifact(artifact_id, codec.convert(parts, list[Part])), append)
                case ("mirror",):
                    yield Output(Artifact("mirror", run.message.parts[1:], metadata=run.message.metadata))
                case "file", name, path:
                    with Path(path).open("rb") as content:
                        yield File(name, content)
                case "text-file", name, text:
                    yield File(name, io.BytesIO(text.encode()))
                case "ask", text, *data:
                    yield Question(text, *data)
                case "approve", tool, arguments:
                    yield f"approved={await run.host.approve(tool, arguments)} "
                case "remember", key, value:
                    await run.host.remember(key, value)
                case "tell", field:
                    yield json.dumps(len(run.history) if field == "history" else getattr(run, field))
                case "count-lists", length:  # of this length, in the whole server
                    yield str(sum(type(each) is list and len(each) == length for each in gc.get_objects()))
                case "done", text:
                    yield Done(text)
                case "reply", text:
                    yield Reply([Part(text)])
                case "fail", text:
                    raise TaskFailed(text)
                case "reject", text:
                    raise TaskRejected(text)
                case "crash", text:
                    raise RuntimeError(text)
                case ("exit",):
                    raise SystemExit(3)
                case ("nonsense",):
                    yield 42
                case ("unsendable",):
                    yield Output(Artifact("odd", [Part(data=object())]))
                case "stubborn", seconds:  # ignores being cancelled, once
                    try:
                        await asyncio.sleep(seconds)
                    except asyncio.CancelledError:
                        yield "ignored"
                case _:
                    raise ValueError(verb)
    finally:
        for path, word in cleanups:
            await asyncio.sleep(0.05)
            _mark(path, word)
