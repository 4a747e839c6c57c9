from tests.admin.conftest import api, server

__all__ = ["api", "server"]
