from crewai import Agent, Crew, Task
from crewai.a2a import A2AClientConfig
from crewai.a2a.auth import BearerTokenAuth
from crewai_files import TextFile


async def chat(url, token, prompts, attachment=None):
    dsh = A2AClientConfig(endpoint=f"{url}/.well-known/agent-card.json", auth=BearerTokenAuth(token=token))
    lead = Agent(role="Lead", goal="Get answers", backstory="You delegate.", llm="openai/gpt-4o", a2a=dsh)
    files = {"notes": TextFile(source=attachment)} if attachment else {}
    for prompt in prompts:
        task = Task(description=prompt, expected_output="The answer", agent=lead, input_files=files)
        result = await Crew(agents=[lead], tasks=[task]).kickoff_async()
        yield result.raw, []
