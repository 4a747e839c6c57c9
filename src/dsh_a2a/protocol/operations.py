"""The eleven operations (A2A §5.3), and how each binding names them."""

from typing import NamedTuple

from . import types

VERSION = "1.0"


class Operation(NamedTuple):
    name: str  # the JSON-RPC and gRPC method
    request: type[types.Wire]
    verbs: tuple[str, ...]  # HTTP+JSON; clients use the first
    path: str
    streams: bool = False
    retired_name: str = ""  # the method's name in A2A 0.3


_CONFIGS = "/tasks/{taskId}/pushNotificationConfigs"
_OLD_CONFIG = "tasks/pushNotificationConfig/"

OPERATIONS = {
    operation.name: operation
    for operation in (
        Operation("SendMessage", types.SendMessageRequest, ("POST",), "/message:send", False, "message/send"),
        Operation(
            "SendStreamingMessage", types.SendMessageRequest, ("POST",), "/message:stream", True, "message/stream"
        ),
        Operation("GetTask", types.GetTaskRequest, ("GET",), "/tasks/{id}", False, "tasks/get"),
        Operation("ListTasks", types.ListTasksRequest, ("GET",), "/tasks", False, "tasks/list"),
        Operation("CancelTask", types.CancelTaskRequest, ("POST",), "/tasks/{id}:cancel", False, "tasks/cancel"),
        # The spec's prose says POST and its proto says GET.
        Operation(
            "SubscribeToTask",
            types.SubscribeToTaskRequest,
            ("POST", "GET"),
            "/tasks/{id}:subscribe",
            True,
            "tasks/resubscribe",
        ),
        Operation(
            "CreateTaskPushNotificationConfig",
            types.TaskPushNotificationConfig,
            ("POST",),
            _CONFIGS,
            False,
            _OLD_CONFIG + "set",
        ),
        Operation(
            "GetTaskPushNotificationConfig",
            types.PushConfigRequest,
            ("GET",),
            _CONFIGS + "/{id}",
            False,
            _OLD_CONFIG + "get",
        ),
        Operation(
            "ListTaskPushNotificationConfigs",
            types.ListPushConfigsRequest,
            ("GET",),
            _CONFIGS,
            False,
            _OLD_CONFIG + "list",
        ),
        Operation(
            "DeleteTaskPushNotificationConfig",
            types.PushConfigRequest,
            ("DELETE",),
            _CONFIGS + "/{id}",
            False,
            _OLD_CONFIG + "delete",
        ),
        Operation(
            "GetExtendedAgentCard",
            types.GetExtendedAgentCardRequest,
            ("GET",),
            "/extendedAgentCard",
            False,
            "agent/getAuthenticatedExtendedCard",
        ),
    )
}

SUCCESSORS = {operation.retired_name: name for name, operation in OPERATIONS.items()}
