import { AgentCard, Task, TaskArtifactUpdateEvent, TaskStatusUpdateEvent, Part } from "@a2a-js/sdk";
import { AgentEvent, DefaultRequestHandler, InMemoryTaskStore } from "@a2a-js/sdk/server";
import { agentCardHandler, jsonRpcHandler, UserBuilder } from "@a2a-js/sdk/server/express";
import express from "express";
import OpenAI from "openai";

const model = new OpenAI();
const histories = new Map();

// Streams the model's reply, and returns the files that it was sent. A reply that ends in "?" is a question.
const clerk = {
  async execute({ taskId, contextId, userMessage }, bus) {
    const publish = (artifactId, parts, append) =>
      bus.publish(AgentEvent.artifactUpdate(
        TaskArtifactUpdateEvent.fromJSON({ taskId, contextId, artifact: { artifactId, parts }, append })));
    bus.publish(AgentEvent.task(Task.fromJSON({ id: taskId, contextId, status: { state: "TASK_STATE_WORKING" } })));
    const content = userMessage.parts.map((part) => Buffer.from(part.content.value).toString()).join("\n");
    const messages = [...(histories.get(contextId) ?? []), { role: "user", content }];
    let reply = "";
    for await (const chunk of await model.chat.completions.create({ model: "my-model", messages, stream: true })) {
      const text = chunk.choices[0]?.delta.content;
      if (text) publish("answer", [{ text }], reply !== "");
      reply += text ?? "";
    }
    histories.set(contextId, [...messages, { role: "assistant", content: reply }]);
    const files = userMessage.parts.filter((part) => part.content.$case === "raw");
    if (files.length) publish("files", files.map(Part.toJSON), false);
    const message = { messageId: crypto.randomUUID(), role: "ROLE_AGENT", parts: [{ text: reply }] };
    const status = reply.endsWith("?")
      ? { state: "TASK_STATE_INPUT_REQUIRED", message }
      : { state: "TASK_STATE_COMPLETED" };
    bus.publish(AgentEvent.statusUpdate(TaskStatusUpdateEvent.fromJSON({ taskId, contextId, status })));
    bus.finished();
  },
  async cancelTask() {},
};

const card = AgentCard.fromJSON({
  name: "clerk",
  description: "Answers questions about orders.",
  version: "1.0.0",
  supportedInterfaces: [{ url: process.env.PUBLIC_URL, protocolBinding: "JSONRPC", protocolVersion: "1.0" }],
  capabilities: { streaming: true },
});
const requestHandler = new DefaultRequestHandler(card, new InMemoryTaskStore(), clerk);
express()
  .use("/.well-known/agent-card.json", agentCardHandler({ agentCardProvider: requestHandler }))
  .use(jsonRpcHandler({ requestHandler, userBuilder: UserBuilder.noAuthentication }))
  .listen(Number(process.env.PORT), "127.0.0.1");
