// What drive.py does, for a caller in JavaScript.
import { createHash } from "node:crypto";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const { chat } = await import(pathToFileURL(process.argv[2]));
for await (const line of createInterface({ input: process.stdin })) {
  const { url, token, prompts, stream, attachment } = JSON.parse(line);
  const options = { stream, attachment: attachment && Buffer.from(attachment) };
  try {
    const replies = [];
    for await (const [text, files] of chat(url, token, prompts, options)) {
      replies.push([text, files.map((file) => createHash("sha256").update(file).digest("hex"))]);
    }
    console.log(JSON.stringify({ replies }));
  } catch (error) {
    console.log(JSON.stringify({ error: String(error) }));
  }
}
