"""Shorter values for the product's fixed waits, for a test that would only sit through one.

    Server(folder, config, timings=QUICK_SETTLING)

Each names a constant that the product reads when it needs it. `tests/test_suite.py` holds the real values.
"""

from dsh_a2a.dsh.runtime import patch

QUICK_SETTLE_SECONDS = 0.5
QUICK_SETTLING = {"dsh_a2a.config.trust.SETTLE_SECONDS": QUICK_SETTLE_SECONDS}
SHORT_SESSION_LOCK = {"dsh_a2a.dsh.turn.session.LOCK_SECONDS": 4}
QUICK_LEFTOVERS = {"dsh_a2a.sandbox.watcher.LEFTOVER_SECONDS": 0.5}
QUICK_SPARES = {"dsh_a2a.dsh.spares.QUIET_SECONDS": 0}
QUICK_SHARING = {"dsh_a2a.dsh.pool.sharing.PATIENCE_SECONDS": 0.1, "dsh_a2a.dsh.pool.sharing.MIN_SLICE_SECONDS": 0.5}
SHORT_LEASE = {"dsh_a2a.engine.lease.LEASE_MS": 5000, "dsh_a2a.engine.lease.PATIENCE_SECONDS": 4}
QUICK_DISK_WATCH = {"dsh_a2a.engine.disk.watcher.TICK_SECONDS": 0.05}

# A server of the tests has these unless `forked=False`. A runtime that lives for seconds spends a fifth of its CPU on
# optimizing its code and on collecting when idle. DSH evaluates a config's `__jsExpr`, which here sets V8's flags.
_V8_FLAGS = (
    "--invocation-count-for-maglev=3000 --invocation-count-for-turbofan=30000 --no-maglev-inlining "
    "--no-wasm-tier-up --no-wasm-dynamic-tiering"
)
_ENV = patch.MEMORY_ENV | {"NODE_OPTIONS": "--v8-pool-size=1"}
_NEVER = {"__jsExpr": f"(process.getBuiltinModule('v8').setFlagsFromString('{_V8_FLAGS}'), Infinity)"}
SHORT_LIVED_RUNTIMES = {
    "dsh_a2a.dsh.runtime.patch.MEMORY_ENV": _ENV,
    "dsh_a2a.dsh.runtime.patch._MEMORY": patch._MEMORY | {"unset": list(_ENV), "growthBytes": _NEVER},
}
