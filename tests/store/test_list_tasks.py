from dsh_a2a.protocol.lifecycle import COMPLETED
from dsh_a2a.store import accounts, list_tasks, runs
from tests.store.support import ALICE, admit, ending


async def test_a_task_that_ends_after_its_account_was_read_is_still_listed(store):
    record, db = (await admit(store, message_id="a", context_id="c")).record, store.reader
    account = await accounts.find(db, ALICE)
    await store.write(ALICE, runs.write, ending(record, COMPLETED), False)
    page = await list_tasks.page(db, db, account, list_tasks.Query("", None, 0, None, 10, None, True))
    assert len(page.tasks) == page.total == 1
