"""Measured figures, and the file that keeps the latest of each job. Every published table is made from that file."""

import os
import platform
import re
import statistics
from dataclasses import astuple, dataclass, field
from datetime import date
from pathlib import Path

import msgspec

FILE = Path(__file__).with_name("results.json")


@dataclass
class Figure:
    """One run of one row on one server."""

    value: float  # in its row's unit; lower is better
    rate: float | None = None  # a second
    p99_ms: float | None = None
    base: float | None = None  # what the row is set beside, in the same unit and the same run
    tasks: int | None = None
    failed: int | None = None  # of those tasks


@dataclass
class Growth:
    title: str
    measure: str
    unit: str
    small: int
    large: int
    small_ms: float
    large_ms: float


def _machine():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    processor = model[1] if model else platform.machine()
    return f"{len(os.sched_getaffinity(0))} vCPU ({processor}), Linux, Python {platform.python_version()}"


@dataclass
class Result:
    """What one job has measured."""

    figures: dict[str, dict[str, list[Figure]]] = field(default_factory=dict)  # by row and server
    growths: list[Growth] = field(default_factory=list)
    day: date = field(default_factory=date.today)
    machine: str = field(default_factory=_machine)


def median(runs):
    """The figure whose every field is the median over the runs."""
    fields = zip(*map(astuple, runs), strict=True)
    return Figure(*(None if None in values else statistics.median(values) for values in fields))


def load():
    return msgspec.json.decode(FILE.read_bytes(), type=dict[str, Result])


def save(job, result):
    """Replaces what is kept for one job, and returns all that is kept. The file has a line for each job."""
    lines = [
        f'"{name}": {msgspec.json.encode(_brief(msgspec.to_builtins(each))).decode()}'
        for name, each in sorted((load() | {job: result}).items())
    ]
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return load()


def _brief(value):
    if isinstance(value, dict):
        return {key: _brief(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_brief(item) for item in value]
    return float(f"{value:.4g}") if isinstance(value, float) else value
