"""The checks that follow from the declaration of each key, and so name none."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dsh_a2a.config.conversion import Problems
from dsh_a2a.config.credentials import ADMIN_TOKEN, METRICS_TOKEN
from dsh_a2a.config.declaration import Key, Section, keys_of, value_of
from dsh_a2a.config.home import Home
from dsh_a2a.config.names import (
    NAME,
    NAME_RULE,
    REMOTE_NAME_RULE,
    is_credential_name,
    is_remote_name,
    shown,
    suggestion,
)
from dsh_a2a.config.settings import PriceSettings, Settings
from dsh_a2a.filters.key_shapes import KEY
from dsh_a2a.i18n import Phrase, joined, phrase_of
from dsh_a2a.net.addresses import split_address, split_url

HEADER = re.compile(r"[A-Za-z0-9_-]{1,64}")


def bad_name(name: str, twin: str | None, section: str = "agents") -> str:
    """Names become folders, and some file systems ignore case."""
    is_legal, rule = (is_remote_name, REMOTE_NAME_RULE) if section == "remotes" else (NAME.fullmatch, NAME_RULE)
    if not is_legal(name) or KEY.fullmatch(name):
        return Phrase("name.illegal", "{rule} Choose another.", rule=rule)
    return (
        Phrase("name.twin", "It differs from {twin} only in case. Choose another name.", twin=shown(twin))
        if twin
        else ""
    )


def no_such_path(kind: str, path: Path) -> str:
    return Phrase(
        "path.missingAt", "There is no {kind} at {path}. Create it, or correct the path.", kind=kind, path=path
    )


class Checker:
    """Adds what it finds to `problems`. The other rules are written with it."""

    def __init__(self, settings: Settings, home: Home, problems: Problems) -> None:
        self.settings, self.home, self.refuse = settings, home, problems.add

    def declared(self, prefix: str, section: Section) -> None:
        """The checks that follow from the declarations of a section's keys. A default needs none."""
        for key in keys_of(type(section)):
            if (value := getattr(section, key.attribute)) == key.default:
                continue
            path = prefix + key.name
            if target := key.declaration.get("refers_to"):
                self.references(path, [value] if isinstance(value, str) else value, target, key)
            if key.is_named_entries and key.section is not PriceSettings:  # providers name their models
                self.names(path, value)
            if isinstance(value, dict):
                for name, item in value.items():
                    self.item(f"{path}.{shown(name)}", item, key)
            elif isinstance(value, list):
                for at, item in enumerate(value):
                    self.item(f"{path}[{at}]", item, key)
            else:
                self.item(path, value, key)

    def item(self, path: str, value: Any, key: Key) -> None:
        if isinstance(value, Section):
            return self.declared(f"{path}.", value)
        if not isinstance(value, str):
            return
        with self.at(path):
            match kind := key.declaration.get("kind", "line"):
                case "line" | "credential" if key.type is str and key.default != "" and not value.strip():
                    raise ValueError(Phrase("value.empty", "It is empty. Give it a value."))
                case "credential":
                    self.credential(path, value)
                case "url" | "base-url":
                    self.url(path, value, bare=kind == "base-url")
                case "origin" if split_url(value)[2:] not in (("", "", ""), ("/", "", "")):
                    raise ValueError(
                        Phrase("url.origin", "An origin has no path. Write it like https://agents.example.com:8443.")
                    )
                case "address":
                    split_address(value)
                case "host-rule":
                    self.host_rule(path, value)
                case "header" if not HEADER.fullmatch(value):
                    raise ValueError(Phrase("header.name", "Write the name of an HTTP header, such as X-API-Key."))
                case "file" | "folder" | "path":
                    self.path(path, value, kind)
                case "created-folder":
                    self.path(path, value, "folder", must_exist=False)

    def references(self, path: str, names: list[str], section: str, key: Key) -> None:
        entries = value_of(self.settings, section)
        for name in names:
            if name not in entries:
                self.reference(path, name, section, [*key.declaration.get("suggestions", ()), *entries])

    def names(self, section: str, names: Collection[str]) -> None:
        first: dict[str, str] = {}
        for name in names:
            twin = first.setdefault(name.lower(), name)
            if problem := bad_name(name, twin if twin != name else None, section):
                self.refuse(f"{section}.{shown(name)}", problem)

    def reference(self, key: str, name: str, section: str, known: Collection[str]) -> None:
        if name not in known:
            problem = Phrase(
                "value.unknownName",
                "{name} is not in {section}. Add it there or remove it.",
                name=shown(name),
                section=section,
            )
            self.refuse(key, joined([problem, suggestion(name, known)]))

    def credential(self, key: str, name: str) -> None:
        if name == ADMIN_TOKEN:
            self.refuse(
                key,
                Phrase(
                    "credential.admin", "That is the admin token, which nobody else may hold. Name another credential."
                ),
            )
        elif name == METRICS_TOKEN:
            self.refuse(
                key,
                Phrase(
                    "credential.metrics",
                    "That is the metrics token, which opens nothing else. Name another credential.",
                ),
            )
        elif name and not is_credential_name(name):
            self.refuse(
                key,
                Phrase(
                    "credential.name",
                    "Write the name of a credential, such as MY_SERVICE_KEY, in letters, digits and _. If this is the "
                    "token itself, move it to {file}.",
                    file=self.home.credentials_file,
                ),
            )

    def url(self, key: str, url: str, *, bare: bool = False) -> None:
        with self.at(key):
            split_url(url)
            if bare and ("?" in url or "#" in url):
                raise ValueError(Phrase("url.bare", "Paths are added to this URL, so remove its ? or # part."))

    def host_rule(self, key: str, entry: str) -> None:
        from dsh_a2a.net.egress import parse_rule  # it brings in aiohttp, which most commands do without

        try:
            if (parse_rule(entry).port or 0) > 65535:
                raise ValueError
        except ValueError:
            self.refuse(
                key,
                Phrase(
                    "value.hostRule",
                    "Write a host name, *.suffix, address or network, with an optional :port and no http://.",
                ),
            )

    def path(self, key: str, configured: str, kind: str, *, must_exist: bool = True) -> None:
        if not configured.strip():
            return self.refuse(key, Phrase("path.empty", "It is empty. Name a {kind}.", kind=kind))
        try:
            path = self.home.path(configured)
        except RuntimeError:
            return self.refuse(key, Phrase("path.user", "It starts with ~ and an unknown user. Write the whole path."))
        is_there = {"file": os.path.isfile, "folder": os.path.isdir, "path": os.path.exists}[kind]
        if not is_there(path) and (must_exist or os.path.lexists(path)):
            # A TLS key or a token is sometimes pasted where its file's path belongs.
            if shown(path.name) != path.name or "\n" in configured:
                return self.refuse(
                    key, Phrase("path.missing", "There is no {kind} there. Create it, or correct the path.", kind=kind)
                )
            self.refuse(key, no_such_path(kind, path))

    @contextmanager
    def at(self, key: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            self.refuse(key, phrase_of(error))
