"""The fields of a 0.3 agent card. They stand beside 1.0's in one card, and each generation ignores the other's."""

from .messages import VERSION, Json

# The official Python SDK spells files in its own way over HTTP+JSON, and takes the last URL that a card gives for a
# transport. So a last entry with this path sets it apart from clients that follow the specification.
PYTHON_SDK_PATH = "/python-sdk"


def write_card(card: Json) -> Json:
    """A 1.0 card, whose schemes are all HTTP authentication, with what a 0.3 client needs as well."""
    endpoints = [
        {"url": interface["url"], "transport": interface["protocolBinding"]}
        for interface in card["supportedInterfaces"]
        if interface["protocolVersion"] == VERSION
    ]
    endpoints += [
        each | {"url": each["url"] + PYTHON_SDK_PATH} for each in endpoints if each["transport"] == "HTTP+JSON"
    ]
    written = card | {
        "protocolVersion": f"{VERSION}.0",
        "url": endpoints[0]["url"],
        "preferredTransport": endpoints[0]["transport"],
        "additionalInterfaces": endpoints,
    }
    if card["capabilities"].get("extendedAgentCard"):
        written["supportsAuthenticatedExtendedCard"] = True
    if schemes := card.get("securitySchemes"):
        written["securitySchemes"] = {
            name: scheme | {"type": "http"} | scheme["httpAuthSecurityScheme"] for name, scheme in schemes.items()
        }
    if requirements := card.get("securityRequirements"):
        written["security"] = [
            {name: scopes["list"] for name, scopes in requirement["schemes"].items()} for requirement in requirements
        ]
    return written


def read_interfaces(card: Json) -> list[Json]:
    """The endpoints of a 0.3 card, as entries of `supportedInterfaces`."""
    others = card.get("additionalInterfaces")
    entries = [{"url": card.get("url"), "transport": card.get("preferredTransport") or "JSONRPC"}]
    return [
        {"url": entry["url"], "protocolBinding": str(entry.get("transport")), "protocolVersion": VERSION}
        for entry in entries + (others if isinstance(others, list) else [])
        if isinstance(entry, dict) and isinstance(entry.get("url"), str)
    ]
