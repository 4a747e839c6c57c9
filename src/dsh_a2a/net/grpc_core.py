"""Settings that gRPC's C core reads once, when it is first imported."""

import os


def configure_grpc() -> None:
    """It would write lines that are not JSON to the log, and pause itself whenever a runtime is started."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")
