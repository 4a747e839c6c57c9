"""ListTasks. Filters are tried on the probe's own context, so that other work on the server cannot upset them."""

from typing import Any

from dsh_a2a.probe.checks import Group, expect, expect_equal, need, quote
from dsh_a2a.probe.interface import Interface, expect_invalid, task_in
from dsh_a2a.probe.reply import Reply
from dsh_a2a.protocol.errors import Fault
from dsh_a2a.protocol.lifecycle import FAILED, REJECTED
from dsh_a2a.protocol.time_and_ids import DAY_MS, new_id, parse_timestamp, timestamp
from dsh_a2a.protocol.types import ListTasksRequest, ListTasksResponse, Task

from .sending import follow_up
from .tasks import texts_of

LISTING = Group[Interface]("listing")


async def ask(interface: Interface, *, token: str | None = None, **query: Any) -> Reply:
    reply = await interface.call("ListTasks", ListTasksRequest(**query), token=token)
    need(not reply.is_fault(Fault.UNSUPPORTED_OPERATION), "The server does not list tasks for this caller.")
    return reply


async def _own_tasks(interface: Interface) -> list[Task]:
    """The two tasks of one context, the older first."""
    first, second = await interface.ended_task(), task_in(await interface.shared(follow_up))
    need(first.context_id == second.context_id and first.id != second.id, "No context has two tasks.")
    return [first, second]


async def _ask_own(interface: Interface, **query: Any) -> Reply:
    return await ask(interface, context_id=(await _own_tasks(interface))[0].context_id, **query)


async def _own_page(interface: Interface, **query: Any) -> ListTasksResponse:
    return (await _ask_own(interface, **query)).result(ListTasksResponse)


def _ids(tasks: list[Task]) -> list[str]:
    return sorted(task.id for task in tasks)


def _expect_all_fields(reply: Reply) -> None:
    reply.result(ListTasksResponse)
    missing = [name for name in ("tasks", "nextPageToken", "pageSize", "totalSize") if name not in reply.payload()]
    expect(not missing, f"These are missing: {', '.join(missing)}.")


@LISTING.check("3.1.4", "A page has tasks, nextPageToken, pageSize and totalSize")
async def _(interface: Interface) -> None:
    await interface.first_reply()
    _expect_all_fields(await ask(interface, page_size=10, history_length=0))


@LISTING.check("3.1.4", "An empty page has them too")
async def _(interface: Interface) -> None:
    reply = await ask(interface, context_id=new_id())
    _expect_all_fields(reply)
    page = reply.result(ListTasksResponse)
    expect(not (page.tasks or page.total_size or page.next_page_token), f"An unknown context gave {reply}")


@LISTING.check("3.1.4", "Tasks come newest first")
async def _(interface: Interface) -> None:
    await _own_tasks(interface)
    tasks = (await ask(interface, page_size=10, history_length=0)).result(ListTasksResponse).tasks
    stamps = [task.status.timestamp for task in tasks if task.status.timestamp]
    times = [parse_timestamp(stamp) for stamp in stamps]
    need(len(set(times)) > 1, "No two listed tasks have different timestamps.")
    expect(times == sorted(times, reverse=True), f"Their times are {quote(stamps)}.")


@LISTING.check("3.1.4", "contextId gives that context's tasks, and counts them")
async def _(interface: Interface) -> None:
    page = await _own_page(interface)
    expect_equal("The list of ids", _ids(page.tasks), _ids(await _own_tasks(interface)))
    expect_equal("totalSize", page.total_size, 2)


@LISTING.check("3.1.4", "Pages hold each task once, and the last has an empty token")
async def _(interface: Interface) -> None:
    seen: list[Task] = []
    token = ""
    for _ in range(3):  # a server may end on an empty page
        page = await _own_page(interface, page_size=1, page_token=token)
        expect(len(page.tasks) <= 1, f"pageSize 1 gave {len(page.tasks)} tasks.")
        seen += page.tasks
        if not (token := page.next_page_token):
            break
    expect_equal("The list of ids", _ids(seen), _ids(await _own_tasks(interface)))
    expect(not token, "There is still a nextPageToken after the last task.")


@LISTING.check("3.1.4", "status gives only tasks in that state")
async def _(interface: Interface) -> None:
    first = (await _own_tasks(interface))[0]
    other = FAILED if first.status.state is REJECTED else REJECTED
    expect(first.id in _ids((await _own_page(interface, status=first.status.state)).tasks), "A task in it is left out.")
    expect(first.id not in _ids((await _own_page(interface, status=other)).tasks), "A task in another state is listed.")


@LISTING.check("3.1.4", "statusTimestampAfter leaves out older tasks")
async def _(interface: Interface) -> None:
    first = (await _own_tasks(interface))[0]
    need(first.status.timestamp, "The task has no timestamp.")
    at = min(max(parse_timestamp(first.status.timestamp), DAY_MS), 10**14)
    for since, is_listed in ((at - DAY_MS, True), (at + DAY_MS, False)):
        page = await _own_page(interface, status_timestamp_after=timestamp(since))
        problem = f"A task of {first.status.timestamp} is {'not ' * is_listed}listed after {timestamp(since)}."
        expect((first.id in _ids(page.tasks)) == is_listed, problem)


@LISTING.check("3.1.4", "Artifacts are left out by default")
async def _(interface: Interface) -> None:
    reply = await _ask_own(interface)
    need(reply.result(ListTasksResponse).tasks, "No task is listed.")
    expect(not any("artifacts" in task for task in reply.payload()["tasks"]), "A task has the key `artifacts`.")


@LISTING.check("3.1.4", "includeArtifacts puts them in")
async def _(interface: Interface) -> None:
    first = (await _own_tasks(interface))[0]
    need(first.artifacts, "The task has no artifact.")
    listed = [
        texts_of(task) for task in (await _own_page(interface, include_artifacts=True)).tasks if task.id == first.id
    ]
    expect_equal("Their text", listed, [texts_of(first)])


@LISTING.check("3.2.4", "historyLength 0 leaves the history out")
async def _(interface: Interface) -> None:
    tasks = (await _own_page(interface, history_length=0)).tasks
    need(tasks, "No task is listed.")
    expect(not any(task.history for task in tasks), "A task came with history.")


@LISTING.check("3.1.4", "A negative pageSize is invalid")
async def _(interface: Interface) -> None:
    expect_invalid(await ask(interface, page_size=-1))


@LISTING.check("3.1.4", "A pageSize over 100 is invalid, or is cut to 100", advice=True)
async def _(interface: Interface) -> None:
    if (reply := await ask(interface, context_id=new_id(), page_size=101)).is_refusal:
        expect_invalid(reply)
    else:
        expect(reply.result(ListTasksResponse).page_size <= 100, f"It got {reply}")


@LISTING.check("3.3.2", "A made-up pageToken is invalid", advice=True)
async def _(interface: Interface) -> None:
    expect_invalid(await ask(interface, page_size=1, page_token="not-a-page-token"))
