"""dsh-a2a calls a framework's own server: with `dsh-a2a send`, and as the tool of a published DSH agent.

Every case goes both ways and needs the same text from each, except the two that try the command's options.
"""

import base64
import re
from typing import ClassVar

from interop.cases import ANSWER, EARLIER, QUESTION, REPLY, expect, expect_answer, expect_seen, word
from tests.support.model import bash, call, echo, say, script
from tests.support.server import answer, eventually, reason, state

_REMOTE_WORDS = re.compile(r"<(untrusted-\w+)>\n(.*)\n</\1>", re.S)


class Outbound:
    """The cases, on one running agent that the server knows as the remote `remote`."""

    def __init__(self, agent, remote, url, server, model):
        self.agent, self.remote, self.url, self.server, self.model = agent, remote, url, server, model
        self.tool = None

    async def command(self, text, *options, status=0):
        """The output, and the options with which the command says to go on."""
        found, output, errors = await self.server.cli("send", self.url, text, *options)
        expect("Traceback (most recent" not in errors, f"dsh-a2a send crashed: {errors[-250:]}")
        expect(found == status, f"dsh-a2a send exited with {found}: {output!r} {errors!r}")
        continuation = dict(re.findall(r"(--context|--task) (\S+?)\.?(?:\s|$)", errors))
        return output.removesuffix("\n"), [each for option in continuation.items() for each in option], errors

    async def call_tool(self, prompt, *before, context=None, **arguments):
        """The remote's words as the DSH agent's model got them, the whole result, and the local context."""
        self.tool = self.tool or await self._find_tool()
        steps = script(*before, call(self.tool, {"prompt": prompt, **arguments}), echo())
        task = await self.server.peer().send(steps, **({"contextId": context} if context else {}))
        expect(state(task) == "COMPLETED", f"the DSH agent's task is {state(task)}: {reason(task)}")
        words = _REMOTE_WORDS.search(answer(task))
        expect(words, f"the tool returned {answer(task)!r}")
        return words[2], answer(task), task["contextId"]

    async def _find_tool(self):
        status, output, errors = await self.server.cli("remote", "refresh", self.remote)
        expect(status == 0, f"the card was refused: {output} {errors}")

        async def offered():
            await self.server.peer().send(marker := word())
            tools = self.model.calls(marker)[-1].tools
            return next((name for name in tools if name.startswith(f"a2a__{self.remote}__")), None)

        return await eventually(offered)

    async def send(self):
        self._expect_answer((await self.command(script(REPLY)))[0])
        self._expect_answer((await self.call_tool(script(REPLY)))[0])

    async def stream(self):
        self._expect_answer((await self.command(script(REPLY), "--stream"))[0])

    async def no_stream(self):
        self._expect_answer((await self.command(script(REPLY), "--no-stream"))[0])

    async def after_tool(self):
        for ask in (self.command, self.call_tool):
            text, *_ = await ask(
                script(call("look_up", {}, text=EARLIER), REPLY) if self.agent.tools else script(REPLY)
            )
            # A server that does not mark where a step ends leaves no way to tell its text from the answer.
            self._expect_answer(text.removeprefix("".join(EARLIER)).lstrip("\n"))

    async def follow_up(self):
        first, second = word(), word()
        _, options, _ = await self.command(f"{first} {script(say('Noted.'))}")
        self._expect_answer((await self.command(f"{second} {script(REPLY)}", *options))[0])
        self._expect_remote_saw(first, second)

        first, second = word(), word()
        *_, context = await self.call_tool(f"{first} {script(say('Noted.'))}")
        self._expect_answer((await self.call_tool(f"{second} {script(REPLY)}", context=context))[0])
        self._expect_remote_saw(first, second)

    async def question(self):
        ask = call(self.agent.asks_with, {"message": QUESTION}) if self.agent.asks_with else say(QUESTION)
        region = word()
        output, options, errors = await self.command(script(ask, REPLY), status=3)
        expect(QUESTION in output + errors, f"the question was {output + errors!r}")
        self._expect_answer((await self.command(region, *options))[0].removeprefix(QUESTION))
        self._expect_remote_saw(QUESTION, region)

        region = word()
        asked, _, context = await self.call_tool(script(ask, REPLY))
        expect(QUESTION in asked, f"the question was {asked!r}")
        self._expect_answer((await self.call_tool(region, context=context))[0])
        self._expect_remote_saw(QUESTION, region)

    async def file(self):
        content, notes, saved = word(), self.server.folder / "notes.txt", self.server.folder / word()
        notes.write_text(content)
        self._expect_answer((await self.command(script(REPLY), "--file", notes, "--save", saved))[0])
        self._expect_remote_read(content)
        if self.agent.returns_files:
            expect([each.read_text() for each in saved.rglob("*.txt")] == [content], "the returned file was not saved")

        content = word()
        text, *_ = await self.call_tool(script(REPLY), bash(f"printf {content} > notes.txt"), files=["notes.txt"])
        self._expect_remote_read(content)
        if self.agent.returns_files:
            kept = [each.read_text() for each in self.server.home.glob("workspaces/**/remote-files/**/notes*.txt")]
            expect(content in kept, "the returned file is not in the workspace")
            # Our own last lines say where it was saved, and over 0.3's HTTP+JSON how it was decoded.
            text = re.sub(r"\n+\[.*notes.*\](\n+\[Over HTTP\+JSON in A2A 0\.3.*\])?\s*$", "", text)
        self._expect_answer(text)

    def _expect_answer(self, text):
        expect_answer(ANSWER if text == ANSWER + self.agent.adds else text)

    def _remote_requests(self):
        """DSH speaks to the model in the other dialect, and its requests hold the same words."""
        return [request for request in self.model.requests if request.path == "/v1/chat/completions"]

    def _expect_remote_saw(self, *texts):
        expect_seen(self._remote_requests(), *texts)

    def _expect_remote_read(self, content):
        forms = (content, base64.b64encode(content.encode()).decode())
        read = any(form in request.text for request in self._remote_requests() for form in forms)
        expect(read, "the file did not reach the agent's model")

    CASES: ClassVar = {
        "send": send,
        "stream": stream,
        "no stream": no_stream,
        "after a tool": after_tool,
        "follow-up": follow_up,
        "question": question,
        "file": file,
    }
