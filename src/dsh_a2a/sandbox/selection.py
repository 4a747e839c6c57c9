"""Which sandbox a value of `isolation.sandbox` means on this machine."""

from . import bubblewrap, none
from .interface import Sandbox

JAIL: Sandbox = bubblewrap


def forget_probe() -> None:
    """Makes the next probe try the jail again."""
    bubblewrap.probe.cache_clear()


def choose(setting: str) -> Sandbox:
    """Where no jail starts this is no sandbox at all, so the caller must then give the process no tools."""
    return JAIL if setting != "none" and JAIL.probe().works else none
