"""The messages of a2a.proto (1.0.1), shared by the server, the client and the store.

Encoding one of these gives canonical ProtoJSON. They forbid unknown fields only so that `codec.decode` notices
input that is not canonical and takes its tolerant path.
"""

from enum import StrEnum
from typing import Any

from msgspec import UNSET, Struct

Metadata = dict[str, Any]


class Wire(Struct, rename="camel", omit_defaults=True, forbid_unknown_fields=True):
    pass


class TaskState(StrEnum):
    """In the order of the proto's numbers."""

    UNSPECIFIED = "TASK_STATE_UNSPECIFIED"
    SUBMITTED = "TASK_STATE_SUBMITTED"
    WORKING = "TASK_STATE_WORKING"
    COMPLETED = "TASK_STATE_COMPLETED"
    FAILED = "TASK_STATE_FAILED"
    CANCELED = "TASK_STATE_CANCELED"
    INPUT_REQUIRED = "TASK_STATE_INPUT_REQUIRED"
    REJECTED = "TASK_STATE_REJECTED"
    AUTH_REQUIRED = "TASK_STATE_AUTH_REQUIRED"


class Role(StrEnum):
    """In the order of the proto's numbers."""

    UNSPECIFIED = "ROLE_UNSPECIFIED"
    USER = "ROLE_USER"
    AGENT = "ROLE_AGENT"


class Part(Wire):
    """Exactly one of `text`, `raw`, `url` and `data`. JSON null is a value of `data`, so absence is `UNSET`."""

    text: str | None = None
    raw: bytes | None = None
    url: str | None = None
    data: Any = UNSET
    filename: str = ""
    media_type: str = ""
    metadata: Metadata | None = None

    def __post_init__(self) -> None:
        if (self.text is not None) + (self.raw is not None) + (self.url is not None) + (self.data is not UNSET) != 1:
            raise ValueError("A part needs exactly one of text, raw, url and data")

    @property
    def is_plain_text(self) -> bool:
        """Text that is no file and has no metadata. It may be cut up, or joined to more of its media type."""
        return self.text is not None and not (self.filename or self.metadata)

    def continues(self, earlier: "Part") -> bool:
        return self.is_plain_text and earlier.is_plain_text and self.media_type == earlier.media_type


def text_of(parts: list[Part], separator: str = "") -> str:
    return separator.join([part.text for part in parts if part.text is not None])


class Message(Wire):
    message_id: str = ""
    role: Role = Role.UNSPECIFIED
    parts: list[Part] = []
    context_id: str = ""
    task_id: str = ""
    metadata: Metadata | None = None
    extensions: list[str] = []
    reference_task_ids: list[str] = []

    def plain_values(self) -> list[Any]:
        """Those of its fields that can hold any number of values."""
        of_parts = (value for part in self.parts for value in (part.data, part.metadata))
        return [self.metadata, self.extensions, self.reference_task_ids, *of_parts]


class Artifact(Wire):
    artifact_id: str = ""
    parts: list[Part] = []
    name: str = ""
    description: str = ""
    metadata: Metadata | None = None
    extensions: list[str] = []


class TaskStatus(Wire):
    state: TaskState = TaskState.UNSPECIFIED
    message: Message | None = None
    timestamp: str = ""


class Task(Wire):
    id: str
    status: TaskStatus
    context_id: str = ""
    artifacts: list[Artifact] = []
    history: list[Message] = []
    metadata: Metadata | None = None


class TaskStatusUpdateEvent(Wire):
    task_id: str
    status: TaskStatus
    context_id: str = ""
    metadata: Metadata | None = None


class TaskArtifactUpdateEvent(Wire):
    task_id: str
    artifact: Artifact
    context_id: str = ""
    append: bool = False
    last_chunk: bool = False
    metadata: Metadata | None = None


class StreamResponse(Wire):
    """One frame of a stream. With only `task` or `message` it is also the result of SendMessage."""

    task: Task | None = None
    message: Message | None = None
    status_update: TaskStatusUpdateEvent | None = None
    artifact_update: TaskArtifactUpdateEvent | None = None


class AuthenticationInfo(Wire):
    scheme: str
    credentials: str = ""


class TaskPushNotificationConfig(Wire):
    url: str
    task_id: str = ""
    id: str = ""
    token: str = ""
    authentication: AuthenticationInfo | None = None
    tenant: str = ""


class SendMessageConfiguration(Wire):
    accepted_output_modes: list[str] = []
    task_push_notification_config: TaskPushNotificationConfig | None = None
    history_length: int | None = None
    return_immediately: bool = False


class SendMessageRequest(Wire):
    message: Message
    configuration: SendMessageConfiguration | None = None
    metadata: Metadata | None = None
    tenant: str = ""


class GetTaskRequest(Wire):
    id: str
    history_length: int | None = None
    tenant: str = ""


class ListTasksRequest(Wire):
    context_id: str = ""
    status: TaskState = TaskState.UNSPECIFIED
    page_size: int | None = None
    page_token: str = ""
    history_length: int | None = None
    status_timestamp_after: str = ""
    include_artifacts: bool = False
    tenant: str = ""


class ListTasksResponse(Wire):
    tasks: list[Task] = []
    next_page_token: str = ""
    page_size: int = 0
    total_size: int = 0


class CancelTaskRequest(Wire):
    id: str
    metadata: Metadata | None = None
    tenant: str = ""


class SubscribeToTaskRequest(Wire):
    id: str
    tenant: str = ""


class PushConfigRequest(Wire):
    """Names one push configuration, to get or to delete."""

    task_id: str
    id: str
    tenant: str = ""


class ListPushConfigsRequest(Wire):
    task_id: str
    page_size: int = 0
    page_token: str = ""
    tenant: str = ""


class ListPushConfigsResponse(Wire):
    configs: list[TaskPushNotificationConfig] = []
    next_page_token: str = ""


class GetExtendedAgentCardRequest(Wire):
    tenant: str = ""


class AgentInterface(Wire):
    url: str
    protocol_binding: str = ""
    protocol_version: str = ""
    tenant: str = ""


class AgentExtension(Wire):
    uri: str = ""
    description: str = ""
    required: bool = False
    params: Metadata | None = None


class AgentCapabilities(Wire):
    streaming: bool | None = None
    push_notifications: bool | None = None
    extended_agent_card: bool | None = None
    extensions: list[AgentExtension] = []


class AgentSkill(Wire):
    id: str = ""
    name: str = ""
    description: str = ""
    tags: list[str] = []
    examples: list[str] = []
    input_modes: list[str] = []
    output_modes: list[str] = []
    security_requirements: list[Metadata] = []


class AgentProvider(Wire):
    organization: str = ""
    url: str = ""


class AgentCardSignature(Wire):
    protected: str
    signature: str
    header: Metadata | None = None


class AgentCard(Wire):
    name: str = ""
    description: str = ""
    version: str = ""
    supported_interfaces: list[AgentInterface] = []
    capabilities: AgentCapabilities | None = None
    default_input_modes: list[str] = []
    default_output_modes: list[str] = []
    skills: list[AgentSkill] = []
    provider: AgentProvider | None = None
    security_schemes: dict[str, Metadata] = {}
    security_requirements: list[Metadata] = []
    signatures: list[AgentCardSignature] = []
    documentation_url: str = ""
    icon_url: str = ""
