"""Durable state: atomic verbs written once, for SQLite and PostgreSQL.

A verb that changes something is `async def verb(batch, account, ...)`, run by `Store.write`. A verb that only reads
takes a `Connection`.
"""
