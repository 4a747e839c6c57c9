"""What every replica does for the server each second. It does no harm for several to do it at once."""

import logging

import asyncpg

from .connection import APPLICATION, QUIET_SECONDS, ManagedConnection

log = logging.getLogger(__name__)

# A replica that froze in the middle of sending a statement, or of reading its result, is not idle, so the server's own
# time-out would leave it its locks for good.
_END_FROZEN = f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = '{APPLICATION}' AND datname = current_database() AND usename = current_user
      AND backend_xid IS NOT NULL AND wait_event_type = 'Client' AND state_change < now() - interval '{QUIET_SECONDS} s'
"""

# Any index suits a table that is nearly empty, so a plan made then may read all of it. Autovacuum looks once a minute,
# which is too late for a young store under load and soon enough for a large one.
_OUTGROWN = """
    SELECT CAST(CAST(oid AS regclass) AS text) FROM pg_class
    WHERE relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = current_schema()) AND relkind = 'r'
      AND pg_has_role(relowner, 'USAGE') AND relpages < 4096
      AND pg_relation_size(oid) > 8192 * (2 * CAST(relpages AS bigint) + 8)
"""


async def maintain(connection: ManagedConnection, raw: asyncpg.Connection) -> None:
    if await connection.wait(raw.fetch(_END_FROZEN)):
        log.warning("The transaction of a replica that does not answer was ended")
    for (table,) in await connection.wait(raw.fetch(_OUTGROWN)):
        await connection.wait(raw.execute(f"ANALYZE (SKIP_LOCKED) {table}"))
