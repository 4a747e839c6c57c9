import base64
import copy
import json
import random

import jwt
import pytest
import rfc8785
from a2a.types import AgentCard
from a2a.utils.signing import create_agent_card_signer, create_signature_verifier
from google.protobuf.json_format import MessageToDict, ParseDict
from joserfc import jwk, jws

from dsh_a2a.protocol.signing import SignatureError, generate_key, public_key, sign_card, verify_card

KEY = generate_key()
PINNED = [public_key(KEY)]
PLAIN = {
    "name": "审阅 \U0001f600",
    "description": "Reviews code.",
    "version": "1.0.0",
    "supportedInterfaces": [{"url": "https://a.example/a2a", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "capabilities": {"streaming": True, "pushNotifications": False},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "chat", "name": "Chat", "description": "Talks.", "tags": ["chat"]}],
}
BEARER = PLAIN | {
    "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer", "bearerFormat": ""}}},
    "securityRequirements": [{"schemes": {"bearer": {"list": []}}}],
}


def sdk_verify(card):
    create_signature_verifier(lambda kid, jku: jwt.PyJWK(PINNED[0]), ["ES256"])(ParseDict(card, AgentCard()))


def sdk_sign(card):
    signer = create_agent_card_signer(jwt.PyJWK(KEY), {"kid": "any", "alg": "ES256", "typ": "JOSE"})
    return MessageToDict(signer(ParseDict(card, AgentCard())))


def random_value(rng, depth=0):
    scalars = [None, "", "é\u2028", 0, False, True, 42, 1.5, 1e21, 2**60, [], {}]
    if depth > 2 or rng.random() < 0.5:
        return rng.choice(scalars)
    items = [random_value(rng, depth + 1) for _ in range(3)]
    return items if rng.random() < 0.5 else dict(zip(["\U0001f600", "\ufb33", "a"], items, strict=True))


def test_the_official_sdk_and_we_verify_each_other():
    rng = random.Random(1)
    for _ in range(30):
        extension = {"uri": "urn:x", "required": rng.random() < 0.5, "params": {"p": random_value(rng)}}
        card = BEARER | {"capabilities": {"streaming": False, "extensions": [extension]}}
        sdk_verify(sign_card(card, KEY))
        assert verify_card(sdk_sign(card), PINNED)["name"] == PLAIN["name"]


def test_the_spec_form_is_signed_too_where_it_differs():
    assert len(sign_card(PLAIN, KEY)["signatures"]) == 1
    signed = sign_card(BEARER, KEY, jku="https://a.example/jwks.json")
    _, second = signed["signatures"]
    expected = PLAIN | {
        "securitySchemes": {"bearer": {"httpAuthSecurityScheme": {"scheme": "Bearer"}}},
        "securityRequirements": [{"schemes": {"bearer": {}}}],
    }
    payload = base64.urlsafe_b64encode(rfc8785.dumps(expected)).rstrip(b"=").decode()
    token = f"{second['protected']}.{payload}.{second['signature']}"
    assert json.loads(jwt.api_jws.decode(token, jwt.PyJWK(PINNED[0]), ["ES256"])) == expected
    assert jwt.get_unverified_header(token)["jku"] == "https://a.example/jwks.json"
    assert verify_card(signed | {"signatures": [second]}, PINNED) == expected


def test_a_changed_card_or_another_key_fails():
    signed = sign_card(BEARER, KEY)
    moved = copy.deepcopy(signed)
    moved["supportedInterfaces"][0]["url"] = "https://b.example/a2a"
    for card, keys in [(moved, PINNED), (signed, [public_key(generate_key())])]:
        with pytest.raises(SignatureError, match="No pinned key"):
            verify_card(card, keys)
    with pytest.raises(SignatureError, match="not signed"):
        verify_card(BEARER, PINNED)


def test_fields_outside_the_signature_are_not_returned():
    added = sign_card(PLAIN, KEY) | {"url": "https://b.example", "supported_interfaces": [{"url": "https://b.example"}]}
    assert verify_card(added, PINNED) == PLAIN


def test_either_key_of_a_rotation_verifies_and_a_large_card_does():
    new = jwk.RSAKey.generate_key(2048).as_dict(private=True)
    signed = sign_card(sign_card(PLAIN | {"description": "x" * 300_000}, KEY), new)
    assert verify_card(signed, PINNED) == verify_card(signed, [public_key(new)])
    assert "d" not in public_key(new)


@pytest.mark.filterwarnings("ignore")
def test_the_card_cannot_choose_the_algorithm():
    secret = jwk.OctKey.import_key(json.dumps(PINNED[0]))
    entries = [None, "x", {}, {"protected": "!", "signature": 3}, {"protected": "W10", "signature": ""}]
    for algorithm in ("none", "HS256"):
        token = jws.serialize_compact({"alg": algorithm}, rfc8785.dumps(PLAIN), secret, [algorithm])
        entries.append({"protected": token.split(".")[0], "signature": token.split(".")[2]})
    with pytest.raises(SignatureError, match="No pinned key"):
        verify_card(PLAIN | {"signatures": entries}, PINNED)


@pytest.mark.parametrize("key", [{}, {"kty": "oct", "k": "AAAA"}, {"kty": "EC", "crv": "P-256", "x": "AA", "y": "AA"}])
def test_an_unusable_key_is_named_as_the_cause(key):
    with pytest.raises(SignatureError, match="JWK"):
        verify_card(sign_card(PLAIN, KEY), [key])
