"""A framework calls a DSH agent, knowing only its URL and a token. Each case checks what the framework's user gets."""

import asyncio
import contextlib
import hashlib
import json
import re
import shutil
from pathlib import Path
from typing import ClassVar

from interop import environments, snippets
from interop.cases import ANSWER, EARLIER, QUESTION, REPLY, expect, expect_answer, expect_seen, word
from interop.model import delegation
from tests.support.model import bash, call, say, script

# 1,000,000 bytes, made by the agent's own shell.
_WRITE_PATCH = "seq -f '+line %013.0f' 50000 > fix.patch"
_PATCH_HASH = hashlib.sha256("".join(f"+line {n:013}\n" for n in range(1, 50001)).encode()).hexdigest()
_TOOL_STEP = bash("true", text=EARLIER)


class Inbound:
    """The cases, on one running caller."""

    def __init__(self, caller, process, place, url, token, model):
        self.caller, self.process, self.url, self.token, self.model = caller, process, url, token, model
        self.place = place
        self.turn = asyncio.Lock()

    @classmethod
    @contextlib.asynccontextmanager
    async def start(cls, caller, environment, folder, variables, log, *details):
        here = Path(__file__).parent
        source = shutil.copy(environments.SOURCES / environment.name / caller.file, folder)
        command = ["node", here / "drive.mjs"] if source.endswith(".mjs") else ["python", "-P", here / "drive.py"]
        pipes = {"stdin": asyncio.subprocess.PIPE, "stdout": asyncio.subprocess.PIPE, "stderr": log}
        async with environments.start(environment, [*command, source], folder, variables, **pipes) as process:
            yield cls(caller, process, (environment, folder, variables, log), *details)

    async def chat(self, *prompts, stream=False, **arguments):
        """The text and the hashes of the files in each reply."""
        sent = prompts
        if self.caller.through == "tool":
            sent = [script(call("dsh", {"request": prompt}), say("Done.")) for prompt in prompts]
        elif self.caller.through == "delegation":
            sent = [delegation(f"{self.url}/.well-known/agent-card.json", prompts)]
        if stream and self.caller.through != "delegation":  # CrewAI always streams, so it has no such argument.
            arguments["stream"] = True
        arguments |= {"url": self.url, "token": self.token, "prompts": sent, **self.caller.arguments}
        # Shielded, so that a late result is never taken for the next case's.
        line = await asyncio.shield(self._exchange(arguments))
        expect(line, "the caller's process ended")
        result = json.loads(line)
        expect("error" not in result, result.get("error"))
        replies = result["replies"]
        if self.caller.through == "delegation":
            expect(replies[0][0].startswith("["), f"CrewAI reported {replies[0][0]!r}")
            replies = [(text, []) for text in json.loads(replies[0][0])]
        expect(len(replies) == len(prompts), f"there were {len(replies)} replies to {len(prompts)} messages")
        return replies

    async def _exchange(self, arguments):
        async with self.turn:
            self.process.stdin.write(json.dumps(arguments).encode() + b"\n")
            return await self.process.stdout.readline()

    async def send(self):
        [(text, _)] = await self.chat(script(REPLY))
        expect_answer(text)
        if self.caller.file.startswith("caller.") and not self.caller.arguments:
            await self._run_snippet()

    async def _run_snippet(self):
        """The whole program, as the panel gives it to a team."""
        environment, folder, variables, log = self.place
        file = folder / f"call_agent{Path(self.caller.file).suffix}"
        file.write_text(snippets.program(environment.name).replace(snippets.URL, json.dumps(self.url)))
        prompt, answer = script(REPLY), ANSWER
        if self.caller.through == "delegation":
            prompt, answer = delegation(f"{self.url}/.well-known/agent-card.json", [prompt]), json.dumps(ANSWER)
        command = ["node" if file.suffix == ".mjs" else "python", file, prompt]
        streams = {"stdin": asyncio.subprocess.DEVNULL, "stdout": asyncio.subprocess.PIPE, "stderr": log}
        variables = variables | {"A2A_TOKEN": self.token}
        async with environments.start(environment, command, folder, variables, **streams) as process:
            printed = (await process.communicate())[0].decode()
        expect(process.returncode == 0 and answer in printed, f"the panel's snippet printed {printed[-300:]!r}")

    async def stream(self):
        [(text, _)] = await self.chat(script(REPLY), stream=True)
        expect_answer(text)

    async def send_after_tool(self):
        [(text, _)] = await self.chat(script(_TOOL_STEP, REPLY))
        expect_answer(text)

    async def stream_after_tool(self):
        [(text, _)] = await self.chat(script(_TOOL_STEP, REPLY), stream=True)
        _expect_streamed_answer(text)

    async def follow_up(self):
        first, second = word(), word()
        _, (text, _) = await self.chat(f"{first} {script(say('Noted.'))}", f"{second} {script(REPLY)}")
        expect_answer(text)
        expect_seen(self.model.requests, first, second, "Noted.", "[A message, from ")

    async def question(self):
        ask = call("ask_user_question", {"questions": [{"id": "region", "question": QUESTION}]})
        region = word()
        (asked, _), (text, _) = await self.chat(script(ask, REPLY), region)
        expect(QUESTION in (asked or ""), f"the question was {asked!r}")
        expect_answer(text)
        expect_seen(self.model.requests, QUESTION, region)

    async def sends_file(self):
        content = word()
        [(text, _)] = await self.chat(script(bash("cat inbox/*"), REPLY), attachment=content)
        expect_seen(self.model.requests, content)
        expect_answer(text)

    async def answer_beside_file(self):
        [(text, _)] = await self.chat(_delivery("echo +one > fix.patch"))
        expect_answer(text)
        [(text, _)] = await self.chat(_delivery("echo +one > fix.patch"), stream=True)
        _expect_streamed_answer(text)

    async def gets_file(self):
        for stream in self.caller.reads_files_when_streaming:
            [(_, files)] = await self.chat(_delivery(_WRITE_PATCH), stream=stream)
            expect(files == [_PATCH_HASH], f"with stream={stream}, the files' hashes were {files}")

    CASES: ClassVar = {
        "send": send,
        "stream": stream,
        "send after a tool": send_after_tool,
        "stream after a tool": stream_after_tool,
        "follow-up": follow_up,
        "question": question,
        "sends a file": sends_file,
        "answer beside a file": answer_beside_file,
        "gets a 1 MB file": gets_file,
    }


def _delivery(command):
    return script(bash(command, text=EARLIER), call("present", {"files": [{"path": "fix.patch"}]}), REPLY)


def _expect_streamed_answer(text):
    """What has been streamed cannot be taken back, so the earlier step's text and the tools' names may come first."""
    progress = rf"({re.escape(''.join(EARLIER))})?\s*(Running bash)?\s*(Running present)?\s*"
    expect(re.fullmatch(progress + re.escape(ANSWER), text or ""), f"the answer was {text!r}")
