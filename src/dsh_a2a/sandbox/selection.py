"""Which sandbox a value of `isolation.sandbox` means on this machine."""

from . import bubblewrap, none
from .interface import Sandbox

JAIL: Sandbox = bubblewrap  # what `auto` tries

BY_SETTING: dict[str, Sandbox] = {"auto": JAIL, "bubblewrap": bubblewrap, "none": none}


def forget_probe() -> None:
    """Makes the next probe try the jail again."""
    bubblewrap.probe.cache_clear()


def choose(setting: str) -> Sandbox:
    """Where no jail starts this is no sandbox at all, so the caller must then give the process no tools."""
    wanted = BY_SETTING[setting]
    return wanted if wanted.probe().works else none
