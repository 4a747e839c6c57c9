"""How many bytes each account's tasks take. The account's figure is always the sum of its tasks' figures.

The event log is left out, since it is deleted soon after its task has ended.
"""

from collections.abc import Sequence

from .accounts import Account, AccountId
from .database import Reader, all_among
from .writer import Batch

TASK_BYTES = 512  # what a task's keys, index entries and context take beside its JSON


def add(batch: Batch, account: Account, task_number: int, size: int) -> None:
    """A busy path puts this into a statement that it sends anyway."""
    batch.db.update("tasks", "SET stored_bytes = stored_bytes + ? WHERE n = ?", size, task_number)
    account.stored_bytes += size


async def set_file_bytes(batch: Batch, account: Account, task_id: str, size: int) -> int:
    """`size` is that of all the task's delivered files. Returns the account's figure."""
    if row := await batch.db.one("SELECT n, file_bytes FROM tasks WHERE id = ? AND account = ?", task_id, account.n):
        batch.db.update("tasks", "SET file_bytes = ? WHERE n = ?", size, row[0])
        account.stored_bytes += size - row[1]
    return account.stored_bytes


async def file_bytes(db: Reader, task_ids: Sequence[str]) -> list[tuple[AccountId, str, int]]:
    sql = "SELECT agent, peer, id, file_bytes FROM tasks JOIN accounts a ON a.n = account WHERE id IN"
    rows = await all_among(db, sql, task_ids)
    return [(AccountId(agent, peer), task_id, size) for agent, peer, task_id, size in rows]


async def by_account(db: Reader) -> dict[AccountId, int]:
    rows = await db.all("SELECT agent, peer, stored_bytes FROM accounts")
    return {AccountId(agent, peer): size for agent, peer, size in rows}
