import httpx
from google.adk.agents.remote_a2a_agent import RemoteA2aAgent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, FunctionResponse, Part


async def chat(url, token, prompts, stream=False, attachment=None):
    http = httpx.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=600)
    runner = InMemoryRunner(RemoteA2aAgent("dsh", f"{url}/.well-known/agent-card.json", httpx_client=http))
    session = await runner.session_service.create_session(app_name=runner.app_name, user_id="me")
    config = RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE)
    question = None
    for prompt in prompts:
        parts = [Part(text=prompt)]
        if question:  # ADK turns a question into a function call, and takes the answer as its response.
            response = FunctionResponse(id=question.id, name=question.name, response={"result": prompt})
            parts = [Part(function_response=response)]
        if attachment:
            parts.append(Part.from_bytes(data=attachment, mime_type="text/plain"))
        text, files, question = "", [], None
        message = Content(role="user", parts=parts)
        async for event in runner.run_async(
            user_id="me", session_id=session.id, new_message=message, run_config=config
        ):
            if event.error_message:
                raise RuntimeError(event.error_message)
            if event.is_final_response() and event.content:
                said = [part for part in event.content.parts if not part.thought]
                text = "".join(part.text or "" for part in said) or text
                files += [part.inline_data.data for part in said if part.inline_data]
                question = next(iter(event.get_function_calls()), None)
        yield f"{text} {question.args}" if question else text, files
