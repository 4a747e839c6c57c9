import asyncio

from dsh_a2a.background import BackgroundTasks


async def test_a_failure_is_logged_and_stops_no_other_task(caplog):
    async def fail():
        raise ValueError("the cause")

    tasks, go = BackgroundTasks("It failed."), asyncio.Event()
    other = tasks.start(go.wait())
    await asyncio.wait([tasks.start(fail())])
    assert not await tasks.wait(0)
    go.set()
    assert await tasks.wait() and other.result() and not tasks
    assert "It failed." in caplog.text and "the cause" in caplog.text


async def test_cancel_returns_once_each_task_has_cleaned_up():
    async def work():
        try:
            began.set()
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(True)

    tasks, began, cleaned = BackgroundTasks(), asyncio.Event(), []
    tasks.start(work())
    await began.wait()
    await tasks.cancel()
    assert cleaned and not tasks
