"""Takes secrets out of what a run sends, however its text is cut into chunks. Files pass untouched."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from ..executor import Output
from ..filters.secrets import Redactor, Stream
from ..protocol.types import Artifact, Part


class Redaction:
    __slots__ = ("_redactor", "_streams")

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._streams: dict[str, Stream] = {}

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._redactor.clean(value)
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return [self.value(item) for item in value] if isinstance(value, list) else value

    def part(self, part: Part) -> Part:
        if part.filename:
            return part
        if part.text is not None:
            return replace(part, text=self._redactor.clean(part.text))
        return part if part.data is UNSET else replace(part, data=self.value(part.data))

    def feed(self, artifact_id: str, text: str) -> str:
        """May hold back the end of the text, until it is known not to begin a secret."""
        if (stream := self._streams.get(artifact_id)) is None:
            stream = self._streams[artifact_id] = self._redactor.stream()
        return stream.feed(text)

    def release(self, artifact_id: str) -> str:
        stream = self._streams.pop(artifact_id, None)
        return stream.flush() if stream else ""

    def open_artifacts(self) -> list[str]:
        return list(self._streams)

    def output(self, output: Output) -> Output:
        """Only the first part can continue earlier text, and only the last can be continued."""
        artifact = output.artifact
        artifact_id = artifact.artifact_id
        parts = []
        if not (output.append and artifact.parts[0].is_plain_text):
            held = self.release(artifact_id)
            parts += [Part(held)] if held and output.append else []
        for number, part in enumerate(artifact.parts, 1):
            if not part.is_plain_text:
                parts.append(self.part(part))
                continue
            text = self.feed(artifact_id, part.text or "")
            is_open = number == len(artifact.parts) and not output.last_chunk
            parts.append(Part(text if is_open else text + self.release(artifact_id)))
        name, description, metadata = self.value([artifact.name, artifact.description, artifact.metadata])
        return replace(output, artifact=Artifact(artifact_id, parts, name, description, metadata, artifact.extensions))
