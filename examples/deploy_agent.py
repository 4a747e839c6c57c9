"""An executor of your own: it asks a question, reports progress and streams its answer.

Serve it with `dsh-a2a serve --config examples/deploy_agent.yaml`.
"""

from collections.abc import AsyncIterator

from dsh_a2a.executor import Progress, Question, Run, TaskFailed, Update

REGIONS = ["east", "west"]


async def plan(run: Run) -> AsyncIterator[Update]:
    if not run.history:
        yield Question("Which region?", {"options": REGIONS})
        return
    # The answer is a new run of the same task. The first message and the question are its history.
    service, region = run.history[0].parts[0].text, run.text.strip()
    if region not in REGIONS:
        raise TaskFailed(f"There is no region {region!r}.")
    yield Progress("Planning")
    for number, step in enumerate(("Build", "Test", "Release"), 1):
        yield f"{number}. {step} {service} in {region}\n"
