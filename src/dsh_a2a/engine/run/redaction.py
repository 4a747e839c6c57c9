"""Takes secrets out of what a run sends, however its text is cut into chunks. Files pass untouched."""

from typing import Any

from msgspec import UNSET
from msgspec.structs import replace

from dsh_a2a.config.reload import Config
from dsh_a2a.executor import Output
from dsh_a2a.filters.secrets import Redactor, StreamRedactor
from dsh_a2a.protocol.types import Artifact, Part, text_of


class Redaction:
    __slots__ = ("_config", "_key_shapes", "_redactor", "_secrets", "_snapshot", "_streams", "_types")

    def __init__(self, config: Config, key_shapes: bool) -> None:
        self._config = config
        self._key_shapes = key_shapes
        self._snapshot = config.latest
        self._secrets = self._snapshot.secrets
        self._redactor = self._snapshot.redactor(key_shapes)
        self._streams: dict[str, StreamRedactor] = {}  # by artifact
        self._types: dict[str, str] = {}  # the media type of the text that a stream holds

    def value(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._current().clean(value)
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        return [self.value(item) for item in value] if isinstance(value, list) else value

    def parts(self, parts: list[Part]) -> list[Part]:
        """Parts that are whole. A secret may still span several, which are then joined."""
        parts = [self._part(part) for part in parts]
        texts = [part for part in parts if part.text is not None and not part.filename]
        if len(texts) > 1 and (clean := self.value(whole := text_of(texts))) != whole:
            for part in texts:
                part.text, clean = clean, ""
        return parts

    def chunk(self, artifact_id: str, text: str) -> str:
        """May hold back the end of the text, until it is known not to begin a secret."""
        redactor = self._current()
        if (stream := self._streams.get(artifact_id)) is None:
            stream = self._streams[artifact_id] = redactor.stream()
        return stream.feed(text)

    def release(self, artifact_id: str) -> str:
        stream = self._streams.pop(artifact_id, None)
        return stream.flush() if stream else ""

    def release_all(self) -> list[Output]:
        held = {artifact_id: self._held_part(artifact_id) for artifact_id in list(self._streams)}
        return [Output(Artifact(artifact_id, [part]), append=True) for artifact_id, part in held.items() if part.text]

    def output(self, output: Output) -> Output:
        """Only the first part can continue earlier text, and only the last can be continued."""
        artifact, artifact_id = output.artifact, output.artifact.artifact_id
        parts, earlier = list(artifact.parts), Part("", media_type=self._types.get(artifact_id, ""))
        if not (output.append and parts[0].continues(earlier)):
            held = self._held_part(artifact_id)
            parts[:0] = [held] if held.text and output.append else []
        if len(parts) > 1 or not parts[0].is_plain_text:
            if parts[0].is_plain_text:
                parts[0] = replace(
                    parts[0], text=self.chunk(artifact_id, parts[0].text or "") + self.release(artifact_id)
                )
            parts = self.parts(parts)
        if (last := parts[-1]).is_plain_text:
            text = self.chunk(artifact_id, last.text or "")
            parts[-1] = replace(last, text=text + self.release(artifact_id) if output.last_chunk else text)
            self._types[artifact_id] = last.media_type
        name, description, metadata = self.value([artifact.name, artifact.description, artifact.metadata])
        return replace(output, artifact=Artifact(artifact_id, parts, name, description, metadata, artifact.extensions))

    def _held_part(self, artifact_id: str) -> Part:
        return Part(self.release(artifact_id), media_type=self._types.pop(artifact_id, ""))

    def _part(self, part: Part) -> Part:
        clean = replace(part, url=self.value(part.url), metadata=self.value(part.metadata))
        if not part.filename:
            clean.text = self.value(part.text)
            clean.data = UNSET if part.data is UNSET else self.value(part.data)
        return clean

    def _current(self) -> Redactor:
        """A secret that is configured during the run counts from then on, and one that is removed still counts."""
        if (snapshot := self._config.latest) is not self._snapshot:
            self._snapshot = snapshot
            if not snapshot.secrets <= self._secrets:
                self._secrets |= snapshot.secrets
                self._redactor = Redactor(self._secrets, key_shapes=self._key_shapes)
                for stream in self._streams.values():
                    stream.redactor = self._redactor
        return self._redactor
