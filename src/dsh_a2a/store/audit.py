"""The audit log. Of an entry, only a refusal's count changes. It goes when it is old, or one of too many refusals."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

from msgspec import Struct

from dsh_a2a.protocol import codec

from .database import Reader
from .writer import Batch, Store

MAX_REFUSALS = 20_000  # for each actor, so that one's flood cannot push out what is known of another
_AT_ONCE = 500


class Entry(Struct):
    at: int
    actor: str
    action: str
    detail: dict[str, Any]

    @property
    def kind(self) -> str:
        group = self.action.partition(".")[0]
        if group == "budget" or self.detail.get("reason") == "BUDGET_EXCEEDED":
            return "budget"
        if self.action in ("task.approve", "task.deny"):
            return "approval"
        if group in ("task", "context") or self.action == "agent.console":
            return "task"
        return "refusal" if group == "refused" else "sign-in" if group == "panel" else "change"


def _tags(entry: Entry) -> Iterator[tuple[str, str | None]]:
    detail = entry.detail
    yield from (("kind", entry.kind), ("peer", entry.actor), ("peer", detail.get("peer")))
    yield from (("agent", detail.get("agent")), (entry.action.partition(".")[0], detail.get("name")))
    yield from (("agent", name) for name in detail.get("agents") or ())
    for change in detail.get("changes", ()):
        if change["path"][0] == "agents":
            yield "agent", change["path"][1]
        if change["path"][-1] == "trustedPeers":
            sides = (change.get(side, ()) for side in ("from", "to"))
            before, after = (set(change.get("everyPeer", ()) if names is None else names) for names in sides)
            yield from (("peer", name) for name in before ^ after)
    if "changes" not in detail and isinstance(trusted := detail.get("settings", {}).get("trustedPeers"), list):
        yield from (("peer", name) for name in trusted)


def _tag(batch: Batch, n: int, entry: Entry) -> None:
    for tag in {f"{by} {name}" for by, name in _tags(entry) if name and by in ("kind", "peer", "agent")}:
        batch.db.insert("audit_tags", "tag, at, entry", tag, entry.at, n)


async def _insert(batch: Batch, entry: Entry, refusal: int | None) -> int:
    values = (entry.at, entry.actor, entry.action, codec.encode(entry.detail), refusal, 1)
    n = await batch.db.insert_numbered("audit", "at, actor, action, detail, refusal, tagged", *values)
    _tag(batch, n, entry)
    return n


async def _delete(batch: Batch, which: str, *values: object) -> None:
    await batch.db.run(f"DELETE FROM audit_tags WHERE entry IN (SELECT n FROM audit WHERE {which})", *values)
    await batch.db.run(f"DELETE FROM audit WHERE n IN (SELECT n FROM audit WHERE {which})", *values)


async def add(batch: Batch, entries: Sequence[Entry]) -> None:
    for entry in entries:
        await _insert(batch, entry, None)


async def add_new(batch: Batch, entries: Sequence[Entry]) -> None:
    """Leaves out those that another replica, or this one before a crash, has added."""
    await batch.db.exclude()
    sql = "SELECT 1 FROM audit WHERE at = ? AND actor = ? AND action = ? AND detail = ?"
    await add(
        batch, [e for e in entries if not await batch.db.one(sql, e.at, e.actor, e.action, codec.encode(e.detail))]
    )


class Refusal(Struct, eq=False):
    """An entry that a peer caused, and how often the same has come again."""

    entry: Entry
    repeats: int = 0
    n: int = 0  # of its row, which a commit that failed may or may not have written


async def save_refusals(batch: Batch, refusals: Sequence[Refusal]) -> None:
    """It is safe to repeat. Anyone can cause these, so an actor keeps only its newest `MAX_REFUSALS`."""
    db, own = batch.db, "actor = ? AND refusal IS NOT NULL"
    await db.exclude()  # no account guards these rows
    for each in [each for each in refusals if not await _update_count(batch, each)]:
        actor = each.entry.actor
        [(number,)] = await db.all(f"SELECT coalesce(max(refusal), 0) + 1 FROM audit WHERE {own}", actor)
        each.n = await _insert(batch, each.entry, number)
        db.update("audit", "SET repeats = ? WHERE n = ?", each.repeats, each.n)
        if number > MAX_REFUSALS:
            await _delete(batch, f"{own} AND refusal <= ?", actor, number - MAX_REFUSALS)


async def _update_count(batch: Batch, refusal: Refusal) -> bool:
    """False if it has no row."""
    sql, entry = "UPDATE audit SET repeats = ? WHERE n = ? AND at = ? AND actor = ? AND detail = ?", refusal.entry
    values = refusal.repeats, refusal.n, entry.at, entry.actor, codec.encode(entry.detail)
    return bool(refusal.n and await batch.db.run(sql, *values))


async def tag_earlier_entries(store: Store) -> None:
    """Those that a release without tags has stored."""

    async def tag_some(batch: Batch) -> None:
        await batch.db.exclude()
        sql = f"SELECT n, at, actor, action, detail FROM audit WHERE tagged = 0 ORDER BY n DESC LIMIT {_AT_ONCE}"
        for n, at, actor, action, detail in await batch.db.all(sql):
            _tag(batch, n, Entry(at, actor, action, codec.load(detail, dict[str, Any])))
            batch.db.update("audit", "SET tagged = 1 WHERE n = ?", n)

    while await store.database.background.one("SELECT n FROM audit WHERE tagged = 0 ORDER BY n LIMIT 1"):
        await store.write_global(tag_some)


async def has_old(db: Reader, before: int) -> bool:
    [(oldest,)] = await db.all("SELECT min(at) FROM audit")
    return oldest is not None and oldest < before


async def delete_old(batch: Batch, before: int) -> None:
    """Deletes some of the oldest entries."""
    await batch.db.exclude()
    await _delete(batch, f"at < ? ORDER BY at, n LIMIT {_AT_ONCE}", before)


class Filter(Struct, kw_only=True):
    """What is empty means any. The action `peer` also finds `peer.add` and the like."""

    kind: str = ""
    peer: str = ""
    agent: str = ""
    actor: str = ""
    action: str = ""
    since: int = 0


async def page(db: Reader, wanted: Filter, before: tuple[int, int] | None, limit: int) -> list[tuple[int, Entry]]:
    """Newest first, each with its number."""
    tags = [f"{by} {name}" for by in ("kind", "peer", "agent") if (name := getattr(wanted, by))]
    tags.sort(key=lambda tag: tag == "kind refusal")  # it walks the first, so that should not be the most frequent
    source, key = ("audit_tags t CROSS JOIN audit e", "t.at, t.entry") if tags else ("audit e", "e.at, e.n")
    at, n = key.split(", ")
    conditions: list[tuple[Any, ...]] = [(f"{at} >= ?", wanted.since)]
    conditions += [("t.tag = ? AND e.n = t.entry", tag) for tag in tags[:1]]
    conditions += [
        ("EXISTS (SELECT 1 FROM audit_tags WHERE tag = ? AND at = t.at AND entry = t.entry)", tag) for tag in tags[1:]
    ]
    if wanted.actor:
        conditions.append(("actor = ?", wanted.actor))
    if action := wanted.action:
        conditions.append((f"(action = ? OR substr(action, 1, {len(action) + 1}) = ?)", action, f"{action}."))
    if before:
        conditions.append((f"({key}) < (?, ?)", *before))
    rows = await db.all(
        f"""SELECT e.n, e.at, actor, action, detail, repeats FROM {source}
        WHERE {" AND ".join(each[0] for each in conditions)} ORDER BY {at} DESC, {n} DESC LIMIT {limit}""",
        *(value for each in conditions for value in each[1:]),
    )
    return [(row[0], _entry(*row[1:])) for row in rows]


def _entry(at: int, actor: str, action: str, stored: bytes, repeats: int) -> Entry:
    detail = codec.load(stored, dict[str, Any])
    return Entry(at, actor, action, detail | {"count": detail["count"] + repeats} if repeats else detail)


async def names(db: Reader, by: Literal["peer", "agent"]) -> set[str]:
    """Those that any entry concerns. It steps from each name to the next, whatever number of entries lies between."""
    following = f"SELECT min(tag) FROM audit_tags WHERE tag < '{by}!' AND tag >"
    rows = await db.all(
        f"""WITH RECURSIVE names (name) AS (
            {following} '{by} ' UNION ALL SELECT ({following} name) FROM names WHERE name IS NOT NULL
        ) SELECT name FROM names"""
    )
    return {tag.partition(" ")[2] for (tag,) in rows if tag}
