"""The official Python client, from finding the card onwards, over each binding."""

import grpc
import httpx
import pytest
from a2a import types
from a2a.client import ClientConfig, ClientFactory
from a2a.client.auth import AuthInterceptor, CredentialService
from a2a.utils.errors import InvalidParamsError, TaskNotCancelableError, TaskNotFoundError
from a2a.utils.signing import create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict
from jwt import PyJWKSet

from tests.support.bindings import CHANNEL_OPTIONS
from tests.support.puppet import steps
from tests.support.server import answer, folded, last_state, message, token_of

NAMES = {"jsonrpc": "JSONRPC", "rest": "HTTP+JSON", "grpc": "GRPC"}


class Wallet(CredentialService):
    async def get_credentials(self, security_scheme_name, context):
        return token_of("alice")


@pytest.fixture
async def official(server, binding):
    """Makes a client that has verified the card, and that learns from it where the token goes."""
    clients = []

    async def connect(agent="default", **options):
        http = httpx.AsyncClient(verify=False, trust_env=False, timeout=60)
        keys = PyJWKSet.from_dict((await http.get(f"{server.url}/.well-known/jwks.json")).json())
        verify = create_signature_verifier(lambda key_id, url: keys[key_id], ["ES256"])
        config = ClientConfig(
            httpx_client=http,
            grpc_channel_factory=lambda address: grpc.aio.insecure_channel(address, CHANNEL_OPTIONS),
            supported_protocol_bindings=[NAMES[binding]],
            **options,
        )
        client = await ClientFactory(config).create_from_url(
            f"{server.url}/a2a/{agent}", interceptors=[AuthInterceptor(Wallet())], signature_verifier=verify
        )
        clients.append((client, http))
        client.verify = verify
        return client

    yield connect
    for client, http in clients:
        await client.close()
        await http.aclose()


async def frames_of(client, text, **fields):
    request = ParseDict({"message": message(text, **fields)}, types.SendMessageRequest())
    return [MessageToDict(frame) async for frame in client.send_message(request)]


async def test_it_streams_a_conversation_with_pauses_and_odd_line_breaks(official):
    client = await official()
    asked = await frames_of(client, steps(["ask", "Which?"]))
    assert last_state(asked) == "INPUT_REQUIRED"
    script = steps(["say", "a\u2028b"], ["sleep", 0.35], ["say", "\u0085\u2029c"])
    frames = await frames_of(client, script, taskId=asked[0]["task"]["id"])
    assert (folded(frames), last_state(frames)) == ("a\u2028b\u0085\u2029c", "COMPLETED")


async def test_it_reaches_the_agent_whose_card_it_read(official):
    client = await official("echo", streaming=False)
    [reply] = await frames_of(client, "said back")
    assert answer(reply["task"]) == "said back"
    page = await client.list_tasks(types.ListTasksRequest(context_id=reply["task"]["contextId"]))
    assert [task.id for task in page.tasks] == [reply["task"]["id"]]


async def test_it_calls_every_other_operation_and_gets_typed_errors(official, gate, receiver):
    client = await official(streaming=False, polling=True)
    task_id = (await frames_of(client, steps(["hold", gate])))[0]["task"]["id"]
    assert (await client.get_task(types.GetTaskRequest(id=task_id))).id == task_id

    config = await client.create_task_push_notification_config(
        types.TaskPushNotificationConfig(task_id=task_id, url=receiver.url("hook"))
    )
    named = {"task_id": task_id, "id": config.id}
    listing = types.ListTaskPushNotificationConfigsRequest(task_id=task_id)
    assert await client.get_task_push_notification_config(types.GetTaskPushNotificationConfigRequest(**named)) == config
    assert list((await client.list_task_push_notification_configs(listing)).configs) == [config]
    await client.delete_task_push_notification_config(types.DeleteTaskPushNotificationConfigRequest(**named))
    assert not (await client.list_task_push_notification_configs(listing)).configs

    following = (await official()).subscribe(types.SubscribeToTaskRequest(id=task_id))
    assert (await anext(following)).task.id == task_id
    canceled = await client.cancel_task(types.CancelTaskRequest(id=task_id))
    assert canceled.status.state == types.TaskState.TASK_STATE_CANCELED
    assert last_state([MessageToDict(frame) async for frame in following]) == "CANCELED"

    card = await client.get_extended_agent_card(types.GetExtendedAgentCardRequest(), signature_verifier=client.verify)
    assert card.skills[-1].id == "hidden"

    ended = (await frames_of(await official(), steps()))[0]["task"]["id"]
    with pytest.raises(TaskNotCancelableError):
        await client.cancel_task(types.CancelTaskRequest(id=ended))
    with pytest.raises(TaskNotFoundError):
        await client.get_task(types.GetTaskRequest(id="none"))
    with pytest.raises(InvalidParamsError):
        await client.list_tasks(types.ListTasksRequest(page_size=101))
