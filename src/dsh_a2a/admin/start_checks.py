"""Tries the settings that only a start applies, so that a mistake in one is found before a restart depends on it."""

import importlib.util
import os
import socket
from collections.abc import Collection, Iterable, Mapping

from dsh_a2a.config.credentials import STORE_PASSWORD
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.home import Home
from dsh_a2a.config.reload import Config
from dsh_a2a.config.settings import Settings
from dsh_a2a.errors import OperatorError
from dsh_a2a.filters.urls import masked
from dsh_a2a.i18n import Phrase, at, cleaned, phrase_of
from dsh_a2a.net.addresses import split_address
from dsh_a2a.server.tls import certificate_of
from dsh_a2a.store.backends.read_only import reading


def listeners(addresses: Mapping[str, str], held: Collection[int] = ()) -> dict[str, str]:
    """By key, why an address cannot be listened on. The ports in `held` are ours, and a restart will free them."""
    found: dict[str, str] = {
        key: at(key, why) for key, address in addresses.items() if (why := _obstacle(address, held))
    }
    if "grpcListen" in addresses and not importlib.util.find_spec("grpc"):
        missing = Phrase("start.noGrpc", "gRPC is not installed. Install dsh-a2a with its extra `grpc`.")
        found["grpcListen"] = at("grpcListen", missing)
    return found


def changed_listeners(config: Config, settings: Settings, bound: Iterable[str]) -> dict[str, str]:
    """`listeners`, for the addresses that a running server does not have yet. `bound` has its URLs."""
    in_force = config.current().settings.listeners()
    changed = {
        key: address
        for key, address in settings.listeners().items()
        if address != in_force.get(key) and key not in config.overridden
    }
    return listeners(changed, {int(each.rpartition(":")[2]) for each in (*in_force.values(), *bound)})


def _obstacle(address: str, held: Collection[int]) -> str:
    host, port = split_address(address)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        with socket.socket(family) as trial:
            trial.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            trial.bind((host, 0 if port in held else port))
    except OSError as error:
        return Phrase(
            "start.cannotListen",
            "Cannot listen on {address} ({cause}). Stop what holds it, or choose another address.",
            address=address,
            cause=os.strerror(error.errno) if error.errno and error.errno > 0 else error,
        )
    return ""


def certificate(home: Home, settings: Settings) -> str:
    """Why `tls` cannot be used. Empty if it can, or is off."""
    try:
        certificate_of(settings, home)
    except ConfigError as error:
        return phrase_of(error)
    return ""


async def open_store(config: Config, url: str) -> bool:
    """Whether a server has used this database before. Raises `ConfigError` if none could. Nothing is written."""
    snapshot = config.current()
    try:
        async with reading(url, snapshot.credential(STORE_PASSWORD)) as db:
            return db is not None
    except OperatorError as error:
        problem = cleaned(phrase_of(error), lambda text: snapshot.redactor(False).clean(masked(text)))
        raise ConfigError(at("store", problem)) from None
