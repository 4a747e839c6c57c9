"""Finds an agent's card, and the endpoint in it that we can speak to."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args, get_origin

import msgspec
from yarl import URL

from dsh_a2a.i18n import Phrase, phrase_of
from dsh_a2a.protocol import codec, v0_3
from dsh_a2a.protocol.errors import A2AError
from dsh_a2a.protocol.operations import VERSION
from dsh_a2a.protocol.types import AgentCapabilities, AgentCard, AgentInterface, Wire

from .bindings import BINDINGS, Binding
from .errors import BadReply, CardError, ClientError, NoToken, Refused, Unreachable
from .transport import Transport, http_url

MAX_CARD_BYTES = 1 << 20

_WELL_KNOWN = (".well-known/agent-card.json", ".well-known/agent.json")
_HEADERS = {"Accept": "application/json", "A2A-Version": VERSION}
_TIMEOUT_S = 15
_THIS_MACHINE = frozenset({"localhost", "127.0.0.1", "::1", "0.0.0.0", "::"})
_MAX_IGNORED = 2000
_BINDING_NAMES = {"REST": "HTTP+JSON", "HTTP_JSON": "HTTP+JSON", "JSON-RPC": "JSONRPC"}
# LangGraph's 1.0 endpoint refuses 1.0's file parts. Its 0.3 endpoint takes files.
_LANGGRAPH = "https://langchain.com/a2a/extensions/"

Keys = Sequence[Mapping[str, Any]]


class Discovered(NamedTuple):
    url: URL
    card: AgentCard
    ignored: list[str]  # the fields that could not be read


async def discover(transport: Transport, pinned_keys: Keys = ()) -> Discovered:
    """The card and where it was found. With pinned keys, only what one of them signed."""
    tried: dict[str, str] = {}
    for url, at_origin in _candidates(transport.url):
        shown = str(url.with_query(None))
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                body = await transport.read(await transport.open("GET", url, _HEADERS), MAX_CARD_BYTES)
            card, ignored = _parse_card(body, pinned_keys)
        except TimeoutError:
            tried[shown] = Phrase("card.slow", "No answer within {seconds} s.", seconds=_TIMEOUT_S)
            break
        except CardError:
            raise
        except ClientError as error:
            tried[shown] = phrase_of(error)
            # Every candidate is on the same origin and takes the same credential.
            if isinstance(error, Unreachable | NoToken) or (isinstance(error, Refused) and error.status == 429):
                break
        else:
            if not at_origin or _serves(card, url, transport.url):
                return Discovered(url, card, ignored)
            tried[shown] = Phrase(
                "card.another", "This card is another agent's: it names no endpoint at the URL that was given."
            )
    raise CardError(Phrase("card.none", "No agent card was found. Tried:"), tried)


def _candidates(url: URL) -> list[tuple[URL, bool]]:
    """Each place to look, and whether it is the origin's, where a card may be for another agent."""
    path = url.raw_path.rstrip("/")
    if path.endswith(".json"):
        return [(url, False)]

    def at(prefix: str, name: str) -> URL:
        return url.with_path(f"{prefix}/{name}", encoded=True, keep_query=True)

    own = [*(at(path, name) for name in _WELL_KNOWN), url, at(path, "agent-card.json"), at(path, "v1/card")]
    return [(place, False) for place in own] + [(at("", name), True) for name in _WELL_KNOWN if path]


def _serves(card: AgentCard, card_url: URL, wanted: URL) -> bool:
    """Without this check, a mistyped agent's name would reach the origin's default agent."""
    prefix = wanted.path.rstrip("/") + "/"
    for interface in card.supported_interfaces:
        try:
            if (http_url(interface.url, card_url).path + "/").startswith(prefix):
                return True
        except ClientError:
            continue
    return False


def _parse_card(body: bytes, pinned_keys: Keys) -> tuple[AgentCard, list[str]]:
    """A signature is checked on the card as it was sent, before any field is ignored."""
    try:
        fields = codec.parse(body)
    except A2AError as error:
        raise BadReply(Phrase("card.unparsed", "It is not an agent card. {cause}", cause=error.message)) from None
    if not isinstance(fields, dict) or not (found := read_card(fields))[0].supported_interfaces:
        raise BadReply(Phrase("card.noEndpoint", "It is not an agent card: it names no endpoint that can be read."))
    return read_card(_signed_part(fields, pinned_keys)) if pinned_keys else found


def read_card(fields: dict[str, Any]) -> tuple[AgentCard, list[str]]:
    """A card of either version, and the paths of the fields that were left out because their type is wrong."""
    ignored: list[str] = []
    card = codec.convert(_readable(codec.canonical(fields, AgentCard), AgentCard, "", ignored), AgentCard)
    old = codec.convert({"supportedInterfaces": v0_3.read_interfaces(fields)}, AgentCard).supported_interfaces
    card.supported_interfaces += [entry for entry in old if entry not in card.supported_interfaces]
    if fields.get("supportsAuthenticatedExtendedCard") is True:
        card.capabilities = card.capabilities or AgentCapabilities()
        card.capabilities.extended_agent_card = True
    return card, ignored


def _readable(value: Any, shape: Any, path: str, ignored: list[str]) -> Any:
    """The value without whatever does not fit `shape`. None if nothing of it does."""
    try:
        msgspec.convert(value, shape)
        return value
    except msgspec.ValidationError:
        shape = shape if get_origin(shape) in (list, dict, None) else get_args(shape)[0]  # from `X | None`
    if get_origin(shape) is list and isinstance(value, list):
        items = (_readable(item, get_args(shape)[0], f"{path}[{at}]", ignored) for at, item in enumerate(value))
        return [item for item in items if item is not None]
    # An endpoint without its version or tenant would be another endpoint.
    if isinstance(value, dict) and not get_origin(shape) and issubclass(shape, Wire) and shape is not AgentInterface:
        fields = msgspec.structs.fields(shape)
        present = ((field.encode_name, field.type) for field in fields if field.encode_name in value)
        read = {name: _readable(value[name], kind, f"{path}.{name}", ignored) for name, kind in present}
        if all(read.get(field.encode_name) is not None for field in fields if field.required):
            return {name: item for name, item in read.items() if item is not None}
    ignored.append(path.removeprefix("."))
    if len(ignored) > _MAX_IGNORED:
        raise BadReply(
            Phrase(
                "card.mistyped",
                "It is not an agent card: more than {limit:,} of its fields have the wrong type.",
                limit=_MAX_IGNORED,
            )
        )
    return None


def _signed_part(fields: dict[str, Any], pinned_keys: Keys) -> dict[str, Any]:
    from dsh_a2a.protocol import signing  # it loads the cryptography library, which most calls never need

    try:
        return signing.verify_card(fields, pinned_keys)
    except signing.SignatureError as error:
        raise CardError(
            Phrase("card.unsigned", "The card was refused. {cause} Check the pinned keys.", cause=error)
        ) from None


def choose_binding(transport: Transport, card_url: URL, card: AgentCard, only: str = "") -> Binding:
    """1.x before 0.3, then an origin that we trust, then a binding that is safe for files, then the card's order."""
    usable: list[Binding] = []
    for interface in card.supported_interfaces:
        name = _BINDING_NAMES.get(name := interface.protocol_binding.upper(), name)
        kind = BINDINGS.get((name, (interface.protocol_version or VERSION).partition(".")[0]))
        if kind and only in ("", name):
            try:
                usable.append(kind(_as_reached(http_url(interface.url, card_url), transport.url), interface.tenant))
            except ClientError:
                continue
    if not usable:
        offered = ", ".join(f"{each.protocol_binding} {each.protocol_version}" for each in card.supported_interfaces)
        spoken = only or Phrase("card.spoken", "1.0 or 0.3 over JSONRPC or HTTP+JSON")
        raise CardError(
            Phrase(
                "card.unspoken",
                "The card offers no HTTP endpoint for {spoken}. It offers: {offered}.",
                spoken=spoken,
                offered=offered[:200] or "none",
            )
        )
    extensions = card.capabilities.extensions if card.capabilities else []
    best = "0.3" if any(each.uri.startswith(_LANGGRAPH) for each in extensions) else VERSION
    return min(
        usable,
        key=lambda binding: (binding.version != best, not transport.trusts(binding.url), bool(binding.file_note)),
    )


def _as_reached(endpoint: URL, configured: URL) -> URL:
    """Many cards give the address that the server bound. With our port, that is the origin we already use."""
    if endpoint.host in _THIS_MACHINE and (endpoint.scheme, endpoint.port) == (configured.scheme, configured.port):
        return endpoint.with_host(configured.host or "")
    return endpoint
