import { SendMessageRequest, TaskState } from "@a2a-js/sdk";
import { ClientFactory } from "@a2a-js/sdk/client";

export async function* chat(url, token, prompts, { stream, attachment }) {
  // Without the final slash, the SDK drops the last segment of the URL.
  const client = await new ClientFactory().createFromUrl(`${url}/`);
  const options = { serviceParameters: { Authorization: `Bearer ${token}` } };
  let ids = {};
  for (const prompt of prompts) {
    const sent = [{ text: prompt }];
    if (attachment) sent.push({ raw: attachment.toString("base64"), filename: "notes.txt" });
    const message = { messageId: crypto.randomUUID(), role: "ROLE_USER", parts: sent, ...ids };
    const request = SendMessageRequest.fromJSON({ message });
    const events = stream
      ? client.sendMessageStream(request, options)
      : [{ payload: { $case: "task", value: await client.sendMessage(request, options) } }];
    const artifacts = new Map();
    let task, status;
    for await (const { payload: { $case, value } } of events) {
      if ($case === "task") task = value;
      status = value.status ?? status;
      for (const { artifactId, parts } of value.artifacts ?? (value.artifact ? [value.artifact] : [])) {
        artifacts.set(artifactId, [...(value.append ? artifacts.get(artifactId) : []), ...parts]);
      }
    }
    const asks = status.state === TaskState.TASK_STATE_INPUT_REQUIRED;
    if (!asks && status.state !== TaskState.TASK_STATE_COMPLETED) throw new Error(JSON.stringify(status));
    ids = { contextId: task.contextId, taskId: asks ? task.id : undefined };
    const parts = asks ? status.message.parts : [...artifacts.values()].flat();
    const values = (kind) => parts.filter((part) => part.content.$case === kind).map((part) => part.content.value);
    yield [values("text").join(""), values("raw")];
  }
}
