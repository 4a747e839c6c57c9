"""For any text and any chunking in each style, the answer is that text."""

import time
from itertools import accumulate, pairwise
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from dsh_a2a.client import Call
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.types import StreamResponse

SCENARIO = ["The", " total", " is", " ", "1", "10", "0", " eu", "ros", "."]


def message(text, name):
    return {"messageId": str(name), "role": "ROLE_AGENT", "parts": [{"text": text}]}


def status(text=None, name="", state="WORKING"):
    said = {} if text is None else {"message": message(text, name)}
    return {"statusUpdate": {"taskId": "t", "status": {"state": f"TASK_STATE_{state}", **said}}}


def artifact(text, name="a", append=False):
    piece = {"artifactId": str(name), "parts": [{"text": text}]}
    return {"artifactUpdate": {"taskId": "t", "artifact": piece, "append": append}}


def task(**fields):
    return {"task": {"id": "t", "status": {"state": "TASK_STATE_COMPLETED"}, **fields}}


def read(frames):
    call = Call(SimpleNamespace(transport=SimpleNamespace(max_reply_bytes=1 << 30)), "t")
    for frame in [status(), *frames]:
        call._apply(codec.convert(frame, StreamResponse))
    if call.state.name == "WORKING":
        call._apply(codec.convert(status(state="COMPLETED"), StreamResponse))
    return call


def statuses(texts, one_id=False):
    return [status(text, "m" if one_id else at) for at, text in enumerate(texts)]


def messages(texts, one_id=False):
    return [{"message": message(text, "m" if one_id else at)} for at, text in enumerate(texts)]


def history(texts, one_id=False):
    return [task(history=[message(text, "m" if one_id else at) for at, text in enumerate(texts)])]


CARRIERS = st.sampled_from([statuses, messages, history])
CHUNK = st.sampled_from(["1", "10", "0", " ", "\n\n", "谢", "ha", "It is.", "Yes"]) | st.text(min_size=1, max_size=40)
CHUNKS = st.lists(CHUNK, min_size=1, max_size=12).filter(lambda chunks: "".join(chunks).strip())
quick = settings(max_examples=120, deadline=None)


@quick
@given(CHUNKS, CARRIERS, st.booleans())
@example(["1", "1"], statuses, False)
@example(["1", "10"], statuses, True)
def test_any_chunking_is_exact_when_the_agent_marks_its_chunks_or_gives_the_whole(chunks, carry, one_id):
    text = "".join(chunks)
    appended = [artifact(chunk, append=at > 0) for at, chunk in enumerate(chunks)]
    stored = task(artifacts=[{"artifactId": "a", "parts": [{"text": chunk} for chunk in chunks]}])
    streamed = carry(chunks, one_id) if carry is not history else []
    for frames in (
        appended,
        [*appended, artifact(text)],
        [*appended, status(text, "end", "COMPLETED")],
        [*appended, stored],
        [*streamed, artifact(text)],
        [*streamed, stored],
        [*streamed, *history([text])],
        [*streamed, status(text, "end", "COMPLETED")],
        [artifact(so_far) for so_far in accumulate(chunks)],
    ):
        assert read(frames).text == text, frames


@quick
@given(CHUNKS, CARRIERS, st.booleans())
@example(SCENARIO, statuses, False)
def test_the_text_so_far_gives_the_text(chunks, carry, one_id):
    assert read(carry(list(accumulate(chunks)), one_id)).text == "".join(chunks)


@quick
@given(CHUNKS, CARRIERS, st.booleans())
@example(SCENARIO, statuses, False)
@example(["1", "1"], statuses, False)
@example(["1", "10"], messages, True)
@example(["1", "0", "10"], statuses, True)
@example(["a", "x" * 40, "x" * 40, "x" * 40], statuses, False)
def test_deltas_give_the_text_unless_they_are_also_another_style(chunks, carry, one_id):
    text, call = "".join(chunks), read(carry(chunks, one_id))
    repeats = [len(before) for before, after in pairwise(chunks) if after.startswith(before)]
    if call.text == text:
        return
    if call.text.replace("\n", "") == text.replace("\n", "") and len(call.answer) > 1:
        assert not one_id  # whole sentences with ids of their own, as separate messages are
    elif len(repeats) == len(chunks) - 1:  # each begins with the one before, as the text so far does
        assert call.text == chunks[-1] and (repr(text) if sum(repeats) < 8 else "given once") in call.notes[0]
    elif "".join(chunks[:-1]).strip() == chunks[-1].strip():  # as deltas and then the whole do
        assert call.text == chunks[-1] and len(call.text) >= 8
    else:  # as several growing messages do
        assert 2 * len(repeats) >= len(chunks) - 1 and max(repeats) >= 8
        assert all(chunk.strip() in call.text for chunk in chunks)


REPEATING = st.sampled_from(["Thinking.", "Reading...", "Yes.", "12345678", "123456789", " " * 8, "-" * 9, "x" * 40])


@settings(quick, max_examples=400)
@given(st.lists(REPEATING | CHUNK, min_size=1, max_size=6), CARRIERS, st.booleans())
@example(["Thinking.", "That is what she does."], statuses, False)
@example(["12345678", "123456789"], statuses, False)
@example(["x" * 40, "x" * 40], messages, True)
@example(["x" * 40 + ".", "And so.", "X" * 40 + ".", "And so.", "X" * 40 + "."], statuses, False)
def test_no_delta_loses_a_character_without_a_note(chunks, carry, one_id):
    call = read(carry(chunks, one_id))
    assert call.notes or "".join(call.text.split()) == "".join("".join(chunks).split())


@pytest.mark.parametrize(
    ("frames", "expected", "quoted"),
    [
        (statuses(["Thinking.", "That is what she does."]), "That is what she does.", "Thinking."),
        ([artifact(chunk) for chunk in ("1", "10", "0")], "0", "1100"),
        ([artifact(chunk) for chunk in ("今天天气很好", "我们去公园")], "我们去公园", "今天天气很好我们去公园"),
        ([*statuses(["It", " is", " 4"]), *history(["Request logged."])], "Request logged.", "It is 4"),
        ([*statuses(["It", " is", " 4"]), *history(["Working..."])], "It is 4", "Working..."),
    ],
)
def test_what_a_guess_leaves_out_is_quoted(frames, expected, quoted):
    call = read(frames)
    assert call.text == expected and [repr(quoted) in note for note in call.notes] == [True]


def test_progress_that_the_stored_task_leaves_out_too_needs_no_note():
    call = read([*statuses(["Running bash", "It is 4."]), *history(["It is 4."])])
    assert (call.text, call.notes) == ("It is 4.", [])


def test_two_files_of_a_round_size_are_joined_only_where_no_frame_shows_better_and_then_with_a_note():
    both = {"artifactId": "a", "parts": [{"raw": letter * 4000, "filename": "f"} for letter in "AB"]}
    streamed, stored = {"artifactUpdate": {"taskId": "t", "artifact": both}}, task(artifacts=[both])
    assert len(read([streamed]).answer[0]) == len(read([streamed, stored]).answer[0]) == 2
    assert "may be separate files" in read([stored]).notes[0]


@pytest.mark.parametrize(
    ("frames", "expected"),
    [
        (statuses(SCENARIO), "The total is 1100 euros."),
        (statuses(["1", "1"]), "11"),
        (statuses([" " * 8, " " * 9 + "x", " = 1"]), " " * 17 + "x = 1"),
        ([status("Checking account"), status("Done.", "end", "COMPLETED")], "Checking account\n\nDone."),
        (statuses(["正在营业的店有三家。", "都在市中心。"]), "正在营业的店有三家。\n\n都在市中心。"),
        (
            [artifact(f"{'k' * 40}:\n{indent}b", len(indent)) for indent in ("", "\t")],
            f"{'k' * 40}:\nb\n\n{'k' * 40}:\n\tb",
        ),
        (statuses(["1", "10", "0"]), "1100"),
        (statuses(["谢", "谢", "!"]), "谢谢!"),
        (statuses(["Pi is 3.", "14 or so."]), "Pi is 3.14 or so."),
        (statuses([*SCENARIO, "".join(SCENARIO)]), "The total is 1100 euros."),
        (statuses(["Thinking...", *SCENARIO]), "The total is 1100 euros."),
        (statuses(["Let me check.", "It is 4."]), "Let me check.\n\nIt is 4."),
        (statuses(["Let me", "Let me check.", "It", "It is four", "It is four."]), "Let me check.\n\nIt is four."),
        ([*statuses(["It", " is"], True), status("Yes", "n"), status("!", "n")], "It is\n\nYes!"),
        ([*statuses(SCENARIO[:-1]), status(".", "end", "COMPLETED")], "The total is 1100 euros."),
        ([*statuses(SCENARIO), status("Done.", "end", "COMPLETED")], "The total is 1100 euros.\n\nDone."),
        ([status("Beijing is it."), status("Done.", "end", "COMPLETED")], "Beijing is it.\n\nDone."),
        (
            [*statuses(["Checking in is", " at 3 pm"]), status("Done.", "end", "COMPLETED")],
            "Checking in is at 3 pm\n\nDone.",
        ),
        ([*statuses(SCENARIO, True), *history(["The"])], "The total is 1100 euros."),
        ([artifact(chunk) for chunk in SCENARIO], "The total is 1100 euros."),
        ([artifact(chunk) for chunk in ("谢", "谢", "你", "们")], "谢谢你们"),
        ([artifact(text) for text in ("A draft ", " 42", " 42")], " 42"),
        ([artifact(chunk, at) for at, chunk in enumerate(SCENARIO)], "The total is 1100 euros."),
        ([artifact(text, at) for at, text in enumerate(accumulate(SCENARIO))], "The total is 1100 euros."),
        ([artifact("A draft."), artifact("The answer.")], "The answer."),
        ([artifact("One.", 1), artifact("Two.", 2)], "One.\n\nTwo."),
        ([artifact("4"), task(artifacts=[{"artifactId": "other", "parts": [{"text": "42"}]}])], "42"),
        (
            [*statuses(["I have two", " options."]), status("Which?", "q", "INPUT_REQUIRED")],
            "I have two options.\n\nWhich?",
        ),
    ],
)
def test_sequences(frames, expected):
    assert read(frames).text == expected


@pytest.mark.parametrize("style", ["deltas", "appended", "ids", "replaced"])
def test_time_is_linear(style):
    def seconds(count):
        texts = [f" {at}" for at in range(count)]
        frames = {
            "deltas": lambda: statuses(texts),
            "appended": lambda: [artifact(text, append=True) for text in texts],
            "ids": lambda: [artifact(text, text) for text in texts],
            "replaced": lambda: [artifact(text) for text in texts],
        }[style]()
        began = time.process_time()
        assert read(frames).text == "".join(texts)
        return time.process_time() - began

    # 16 times is linear, and 256 times quadratic. A garbage collection can land in any one try.
    limit = 64 * seconds(500)
    assert any(seconds(8000) < limit for _ in range(3))
