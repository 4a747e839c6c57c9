"""What an edit of the config means for credentials. Nothing here writes a file.

A secret never follows its entry to another origin. The entry gets a credential of another name, so that the one write
of the config switches address and secret together, whichever layer holds the old secret.
"""

import hashlib
import itertools
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from dsh_a2a.config.credential_uses import SEPARATE, Use, clashes, uses
from dsh_a2a.config.credentials import WITHDRAWN, Values, new_token
from dsh_a2a.config.entry_kinds import KINDS, noun_of
from dsh_a2a.config.errors import ConfigError
from dsh_a2a.config.names import CREDENTIAL_NAME, may_be_token, shown
from dsh_a2a.config.yaml_reader import as_list, as_mapping
from dsh_a2a.config.yaml_writer import Changes, merged
from dsh_a2a.filters.urls import MASK, masked
from dsh_a2a.i18n import Phrase, at, joined

Given = Mapping[tuple[str, str], str]  # new secrets, by the section and name of their entry

_PREFIXES = {"providers": "A2A_PROVIDER", "remotes": "A2A_OUTBOUND"}
_PREFIXES |= {kind.section: kind.credential_prefix for kind in KINDS}


class Plan(NamedTuple):
    changes: Changes
    secrets: dict[str, str]  # to store, by name
    dropped: list[Use]  # as they were before their entries moved
    notices: list[str]  # for the operator


def plan(data: Any, changes: Changes, given: Given, values: Values) -> Plan:
    """`changes`, completed with the names of the given secrets and without the secrets of entries that move."""
    changes = unmasked(data, changes)
    before = {use.path: use for use in uses(data, values)}
    after = uses(merged(data, changes), values)
    # Under OAuth, which comes last, an entry's secret is its client secret.
    takers = {use.path[:2]: use for use in after}
    names = [use.name for use in after]
    taken = {*names, *(use.name for use in before.values())}
    secrets, dropped, notices = {}, [], []
    for section, name in given.keys() - takers.keys():
        raise ConfigError(
            Phrase(
                "secret.noTaker",
                "There is no {kind} named {name} to give this secret to.",
                kind=noun_of(section),
                name=shown(name),
            )
        )
    for use in after:
        if use.signs_in or not use.path:
            continue
        old = before.get(use.path)
        is_kept = old is not None and use.name == old.name != ""
        has_moved = old is not None and use.origins != old.origins
        secret = given.get((use.path[0], use.path[1])) if takers[use.path[:2]] is use else None
        is_shared = bool(use.name) and names.count(use.name) > 1
        name = use.name
        if secret is not None and is_shared and not is_kept:
            raise ConfigError(
                at(use.label, Phrase("secret.shared", "Something else uses this credential. Name another."))
            )
        if (is_kept and has_moved) or (secret is not None and (is_shared or not name)):
            name = unused_name(_PREFIXES[use.path[0]], use.path[1] + (_origin_tag(use) if has_moved else ""), taken)
            taken.add(name)
            # Most entries may need no token, while a provider or an OAuth client keeps a name for `Set key`.
            needs_none = secret is None and use.path[0] != "providers" and use.path[2] == "tokenEnv"
            if _is_text(merged(data, changes), use.path):
                changes = _with(changes, use.path, None if needs_none else name)
        if secret is not None:
            secrets[name] = secret
        if old and is_kept and has_moved:
            dropped.append(old)
            if secret is None:
                notices.append(_notice(old))
    return Plan(changes, secrets, dropped, notices)


def unused_name(prefix: str, name: str, taken: Collection[str]) -> str:
    """A credential's name is ASCII, so any other character is written as its code point."""
    spelled = (f"U{ord(c):04X}" if not c.isascii() else c if c.isalnum() else "_" for c in name)
    stem = f"{prefix}_{''.join(spelled).upper()}"
    candidates = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(candidate for candidate in candidates if candidate not in taken)


def unmasked(data: Any, changes: Changes, prefix: str = "") -> Changes:
    """A text that comes back with its URLs masked, as it was shown, stands for the real one. Any other mask is refused.

    An agent's settings are shown as they are.
    """
    result = dict(changes)
    for key, change in changes.items():
        old, path = as_mapping(data).get(key), prefix + shown(key)
        if isinstance(change, Mapping) and path != "agents":
            result[key] = unmasked(old, change, f"{path}.")
        elif isinstance(change, list):
            result[key] = [_real(item, as_list(old), path) for item in change]
        else:
            result[key] = _real(change, [old], path)
    return result


def _real(value: Any, saved: list[Any], path: str) -> Any:
    if not (isinstance(value, str) and MASK in value.partition("://")[2]):
        return value
    meant = {each for each in saved if isinstance(each, str) and value in (each, masked(each))}
    if len(meant) != 1:
        hidden = Phrase("secret.masked", "{mask} stands for a hidden value. Type that value in its place.", mask=MASK)
        raise ConfigError(at(path, hidden))
    return meant.pop()


def check_name(name: str, values: Values, key: str = "") -> None:
    """Refuses what may be a secret in a name's place. A name that has a value has proved to be one."""
    is_secret = values.holds(name) or may_be_token(name)
    if not CREDENTIAL_NAME.fullmatch(name) or (is_secret and not values.get(name)):
        problem = Phrase(
            "secret.asName",
            "Write the name of a credential, such as MY_SERVICE_KEY, in words joined by _. The secret itself "
            "belongs in {file}.",
            file=values.home.credentials_file,
        )
        raise ConfigError(at(key, problem) if key else problem)


def check_names(before: Any, after: Any, values: Values) -> None:
    known = {use.name for use in uses(before, values)}
    for use in uses(after, values):
        if use.name and use.name not in known:
            check_name(use.name, values, str(use))


def check_purposes(before: Any, after: Any, values: Values, secrets: Mapping[str, str]) -> None:
    """Refuses an edit that gives a credential a second purpose. It may leave alone one that has two already."""
    new_values = values.with_stored(secrets)
    known, unchanged = {clash.use for clash in clashes(before, values)}, set(uses(before, values))
    found = clashes(after, new_values)
    new = [clash for clash in found if clash.use not in known or clash.use.name in secrets]
    # The message stands at the key that the operator has just written.
    for use, other in sorted(new, key=lambda clash: clash.use in unchanged and clash.use.name not in secrets):
        advice = SEPARATE if use.name == other.name else Phrase("secret.another", "Use another secret.")
        problem = Phrase(
            "secret.twoPurposes", "One credential has one purpose, and this one is also {other}.", other=_as_noun(other)
        )
        raise ConfigError(at(use.label, joined([problem, advice])))
    check_still_shut_out(before, after, values, secrets)


def check_still_shut_out(before: Any, after: Any, values: Values, secrets: Mapping[str, str]) -> None:
    """A token that was sent out must not come to sign someone in because the edit stops sending it."""
    new_values = values.with_stored(secrets)
    free = set(uses(after, new_values)) - {clash.use for clash in clashes(after, new_values)}
    still_sent = {(use, new_values.get(use.name)) for use in uses(after, new_values)}
    for clash in clashes(before, values):
        use, other = clash
        is_exposed = use.signs_in and not other.signs_in and values.for_sign_in(use.name) and use.name not in secrets
        if is_exposed and use in free and (other, values.get(other.name)) not in still_sent:
            raise ConfigError(
                Phrase(
                    "secret.wouldSignIn",
                    "After this edit, the secret of {other} would sign in as {use}. First: {fix}",
                    other=other.label,
                    use=use.label,
                    fix=clash.fix,
                )
            )


def replacements(before: Any, after: Any, values: Values, secrets: Mapping[str, str]) -> dict[str, str]:
    """New values for each token that has several holders, and that the edit would leave signing one of them in.

    Such an edit cannot be refused, since it may be a revocation.
    """
    holders = Counter(values.for_sign_in(use.name) for use in uses(before, values) if use.signs_in)
    shared = {token for token, count in holders.items() if token and count > 1}
    new_values = values.with_stored(secrets)
    shut_out = {clash.use for clash in clashes(after, new_values)}
    return {
        use.name: WITHDRAWN + new_token() if use.peer else new_token()
        for use in uses(after, new_values)
        if use.signs_in and use not in shut_out and new_values.for_sign_in(use.name) in shared
    }


def _as_noun(use: Use) -> str:
    return use.title or Phrase("secret.theOneIn", "the one in {key}", key=use)


def _origin_tag(use: Use) -> str:
    """A name made for one origin is never reused for another, though a layer that we cannot see may hold its value."""
    return "_" + hashlib.sha256(repr(use.origins).encode()).hexdigest()[:6]


def _is_text(data: Any, path: tuple[str, ...]) -> bool:
    """Whether the key is text or absent. Anything else is left for the config's checks to refuse."""
    for key in path:
        data = as_mapping(data).get(key)
    return isinstance(data, str | None)


def _with(changes: Changes, path: tuple[str, ...], value: str | None) -> Changes:
    key, *rest = path
    return {**changes, key: _with(changes.get(key) or {}, tuple(rest), value) if rest else value}


def _notice(old: Use) -> str:
    section, name, *_, key = old.path
    what = "key" if section == "providers" else "client secret" if "oauth" in old.path else "token"
    return Phrase(
        "secret.dropped",
        "The {kind} {name} has moved to another origin, so its {what} was dropped. If it needs one there, give it "
        "again. If it is kept outside our credentials file, set {key} to {credential}.",
        kind=noun_of(section),
        name=shown(name),
        what=what,
        key=key,
        credential=shown(old.name),
    )
