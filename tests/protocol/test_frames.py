import json

from hypothesis import given, settings
from hypothesis import strategies as st

from dsh_a2a.protocol import codec
from dsh_a2a.protocol.frames import TEXT_PER_FRAME, artifact_frames, events, read_frames
from dsh_a2a.protocol.types import Artifact, Part, text_of

sizes = st.sampled_from([0, 1, TEXT_PER_FRAME - 1, TEXT_PER_FRAME, TEXT_PER_FRAME + 1, 3 * TEXT_PER_FRAME])
texts = st.builds(str.__mul__, st.sampled_from("a\x00🙂\u2028"), sizes)


@settings(max_examples=40)
@given(st.lists(texts, min_size=1, max_size=4), st.booleans(), st.booleans())
def test_text_is_cut_into_small_frames_that_fold_to_the_whole(pieces, append, last_chunk):
    artifact = Artifact("a", [Part(piece) for piece in pieces], name="name")
    lines = b"\n".join(artifact_frames("t", "c", artifact, append=append, last_chunk=last_chunk))
    assert max(map(len, events(lines).split(b"\n"))) < 65_536
    first, *others = updates = [frame.artifact_update for frame in read_frames(lines)]
    assert "".join(text_of(update.artifact.parts) for update in updates) == "".join(pieces)
    assert (first.append, first.artifact.name, all(update.append for update in others)) == (append, "name", True)
    assert [update.last_chunk for update in updates] == [False] * len(others) + [last_chunk]


@given(st.lists(st.text("a\n\r\x0b\x1c\x85\u2028\u2029\\图"), min_size=1))
def test_each_frame_is_one_event_however_a_client_splits_lines(frames):
    lines = events(b"\n".join(map(codec.encode, frames)), b"[", b"]").decode().splitlines()
    assert [json.loads(line.removeprefix("data: ")) for line in lines[::2]] == [[frame] for frame in frames]
    assert lines[1::2] == [""] * len(frames)
