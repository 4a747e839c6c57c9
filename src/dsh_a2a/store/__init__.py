"""Durable state, in SQLite or PostgreSQL. All SQL is here, written once for both, and no setting is read.

A transaction is a function `async def name(batch, account, ...)`, which `Store.write` runs atomically with the account
locked. Where a setting decides, the engine passes it a value or a function. A query takes a `Reader`.
"""
