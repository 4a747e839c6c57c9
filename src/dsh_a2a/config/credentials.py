"""Where a credential's name leads: our folder, our file, DSH's file, the environment, `./.env`, then DSH's `.env`.

The first layer with a value wins, and an empty value counts as unset. No message quotes a line of these files.
`./.env` may be a stranger's, so it can neither draw out a secret of another layer nor let anyone in.
"""

import io
import os
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from dotenv.parser import parse_stream

from dsh_a2a.i18n import Phrase, phrase_of
from dsh_a2a.net.addresses import origin_of

from . import files, yaml_reader
from .errors import ConfigError, in_file
from .home import Home, user_dsh_home
from .names import CREDENTIAL_NAME
from .yaml_writer import rewrite_readable

ADMIN_TOKEN = "A2A_ADMIN_TOKEN"
METRICS_TOKEN = "A2A_METRICS_TOKEN"
MODEL_KEY = "DEEPSEEK_API_KEY"
MODEL_URL = "DEEPSEEK_BASE_URL"
STORE_PASSWORD = "PGPASSWORD"
WITHDRAWN = "withdrawn_"  # starts a value that nobody is told, stored to hide a peer's token in every layer
_DEFAULT_MODEL_URL = "https://api.deepseek.com/anthropic"
_ASSIGNMENT = re.compile(r"""^[ \t\ufeff]*(?:export[ \t]+)?["']?(\w+)["']?[ \t]*[:=][ \t]*["']?([^\s"']*)""", re.M)
_EXPECTED_REFS = Phrase(
    "credentials.form", "Expected `NAME: value` lines under `refs:`, with a space after each colon."
)
_EMPTY_FILE = "# Secrets for dsh-a2a. Keep this file private.\nversion: 1\nrefs: {}\n"

Entries = Mapping[str, str | None]  # None: unknown while the file is broken, and hidden in the layers below


def new_token() -> str:
    return f"a2a_{secrets.token_urlsafe(32)}"


@dataclass(frozen=True)
class Values:
    """What all the layers held at one moment."""

    home: Home
    local_file: Path
    _above: Entries = field(repr=False)
    _local: Entries = field(repr=False)
    _below: Entries = field(repr=False)

    def get(self, name: str) -> str | None:
        return _first(name, self._above, self._local, self._below)

    def holds(self, value: str) -> bool:
        """Whether this is the value of some name."""
        return any(value in layer.values() for layer in (self._above, self._local, self._below))

    def with_stored(self, secrets: Entries) -> "Values":
        return replace(self, _above={**self._above, **secrets})

    def for_sign_in(self, name: str) -> str | None:
        """A peer's token may be in `./.env` only if the config is beside it. The admin token never is."""
        if name != ADMIN_TOKEN and name in self._local and self._is_beside_config():
            return self.get(name)
        return _first(name, self._above, self._below)

    @property
    def trusted_model_url(self) -> str:
        """DeepSeek's endpoint if there were no `./.env`."""
        return _first(MODEL_URL, self._above, self._below) or _DEFAULT_MODEL_URL

    def model_endpoint(self) -> tuple[str, str | None]:
        """DeepSeek's URL and its key. An origin that only `./.env` names gets only that file's key."""
        url = self.get(MODEL_URL) or _DEFAULT_MODEL_URL
        is_trusted = origin_of(url) in (origin_of(self.trusted_model_url), origin_of(_DEFAULT_MODEL_URL))
        return url, self.get(MODEL_KEY) if is_trusted else self._local.get(MODEL_KEY)

    def _is_beside_config(self) -> bool:
        return os.path.realpath(self.local_file.parent) == os.path.realpath(self.home.config_file.parent)


def _first(name: str, *layers: Entries) -> str | None:
    return next((layer[name] for layer in layers if name in layer), None)


class Layer:
    """One file of credentials."""

    def __init__(self, path: Path, *, dotenv: bool = False) -> None:
        self.path = path
        self.values: Entries = {}
        self.error: str | None = None
        self._dotenv = dotenv
        self._text: str | None = ""

    def load(self) -> None:
        """A broken file keeps only the values that it still spells out, so a mistake cannot undo a rotation."""
        try:
            # A virtual environment is often a folder named .env.
            text = "" if self._dotenv and os.path.isdir(self.path) else files.read(self.path) or ""
        except ConfigError as error:
            self._text, self.values, self.error = None, dict.fromkeys(self.values), phrase_of(error)
            return
        if text != self._text:
            self._text = text
            readable, problem = _read_dotenv(text) if self._dotenv else _read_yaml(text)
            self.values = {**_still_written(self.values, text), **readable} if problem else readable
            self.error = in_file(self.path, problem) if problem else None


class FolderLayer(Layer):
    """A folder with a file for each credential."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.watched: list[str] = []  # the files that can change while the folder itself does not
        self.misnamed: list[str] = []

    def load(self) -> None:
        try:
            listed = sorted(os.listdir(self.path))
        except FileNotFoundError:
            listed = []
        except OSError as error:
            self.values = dict.fromkeys(self.values)
            self.error = Phrase(
                "mounted.unlisted", "Cannot list {path}: {cause}.", path=self.path, cause=error.strerror
            )
            return
        names = [name for name in listed if CREDENTIAL_NAME.fullmatch(name)]
        self.misnamed = [name for name in listed if name[0] != "." and not CREDENTIAL_NAME.fullmatch(name)]
        # Kubernetes changes no file. It replaces the link `..data`, through which all of them lead.
        self.watched = [str(self.path / name) for name in (["..data"] if "..data" in listed else names)]
        values: dict[str, str | None] = {}
        self.error = None
        for name in names:
            try:
                values |= _set({name: (files.read(self.path / name) or "").removeprefix(files.BOM)})
            except ConfigError as error:
                values[name], self.error = None, self.error or phrase_of(error)
        self.values = values


class Credentials:
    def __init__(self, home: Home, working_folder: Path = Path()) -> None:
        self._home = home
        dsh = user_dsh_home().absolute()
        self.folder, self.ours = FolderLayer(home.credentials_folder), Layer(home.credentials_file)
        self.local = Layer((working_folder / ".env").absolute(), dotenv=True)
        self.others = (Layer(dsh / ".credentials.yaml"), self.local, Layer(dsh / ".env", dotenv=True))
        self.layers = (self.folder, self.ours, *self.others)

    @property
    def error(self) -> str | None:
        """What is wrong in the home. Other programs share the other layers, so a mistake there stops nothing."""
        return self.folder.error or self.ours.error

    def load(self, *, local: bool = True) -> Values:
        """Every name's value. Without `local`, `./.env` is left unread."""
        for layer in self.layers:
            if local or layer is not self.local:
                layer.load()
        folder, ours, dsh, here, dsh_dotenv = (layer.values for layer in self.layers)
        above = {**_set(os.environ), **dsh, **ours, **folder}
        return Values(self._home, self.local.path, above, here if local else {}, dsh_dotenv)


def _read_yaml(text: str) -> tuple[Entries, str]:
    try:
        return _parse_yaml(text), ""
    except ConfigError as error:
        data = yaml_reader.salvage(text)
        entries = yaml_reader.as_mapping(data.get("refs")) | data
        return _set({name: value for name, value in entries.items() if isinstance(value, str)}), phrase_of(error)


def _parse_yaml(text: str) -> dict[str, str]:
    """DSH's format, `version: 1` with `refs:`, or flat `NAME: value` lines."""
    data = yaml_reader.parse(text) or {}
    if not isinstance(data, dict):
        raise ConfigError(_EXPECTED_REFS)
    if "refs" in data or "version" in data:
        if data.pop("version", "1") not in ("1", "1.0"):
            raise ConfigError(
                Phrase("credentials.version", "Its version is not 1, the only one that this release reads.")
            )
        refs = data.pop("refs", None) or {}
        if not isinstance(refs, dict):
            raise ConfigError(_EXPECTED_REFS)
        # DSH keeps other things beside `refs`. A line added at the end without its indentation is the newer one.
        data = refs | {name: value for name, value in data.items() if isinstance(value, str)}
    for number, (name, value) in enumerate(data.items(), 1):
        if not CREDENTIAL_NAME.fullmatch(name):
            raise ConfigError(
                Phrase(
                    "credentials.name",
                    "The name of entry {number} must be letters, digits and _, then a colon and a space.",
                    number=number,
                )
            )
        if isinstance(value, dict | list):
            raise ConfigError(
                Phrase("credentials.value", "The value of entry {number} is not text. Put it in quotes.", number=number)
            )
    return _set(data)


def _read_dotenv(text: str) -> tuple[Entries, str]:
    values, problem = {}, ""
    for binding in parse_stream(io.StringIO(text.removeprefix(files.BOM), newline=None)):
        if binding.error:
            source = binding.original.string
            line = binding.original.line + source[: len(source) - len(source.lstrip())].count("\n")
            problem = problem or Phrase(
                "credentials.dotenv", "Line {line} is not NAME=value. Check its quotes.", line=line
            )
        elif binding.key:
            values[binding.key] = binding.value
    return _set(values), problem


def _set(values: Entries) -> dict[str, str]:
    return {name: stripped for name, value in values.items() if value and (stripped := value.strip())}


def _still_written(values: Entries, text: str) -> Entries:
    written: dict[str, set[str]] = {}
    for name, value in _ASSIGNMENT.findall(text):
        written.setdefault(name, set()).add(value)
    # A name that is new in the broken file may be meant to replace a value in a lower layer.
    return {name: values.get(name) if written.get(name) == {values.get(name)} else None for name in (*values, *written)}


def store(home: Home, values: Entries) -> None:
    """Sets values in our own file, or removes them for None, even if it is broken. The caller holds `files.locked`."""
    folder = FolderLayer(home.credentials_folder)
    folder.load()
    is_read_only = files.is_read_only(home.credentials_file)
    for name in sorted(name for name, value in values.items() if value and (is_read_only or name in folder.values)):
        raise ConfigError(
            Phrase(
                "mounted.credential",
                "The credential {name} is read-only here, so nothing was changed. Give it a new value where {path} "
                "comes from, such as its Secret. A running server uses it as soon as the file changes.",
                name=name,
                path=folder.path / name if name in folder.values else home.credentials_file,
            )
        )
    if is_read_only:
        return  # the values that are left are no longer used
    text = files.read(home.credentials_file) or _EMPTY_FILE
    try:
        data = yaml_reader.as_mapping(yaml_reader.parse(text))
    except ConfigError:
        data = yaml_reader.salvage(text)
    changes: dict[str, object] = dict(values)
    if "refs" in data or "version" in data:
        changes = {name: None for name in values if name in data} | {"refs": values}
    try:
        text = rewrite_readable(text, changes)
    except ConfigError as error:
        raise error.located(home.credentials_file) from None
    files.replace(home.credentials_file, text, private=True)
