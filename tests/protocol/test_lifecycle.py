import pytest
from hypothesis import given
from hypothesis import strategies as st

from dsh_a2a.protocol import lifecycle
from dsh_a2a.protocol.frames import artifact_frames, read_frames
from dsh_a2a.protocol.types import Artifact, Part, TaskState


@pytest.mark.parametrize("ended", ["COMPLETED", "FAILED", "CANCELED", "REJECTED"])
def test_a_terminal_state_has_no_way_out(ended):
    for following in TaskState:
        with pytest.raises(lifecycle.IllegalTransition):
            lifecycle.check(TaskState[ended], following)


texts = st.builds(lambda text, times: Part(text * times), st.text(max_size=3), st.sampled_from([1, 1, 5000]))
parts = st.lists(texts | st.just(Part(data=None)) | st.just(Part("file", filename="f")), min_size=1, max_size=3)


def content(parts):
    return "".join(part.text if part.is_plain_text else f"<{part.filename}>" for part in parts)


@given(st.lists(st.tuples(st.sampled_from("ab"), parts, st.booleans()), max_size=8))
def test_updates_and_the_frames_made_from_them_fold_to_the_same_content(updates):
    wanted, direct, framed = {}, lifecycle.Artifacts(), lifecycle.Artifacts()
    for artifact_id, new_parts, append in updates:
        wanted[artifact_id] = (wanted.get(artifact_id, "") if append else "") + content(new_parts)
        direct.apply(Artifact(artifact_id, new_parts), append=append)
        for frame in read_frames(
            b"\n".join(artifact_frames("t", "c", Artifact(artifact_id, new_parts), append=append))
        ):
            framed.apply(frame.artifact_update.artifact, append=frame.artifact_update.append)
    for artifacts in (direct, framed):
        assert {artifact.artifact_id: content(artifact.parts) for artifact in artifacts.folded()} == wanted


def test_separate_parts_of_one_update_stay_separate():
    artifacts = lifecycle.Artifacts([Artifact("a", [Part("one"), Part("two")])])
    artifacts.apply(Artifact("a", [Part("+"), Part("three")]), append=True)
    assert artifacts.folded()[0].parts == [Part("one"), Part("two+"), Part("three")]
