"""The agent card, and how it is served."""

import base64

from dsh_a2a.client import ClientError
from dsh_a2a.client.discovery import MAX_CARD_BYTES, discover
from dsh_a2a.client.transport import http_url
from dsh_a2a.net.addresses import is_loopback
from dsh_a2a.probe import shapes
from dsh_a2a.probe.checks import Group, Mismatch, Skip, expect, expect_equal, need, quote
from dsh_a2a.probe.interface import HTTP_JSON, JSONRPC
from dsh_a2a.probe.reply import JSON_TYPES, Reply
from dsh_a2a.probe.target import Target
from dsh_a2a.protocol import codec
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.operations import VERSION
from dsh_a2a.protocol.types import AgentCard

DISCOVERY = Group[Target]("discovery")

_HEADERS = {"Accept": "application/json", "A2A-Version": VERSION}
_SCHEMES = {f"{kind}SecurityScheme" for kind in ("apiKey", "httpAuth", "oauth2", "openIdConnect", "mtls")}


def _reply(target: Target) -> Reply:
    if not target.card_reply:
        raise Skip("There is no card.")
    return target.card_reply


def _card(target: Target) -> AgentCard:
    _reply(target)
    return target.card


@DISCOVERY.check("8.2", "An agent card is found", always=True)
async def _(target: Target) -> None:
    url, card, _ = await discover(target.transport)
    response = await target.transport.open("GET", url, _HEADERS)
    target.card_reply = Reply(target.transport, response, None, set())
    target.card_reply.body = await target.transport.read(response, MAX_CARD_BYTES)
    target.card_url, target.card = response.url, card


@DISCOVERY.check("8.2", "An origin's card is at /.well-known/agent-card.json", advice=True)
async def _(target: Target) -> None:
    _reply(target)
    need(target.transport.url.path == "/", "The URL given is not a bare origin.")
    (
        await target.transport.open("GET", target.transport.url.with_path("/.well-known/agent-card.json"), _HEADERS)
    ).close()


@DISCOVERY.check("8.2", "The card is served as JSON")
async def _(target: Target) -> None:
    expect(_reply(target).media_type in JSON_TYPES, f"The Content-Type is {_reply(target).media_type}.")


@DISCOVERY.check("4.4.1", "The card has every required field, of the right type")
async def _(target: Target) -> None:
    card = shapes.read(_reply(target).document, AgentCard, set())
    expect(card.capabilities is not None, "AgentCard.capabilities is missing (§5.7).")


@DISCOVERY.check("4.4.1", "The card has no field that A2A 1.0 lacks", advice=True)
async def _(target: Target) -> None:
    need(not target.offers("0.3"), "The card is also for A2A 0.3.")
    strays: set[str] = set()
    try:
        shapes.read(_reply(target).document, AgentCard, strays)
    except Mismatch:
        raise Skip("The card is not valid.") from None
    expect(not strays, f"Strict clients refuse these: {', '.join(sorted(strays))}")


@DISCOVERY.check("8.3.1", "The card offers an interface for A2A 1.0", always=True)
async def _(target: Target) -> None:
    versions = [interface.protocol_version for interface in _card(target).supported_interfaces]
    expect(target.offers(VERSION), f"Its interfaces are for {quote(versions)}.")


@DISCOVERY.check("4.4.6", "Each HTTP interface has an absolute URL", always=True)
async def _(target: Target) -> None:
    urls = [entry.url for entry in _card(target).supported_interfaces if entry.protocol_binding in (JSONRPC, HTTP_JSON)]
    need(urls, "The card offers no HTTP interface.")
    for url in urls:
        try:
            http_url(url)
        except ClientError as error:
            raise Mismatch(f"{quote(url)}: {error}") from None


@DISCOVERY.check("3.6", "Protocol versions have no patch number", advice=True)
async def _(target: Target) -> None:
    for interface in _card(target).supported_interfaces:
        version = interface.protocol_version
        expect(version.count(".") == 1 or version.startswith("0."), f"An interface is for {quote(version)}.")


@DISCOVERY.check("4.4.5", "Skills have distinct ids")
async def _(target: Target) -> None:
    ids = [skill.id for skill in _card(target).skills]
    need(ids, "The card lists no skill.")
    expect(len(set(ids)) == len(ids), f"The ids are {quote(ids)}.")


@DISCOVERY.check("4.5", "Security requirements name schemes that the card declares")
async def _(target: Target) -> None:
    card = _card(target)
    need(card.security_schemes or card.security_requirements, "The card declares no security.")
    for name, scheme in card.security_schemes.items():
        expect(len(_SCHEMES & scheme.keys()) == 1, f"The scheme {quote(name)} is not in 1.0's form: {quote(scheme)}")
    for requirement in card.security_requirements:
        names = requirement.get("schemes", {})
        is_current = requirement.keys() <= {"schemes"} and isinstance(names, dict)
        expect(is_current, f'A requirement is {quote(requirement)}, not {{"schemes": {{NAME: {{"list": []}}}}}}.')
        expect(names.keys() <= card.security_schemes.keys(), f"{quote(requirement)} names an undeclared scheme.")


@DISCOVERY.check("8.4.2", "Each signature names its algorithm and key")
async def _(target: Target) -> None:
    need(_card(target).signatures, "The card is not signed.")
    for signature in target.card.signatures:
        try:
            header = codec.parse(base64.urlsafe_b64decode(signature.protected + "=="))
        except (ValueError, A2AError):
            raise Mismatch("A protected header is not base64url JSON.") from None
        is_whole = isinstance(header, dict) and header.get("kid") and header.get("alg") not in (None, "none")
        expect(is_whole, f"A protected header is {quote(header)}.")


@DISCOVERY.check("13.4", "The card does not hold the token")
async def _(target: Target) -> None:
    body = _reply(target).body
    need(len(target.options.token) >= 12, "No token was given that is too long to be there by chance.")
    expect(target.options.token.encode() not in body, "The token is in the card.")


@DISCOVERY.check("7.1", "A server on another machine uses HTTPS", advice=True)
async def _(target: Target) -> None:
    need(not is_loopback(target.transport.url.host or ""), "The server is on this machine.")
    urls = [str(target.card_url.origin()), *(interface.url for interface in _card(target).supported_interfaces)]
    plain = [url for url in urls if url.startswith("http://")]
    expect(not plain, f"Tokens and messages go in the clear to {quote(plain)}.")


@DISCOVERY.check("8.6.1", "The card says how long it may be cached", advice=True)
async def _(target: Target) -> None:
    policy = _reply(target).headers.get("Cache-Control", "")
    expect("max-age" in policy, f"Cache-Control is {quote(policy)}, with no max-age.")


@DISCOVERY.check("8.6.1", "The card has an ETag", advice=True)
async def _(target: Target) -> None:
    expect("ETag" in _reply(target).headers, "There is no ETag header.")


@DISCOVERY.check("8.6.2", "An unchanged card is answered with 304", advice=True)
async def _(target: Target) -> None:
    tag = _reply(target).headers.get("ETag", "")
    need(tag and tag.isascii() and tag.isprintable(), "The card has no ETag to send back.")
    again = await target.request("GET", target.card_url, _HEADERS | {"If-None-Match": tag}, token=target.options.token)
    expect_equal("The status", again.status, 304)
