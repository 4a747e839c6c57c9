"""How a stream ends for Google ADK 2.17 and Microsoft Agent Framework 1.0, by models of what each does with frames."""

import json
import random

import pytest

from tests.support.puppet import PUPPET, steps
from tests.support.server import answer, folded, last_state, reason, state

CONFIG = {"agents": {"default": {"executor": PUPPET, "rateLimitPerMinute": 0}}}

ANSWER = "The total is 1100 euros."
SAY = ["say", "The total", " is ", "1", "10", "0 euros."]
PAUSE = ["sleep", 0.01]
FILE = ["text-file", "fix.patch", "+one"]
STEP = [["say", "Let me check."], PAUSE, ["end-step"], ["progress", "Running bash"]]
RETRY = [["say", "The tot"], PAUSE, ["restart"]]
SCRIPTS = {
    "plain": [SAY],
    "paused": [SAY, PAUSE],
    "file": [SAY, FILE],
    "step": [*STEP, SAY],
    "retry": [*RETRY, SAY],
    "all": [*STEP, *RETRY, SAY, FILE, ["progress", "Done"], FILE],
}


def from_adk(*script):
    return [{"text": steps(*script), "metadata": {"is_user_input": True}}]


def adk_events(frames):
    """The parts of each event that has content, and whether it is final: neither partial nor a thought."""
    for frame in frames:
        if update := frame.get("artifactUpdate"):
            yield update["artifact"]["parts"], update.get("lastChunk", False)
        elif (update := frame.get("statusUpdate")) and "message" in update["status"]:
            yield update["status"]["message"]["parts"], state(update) not in ("SUBMITTED", "WORKING")


def adk_final(frames):
    """The texts and the files of the final events."""
    parts = [part for parts, is_final in adk_events(frames) if is_final for part in parts]
    return [part["text"] for part in parts if "text" in part], [part["raw"] for part in parts if "raw" in part]


def adk_tool_result(frames):
    *_, (parts, _) = adk_events(frames)
    return "\n".join(filter(None, (part.get("text") for part in parts)))


def microsoft_texts(frames):
    """The text of each message. An update replaces only the message just before it."""
    messages = []
    for frame in frames:
        if update := frame.get("artifactUpdate"):
            key, parts = update["artifact"]["artifactId"], update["artifact"]["parts"]
        elif (update := frame.get("statusUpdate")) and state(update) == "COMPLETED" and "message" in update["status"]:
            key, parts = update["status"]["message"]["messageId"], update["status"]["message"]["parts"]
        else:
            continue
        if not messages or messages[-1][0] != key:
            messages.append([key, ""])
        earlier = messages[-1][1] if update.get("append") else ""
        messages[-1][1] = earlier + "".join(part.get("text", "") for part in parts)
    return [text for _, text in messages if text]


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
async def test_both_get_the_answer_and_each_file_once(alice, script):
    stream = await alice.stream(from_adk(*script))
    frames = await stream.rest()
    assert adk_final(frames) == ([ANSWER], ["K29uZQ=="] * script.count(FILE))
    assert adk_tool_result(frames) == folded(frames) == ANSWER
    task = await alice.get(stream.task)
    assert (answer(task), reason(task)) == (ANSWER, "")
    assert "".join(microsoft_texts(await (await alice.stream(steps(*script))).rest())) == ANSWER


async def test_a_final_status_message_follows_the_answer(alice):
    script = SAY, FILE, ["done", "Cut short."]
    assert adk_tool_result(await (await alice.stream(from_adk(*script))).rest()) == f"{ANSWER}\nCut short."
    assert "".join(microsoft_texts(await (await alice.stream(steps(*script))).rest())) == f"{ANSWER}Cut short."


async def test_the_answer_to_a_question_needs_no_mark(alice):
    asking = await alice.stream(from_adk(*STEP, ["say", "Hm."], ["ask", "Which?"]))
    assert adk_final(await asking.rest()) == (["Which?"], [])
    frames = await (await alice.stream(steps(SAY), taskId=asking.task["id"])).rest()
    assert adk_final(frames) == ([ANSWER], [])


async def test_a_turn_that_only_relays_another_agent_is_recognised(alice):
    relayed = {"text": "For context: below is a transcript of what another agent did, quoted between"}
    assert adk_tool_result(await (await alice.stream([{"text": steps(SAY)}, relayed])).rest()) == ANSWER


async def test_text_that_only_mentions_a_mark_changes_nothing(alice):
    text = {"text": 'For context: we send {"is_user_input":true}'}
    assert microsoft_texts(await (await alice.stream([{"text": steps(SAY)}, text])).rest()) == [ANSWER]


async def test_a_failure_is_not_given_as_an_answer(alice):
    frames = await (await alice.stream(from_adk(SAY, ["fail", "No branch."]))).rest()
    assert (last_state(frames), adk_final(frames)) == ("FAILED", (["No branch."], []))


async def test_an_executors_own_artifacts_are_part_of_the_answer(alice):
    script = ["artifact", "notes", "One", False], ["artifact", "notes", " two.", True], SAY
    assert adk_tool_result(await (await alice.stream(from_adk(*script))).rest()) == f"One two.\n{ANSWER}"


async def test_a_long_answer_is_whole_for_adk_and_in_short_lines_for_others(alice):
    text = "".join(random.Random(5).choices("ab \n谢", k=50_000))
    frames = await (await alice.stream(from_adk(["say", text[:777], text[777:]], FILE))).rest()
    assert adk_tool_result(frames) == text
    frames = await (await alice.stream(steps(["flood", 50_000, 4], FILE))).rest()
    assert "".join(microsoft_texts(frames)) == "x" * 200_000
    assert max(len(json.dumps(frame)) for frame in frames) < 64_000
