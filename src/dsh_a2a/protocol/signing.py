"""Agent card signatures (A2A §8.4), as pure functions on JSON values. Only a pinned key proves anything.

The spec and the official SDKs prune a card differently before they sign it. We sign both forms and accept either.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import rfc8785
from joserfc import jwk, jws
from joserfc.errors import JoseError

Json = dict[str, Any]

_MAX_SIGNATURES = 16
_RSA_ALGORITHMS = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512")
_CURVE_ALGORITHMS = {
    "P-256": ("ES256",),
    "P-384": ("ES384",),
    "P-521": ("ES512",),
    "Ed25519": ("EdDSA", "Ed25519"),
    "Ed448": ("EdDSA", "Ed448"),
}

# The card's fields in a2a.proto. A name that ends in ! is REQUIRED or `optional`, so it stays when it holds a default.
# None marks a value that is taken whole, and the key * a map.
_REQUIREMENT: Json = {"schemes": {"*": {"list": None}}}
_FLOW: Json = {"refreshUrl": None, "scopes!": None, "tokenUrl!": None}
_FLOWS: Json = {
    "authorizationCode": _FLOW | {"authorizationUrl!": None, "pkceRequired": None},
    "clientCredentials": _FLOW,
    "deviceCode": _FLOW | {"deviceAuthorizationUrl!": None},
    "implicit": dict.fromkeys(["authorizationUrl", "refreshUrl", "scopes"]),
    "password": dict.fromkeys(["tokenUrl", "refreshUrl", "scopes"]),
}
_SCHEME: Json = {
    "apiKeySecurityScheme": dict.fromkeys(["description", "location!", "name!"]),
    "httpAuthSecurityScheme": dict.fromkeys(["description", "scheme!", "bearerFormat"]),
    "oauth2SecurityScheme": {"description": None, "flows!": _FLOWS, "oauth2MetadataUrl": None},
    "openIdConnectSecurityScheme": dict.fromkeys(["description", "openIdConnectUrl!"]),
    "mtlsSecurityScheme!": {"description": None},
}
_CARD: Json = {
    **dict.fromkeys(["name!", "description!", "version!", "documentationUrl!", "iconUrl!"]),
    **dict.fromkeys(["defaultInputModes!", "defaultOutputModes!"]),
    "supportedInterfaces!": dict.fromkeys(["url!", "protocolBinding!", "protocolVersion!", "tenant"]),
    "provider": dict.fromkeys(["url!", "organization!"]),
    "capabilities!": {
        **dict.fromkeys(["streaming!", "pushNotifications!", "extendedAgentCard!"]),
        "extensions": dict.fromkeys(["uri", "description", "required", "params"]),
    },
    "securitySchemes": {"*": _SCHEME},
    "securityRequirements": _REQUIREMENT,
    "skills!": {
        **dict.fromkeys(["id!", "name!", "description!", "tags!", "examples", "inputModes", "outputModes"]),
        "securityRequirements": _REQUIREMENT,
    },
}


class SignatureError(Exception):
    """A card is not signed by a pinned key, or a key cannot be used."""


def generate_key() -> Json:
    """A private P-256 JWK, named by its thumbprint. Every JOSE library verifies ES256."""
    key = jwk.ECKey.generate_key("P-256", {"use": "sig", "alg": "ES256"}, auto_kid=True)
    return dict(key.as_dict(private=True))


def public_key(private: Mapping[str, Any]) -> Json:
    """The half of a JWK that may be published or pinned."""
    key, _ = read_key(private)
    return dict(key.as_dict(private=False))


def sign_card(card: Mapping[str, Any], private: Mapping[str, Any], *, jku: str = "") -> Json:
    """A copy of the card with this key's signatures after any that it had. `jku` is where the key is published."""
    key, algorithms = read_key(private)
    header = {"alg": algorithms[0], "kid": key.kid or key.thumbprint(), "typ": "JOSE"} | ({"jku": jku} if jku else {})
    signatures = list(card.get("signatures", ()))
    for payload in _forms(card):
        protected, _, signature = jws.serialize_compact(header, payload, key, algorithms).split(".")
        signatures.append({"protected": protected, "signature": signature})
    return {**card, "signatures": signatures}


def verify_card(card: Mapping[str, Any], pinned: Iterable[Mapping[str, Any]]) -> Json:
    """The part of the card that a pinned key signed. Rely on that alone: anyone can add unknown fields to a card."""
    keys = [read_key(key) for key in pinned]
    signatures = card.get("signatures")
    if not isinstance(signatures, list) or not signatures:
        raise SignatureError("The card is not signed.")
    for payload, signed in reversed(_forms(card).items()):  # the spec's form covers more
        for entry in signatures[:_MAX_SIGNATURES]:
            if any(_verifies(entry, payload, key, algorithms) for key, algorithms in keys):
                return signed
    raise SignatureError("No pinned key signed this card.")


def read_key(key: Mapping[str, Any]) -> tuple[jwk.Key, tuple[str, ...]]:
    """The key decides the algorithm, so a card cannot choose `none` or use a public key as an HMAC secret."""
    algorithms = _RSA_ALGORITHMS if key.get("kty") == "RSA" else _CURVE_ALGORITHMS.get(str(key.get("crv")), ())
    algorithms = tuple(name for name in algorithms if key.get("alg", name) == name)
    if algorithms and key.get("kty") != "oct":
        with suppress(JoseError, ValueError, TypeError, KeyError):
            return jwk.import_key(dict(key)), algorithms
    raise SignatureError("A key is not an EC, RSA or OKP signing key in JWK form.")


def _verifies(entry: Any, payload: bytes, key: jwk.Key, algorithms: tuple[str, ...]) -> bool:
    registry = jws.JWSRegistry(algorithms=algorithms, strict_check_header=False)
    registry.max_header_length = 16_384  # room for a certificate chain
    registry.max_payload_length = 2 * len(payload)
    try:
        detached = f"{entry['protected']}..{entry['signature']}"
        return jws.deserialize_compact(detached, key, registry=registry, payload=payload).payload == payload
    except (JoseError, ValueError, TypeError, KeyError):
        return False


def _forms(card: Mapping[str, Any]) -> dict[bytes, Json]:
    """The SDKs' form and, where it differs, the spec's, each under its canonical bytes."""
    try:
        spec = _without_defaults(card, _CARD)
        return {rfc8785.dumps(form): form for form in (_without_empties(spec) or {}, spec)}
    except (ValueError, OverflowError) as error:
        raise SignatureError(f"The card has no canonical form: {error}.") from None


def _without_defaults(value: Any, fields: Json | None) -> Any:
    if isinstance(value, list | tuple):
        return [_without_defaults(item, fields) for item in value]
    if not isinstance(value, Mapping):
        # ProtoJSON numbers are doubles, and RFC 8785 knows no others.
        return float(value) if isinstance(value, int | float) and not isinstance(value, bool) else value
    if fields is None or "*" in fields:
        return {name: _without_defaults(item, fields and fields["*"]) for name, item in value.items()}
    kept = {}
    for marked, inner in fields.items():
        item = value.get(name := marked.removesuffix("!"))
        if item or (item is not None and name != marked):
            kept[name] = _without_defaults(item, inner)
    return kept


def _without_empties(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: kept for name, item in value.items() if (kept := _without_empties(item)) is not None} or None
    if isinstance(value, list):
        return [kept for item in value if (kept := _without_empties(item)) is not None] or None
    return None if value == "" else value
