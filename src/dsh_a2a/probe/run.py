"""Runs the checks: the card's once, and the others on each HTTP interface. Every wait has a deadline."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from typing import Any

from yarl import URL

from dsh_a2a.client import ApiKey, Bearer, ClientError, Connections, Transport, Unreachable
from dsh_a2a.client.transport import http_url
from dsh_a2a.filters.secrets import MIN_LENGTH
from dsh_a2a.filters.urls import masked, secrets_in
from dsh_a2a.net.addresses import is_loopback
from dsh_a2a.protocol.types import AgentInterface

from .checks import Blocked, Check, Group, Mismatch, Result, Skip, Verdict
from .groups import DISCOVERY, GROUPS, NAMES, REACH
from .interface import HTTP_JSON, JSONRPC, Interface
from .target import Options, Target
from .webhook import receiving

MAX_INTERFACES = 8

_MAX_DETAIL = 700
_MAX_SILENCES = 3
_GATEWAY_ERRORS = (502, 503, 504)


async def probe(options: Options, connections: Connections | None = None) -> AsyncGenerator[Result, None]:
    """Raises `ClientError` for a bad option, and `Unreachable` if nothing answers. It closes `connections`."""
    _check_options(options)
    connections = connections or Connections()
    token, header = options.token, options.api_key_header
    credential = (ApiKey(header, token) if header else Bearer(token)) if token else None
    try:
        target = Target(
            options, Transport(options.url, connections, credential=credential, allow_origins=options.allow_origins)
        )
        async with receiving(options.webhook) as receiver:
            await _knock(target)
            for check in _chosen(DISCOVERY, options):
                yield (await _judge(target, "", DISCOVERY, check, target))[0]
            interfaces = _interfaces(target)
            has_no_way_in = all(_why_not(target, interface) for interface in interfaces)
            for interface in interfaces:
                if reason := _why_not(target, interface):
                    check = REACH.checks[0]
                    binding = _cleaned(interface.protocol_binding, options)[:80]
                    yield Result(binding, REACH.name, check.title, check.section, Verdict.SKIP, reason, has_no_way_in)
                    continue
                async with aclosing(
                    _try(Interface(target, interface, _address(target, interface), receiver))
                ) as results:
                    async for result in results:
                        yield result
    finally:
        await connections.close()


def _check_options(options: Options) -> None:
    if unknown := [name for name in options.groups if name not in NAMES]:
        raise ClientError(f"There is no group {unknown[0]!r}. Choose from: {', '.join(NAMES)}.")
    if options.binding not in ("", JSONRPC, HTTP_JSON):
        raise ClientError(f"The binding must be {JSONRPC} or {HTTP_JSON}.")
    secrets = options.token + options.second_token + options.api_key_header
    if not (secrets.isascii() and secrets.isprintable()):
        raise ClientError("A token or a header's name holds characters that HTTP cannot carry.")
    if options.second_token and options.second_token == options.token:
        raise ClientError("The second token is the same as the first. Give another peer's.")


async def _knock(target: Target) -> None:
    origin = target.transport.url.origin()
    try:
        async with asyncio.timeout(min(target.options.timeout, 30)):
            reply = await target.request("GET", target.transport.url, {"Accept": "application/json"}, token="")
    except TimeoutError:
        raise Unreachable(f"{origin} does not answer.") from None
    except Unreachable:
        raise
    except (ClientError, Mismatch, Skip):
        return  # something is there, and the checks will say what
    finally:
        target.hang_up()
    if reply.status in _GATEWAY_ERRORS:
        raise Unreachable(f"{origin} answers HTTP {reply.status}: the server is down, or a proxy cannot reach it.")


def _chosen(group: Group[Any], options: Options) -> list[Check]:
    return [check for check in group.checks if check.always or not options.groups or group.name in options.groups]


def _interfaces(target: Target) -> list[AgentInterface]:
    current = [
        entry for entry in target.card.supported_interfaces if entry.protocol_version.split(".")[:2] == ["1", "0"]
    ]
    chosen = [entry for entry in current if target.options.binding in ("", entry.protocol_binding)]
    if target.options.binding and current and not chosen:
        raise ClientError(f"The card offers no {target.options.binding} interface for A2A 1.0. Leave out --binding.")
    return chosen[:MAX_INTERFACES]


def _why_not(target: Target, interface: AgentInterface) -> str:
    if interface.protocol_binding not in (JSONRPC, HTTP_JSON):
        return f"The probe speaks {JSONRPC} and {HTTP_JSON} only."
    try:
        _address(target, interface)
    except ClientError:
        return "The card gives no HTTP URL for it."
    return ""


def _address(target: Target, interface: AgentInterface) -> URL:
    url, given = http_url(interface.url, target.card_url), target.transport.url
    is_local = is_loopback(url.host or "") and is_loopback(given.host or "")
    is_same_listener = is_local and (url.scheme, url.port) == (given.scheme, given.port)
    return url.with_host(given.host or "") if is_same_listener else url


def _plan(interface: Interface) -> Iterator[tuple[Group[Interface], Check]]:
    for group in GROUPS:
        yield from (
            (group, check) for check in _chosen(group, interface.options) if check.binding in ("", interface.binding)
        )


async def _try(interface: Interface) -> AsyncGenerator[Result, None]:
    silences = 0
    try:
        for group, check in _plan(interface):
            if interface.blocked:
                detail = _cleaned(interface.blocked, interface.options)
                is_wanted = not interface.options.groups or group.name in interface.options.groups
                yield Result(interface.binding, group.name, check.title, check.section, Verdict.SKIP, detail, is_wanted)
                continue
            result, was_silent = await _judge(interface.target, interface.binding, group, check, interface)
            if was_silent or result.verdict is not Verdict.SKIP:
                silences = silences + 1 if was_silent else 0
            if silences == _MAX_SILENCES:
                interface.blocked = "The server has stopped answering."
            yield result
    finally:
        await interface.tidy()


async def _judge(target: Target, binding: str, group: Group[Any], check: Check, subject: Any) -> tuple[Result, bool]:
    """The result, and whether the server gave no answer at all."""
    options, verdict, detail, was_silent, is_blocked = target.options, Verdict.PASS, "", False, False
    try:
        async with asyncio.timeout(options.timeout):
            await check.run(subject)
    except Skip as skip:
        verdict, detail, is_blocked = Verdict.SKIP, str(skip), isinstance(skip, Blocked)
    except (Mismatch, ClientError, TimeoutError) as error:
        verdict = Verdict.WARN if check.advice else Verdict.FAIL
        detail = str(error) or f"It did not finish within {options.timeout:g} s (--timeout)."
        was_silent = isinstance(error, Unreachable | TimeoutError)
    finally:
        target.hang_up()
    result = Result(binding, group.name, check.title, check.section, verdict, _cleaned(detail, options), is_blocked)
    return result, was_silent


def _cleaned(text: str, options: Options) -> str:
    """A server may repeat a token, or the key in its URL, in what it says."""
    in_url = (secret for secret in secrets_in(options.url) if len(secret) >= MIN_LENGTH)
    for token in sorted(filter(None, (options.token, options.second_token, *in_url)), key=len, reverse=True):
        text = text.replace(token, "[token]")
    text = masked(text)
    return text if len(text) <= _MAX_DETAIL else text[:_MAX_DETAIL] + "…"
