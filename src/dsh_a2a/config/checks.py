"""What a config must satisfy beyond its types."""

from typing import Any

from .home import Home
from .schema import Problems, convert
from .settings import Settings


def examine(data: Any, home: Home) -> tuple[Settings | None, Problems]:
    problems = Problems()
    return convert(data, Settings, problems), problems
