"""Peers that sign in with a JWT. The tokens are made by PyJWT, which the server does not use."""

import asyncio
import base64
import hmac
import json
import ssl
import time
import uuid
from contextlib import asynccontextmanager, nullcontext

import aiohttp
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

from dsh_a2a.config.home import Home
from dsh_a2a.protocol.errors import A2AError, Fault
from dsh_a2a.server.auth import jwks
from dsh_a2a.server.auth.jwt import LEEWAY_SECONDS, _is_signed, _verifies
from tests.cluster.support import Nginx
from tests.support.bindings import BINDINGS, connect, refused
from tests.support.certificates import issue
from tests.support.puppet import PUPPET, steps
from tests.support.receiver import Receiver
from tests.support.server import Peer, Refused, Server, answer, eventually, peers

ISSUER, AUDIENCE = "https://issuer.test", "agents"
KEYS = {
    "ES256": ec.generate_private_key(ec.SECP256R1()),
    "RS256": rsa.generate_private_key(65537, 2048),
    "EdDSA": ed25519.Ed25519PrivateKey.generate(),
}


def published(key, algorithm="ES256", **fields):
    return jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True) | {"kid": algorithm} | fields


def claims_of(**changes):
    claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "build-bot", "exp": time.time() + 600} | changes
    return {name: value for name, value in claims.items() if value is not None}


def token(algorithm="ES256", key=None, headers=None, **changes):
    headers = {"kid": algorithm} if headers is None else headers
    return jwt.encode(claims_of(**changes), key or KEYS[algorithm], algorithm, headers)


def encoded(value):
    return base64.urlsafe_b64encode(value if isinstance(value, bytes) else json.dumps(value).encode()).rstrip(b"=")


@asynccontextmanager
async def secure_issuer(folder):
    issue(folder)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "cert.pem", folder / "key.pem")
    async with Receiver(context) as issuer:
        issuer.certificate = folder / "cert.pem"
        issuer.documents["keys"] = {"keys": [published(key, algorithm) for algorithm, key in KEYS.items()]}
        yield issuer


@pytest.fixture(scope="module")
async def issuer(tmp_path_factory):
    """It is reached over https, and the server trusts its certificate."""
    async with secure_issuer(tmp_path_factory.mktemp("issuer")) as issuer:
        issuer.scripts["down"] = [500]
        yield issuer


@pytest.fixture(scope="module")
async def server(tmp_path_factory, issuer):
    rule = {"issuer": ISSUER, "audience": AUDIENCE, "jwksUrl": issuer.url("keys")}
    config = {
        "grpcListen": "127.0.0.1:0",
        "trustedProxies": ["127.0.0.1"],
        "peers": peers("alice")
        | {
            "builder": {"jwt": rule | {"subject": "build-bot"}},
            "team": {"jwt": rule | {"claim": "groups", "subject": "reviewers"}},
            "keycloak": {"jwt": rule | {"claim": "realm_access.roles", "subject": "callers"}},
            "auth0": {"jwt": rule | {"claim": "https://example.com/roles", "subject": "callers"}},
            "pods": {"jwt": rule | {"claim": "kubernetes.io.namespace", "subject": "ci"}},
            "paused": {"jwt": rule | {"subject": "paused"}, "enabled": False},
            "leaver": {"jwt": rule | {"subject": "leaver"}},
            "far": {"jwt": rule | {"issuer": "https://down.test", "jwksUrl": issuer.url("down"), "subject": "far"}},
        },
        "agents": {
            "default": {
                "executor": PUPPET,
                "trustedPeers": ["alice", "builder", "team", "leaver", "keycloak", "auth0", "pods"],
            },
            "builds": {"executor": PUPPET, "trustedPeers": ["builder"]},
        },
    }
    async with Server(tmp_path_factory.mktemp("jwt"), config, env={"SSL_CERT_FILE": str(issuer.certificate)}) as server:
        yield server
        assert "Traceback" not in server.log
        assert "eyJ" not in server.log


async def who(peer):
    return json.loads(answer(await peer.send(steps(["tell", "peer"]))))


async def test_a_jwt_identifies_its_peer_beside_tokens(peer):
    for algorithm in KEYS:
        assert await who(peer(token=token(algorithm))) == "builder"
    assert await who(peer(token=token(aud=["other", AUDIENCE], headers={"x5c": ["A" * 2000]}))) == "builder"
    assert await who(peer(token=token(sub="someone", groups=["staff", "reviewers"]))) == "team"
    assert await who(peer("alice")) == "alice"
    with refused("PERMISSION_DENIED"):
        await peer(agent="builds", token=token(sub="leaver")).list()


def with_groups(count):
    """As Microsoft Entra lists them, by id. The peer's own group comes last."""
    return token("RS256", sub="someone", groups=[*(str(uuid.UUID(int=number)) for number in range(count)), "reviewers"])


async def test_a_jwt_may_list_hundreds_of_groups(peer):
    assert [len(with_groups(count)) // 1000 for count in (170, 600)] == [9, 31]
    for count in (170, 600):
        assert await who(peer(token=with_groups(count))) == "team"


async def test_the_manuals_nginx_passes_a_large_jwt_and_the_callers_address(server, admin, tmp_path):
    async def refusals():
        entries = (await admin(server, "/api/audit?action=refused"))["entries"]
        return {each["detail"]["source"] for each in entries if each["detail"]["agent"] == "builds"} - {"127.0.0.1"}

    forged = {"X-Forwarded-For": "198.51.100.1", "Forwarded": "for=198.51.100.2", "X-Real-IP": "198.51.100.3"}
    async with Nginx(tmp_path, [server]) as nginx:
        assert await who(Peer(nginx, "default", with_groups(600))) == "team"
        for source, url in (("127.0.0.7", nginx.url), ("127.0.0.8", server.url)):
            connector = aiohttp.TCPConnector(local_addr=(source, 0))
            async with aiohttp.ClientSession(connector=connector, headers=forged) as http:
                assert (await http.get(f"{url}/a2a/builds/tasks")).status == 401
    through_proxy = connect(server, "grpc", agent="builds")
    through_proxy.headers["X-Forwarded-For"] = "198.51.100.1, 192.0.2.9"
    with refused("PERMISSION_DENIED"):
        await through_proxy.list()

    async def are_written():
        return len(await refusals()) >= 3

    await eventually(are_written)
    assert await refusals() == {"127.0.0.7", "127.0.0.8", "192.0.2.9"}


async def test_a_claim_may_be_nested_and_a_name_may_hold_dots(server):
    def caller(claims):
        return connect(server, "rest", token=token(sub="someone", **claims))

    assert await who(caller({"realm_access": {"roles": ["offline_access", "callers"]}})) == "keycloak"
    assert await who(caller({"https://example.com/roles": ["callers"]})) == "auth0"
    assert await who(caller({"kubernetes.io": {"namespace": "ci", "pod": {"name": "x"}}})) == "pods"
    for claims in (
        {"roles": ["callers"]},
        {"realm_access": "callers"},
        {"realm_access": ["roles", {"roles": "callers"}]},
        {"realm_access": {"roles": {"callers": True}}},
        {"resource_access": {"realm_access": {"roles": ["callers"]}}},
    ):
        with refused("UNAUTHENTICATED", "no peer"):
            await caller(claims).list()


async def test_a_jwt_that_proves_nothing_is_refused(server, admin, peer, issuer):
    stranger = ec.generate_private_key(ec.SECP256R1())
    issuer.documents["theirs"] = {"keys": [published(stranger)]}
    public = KEYS["RS256"].public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.PKCS1)
    as_hmac = encoded({"alg": "HS256", "kid": "RS256"}) + b"." + encoded(claims_of())
    head, _, signature = token(sub="someone").split(".")
    for case, (bad, words) in {
        "expired": (token(exp=time.time() - 60), "expired"),
        "no expiry": (token(exp=None), "`exp`"),
        "an expiry in words": (token(exp="never"), "`exp`"),
        "too early": (token(nbf=time.time() + 600), "not valid yet"),
        "another audience": (token(aud=AUDIENCE + "2"), "no peer"),
        "no audience": (token(aud=None), "no peer"),
        "another subject": (token(sub="build-bot2"), "no peer"),
        "a disabled peer": (token(sub="paused"), "no peer"),
        "another issuer's peer": (token(sub="far"), "no peer"),
        "two peers": (token(groups=["reviewers"]), "more than one"),
        "another issuer": (token(iss="https://other.test"), "not valid"),
        "another key": (token(key=stranger), "not valid"),
        "its own key": (token(key=stranger, headers={"jwk": published(stranger)}), "not valid"),
        "its own keys' URL": (token(key=stranger, headers={"jku": issuer.url("theirs")}), "not valid"),
        "other claims": (f"{head}.{encoded(claims_of()).decode()}.{signature}", "not valid"),
        "unsigned": (jwt.encode(claims_of(), None, "none"), "not valid"),
        "a public key as a secret": ((as_hmac + b"." + encoded(hmac.digest(public, as_hmac, "sha256"))).decode(), ""),
    }.items():
        print(case)
        with refused("UNAUTHENTICATED", words):
            await peer(token=bad).list()
    assert not issuer.arrivals["theirs"]
    named = (await admin(server, "/api/audit?peer=paused"))["entries"]
    assert named and all(entry["detail"]["disabled"] for entry in named)


async def test_a_token_of_any_shape_is_no_internal_error(server):
    odd = [None, 7, True, [], {}, [[]], "", "ES256"]
    headers = [
        *odd,
        *({"alg": "ES256", "kid": "ES256", name: value} for name in ("alg", "b64", "jwk") for value in odd),
    ]
    pairs = [(header, claims_of()) for header in headers]
    pairs += [({"alg": "ES256"}, claims) for claims in (*odd, *(claims_of(iss=value) for value in odd))]
    for header, claims in pairs:
        with refused("UNAUTHENTICATED"):
            await connect(server, "rest", token=b".".join(map(encoded, (header, claims, b"s" * 64))).decode()).list()


async def test_an_issuer_that_is_down_is_an_outage_and_not_a_bad_token(peer):
    with refused("UNAVAILABLE", "issuer"):
        await peer(token=token(iss="https://down.test", sub="far")).list()


async def test_keys_behind_a_certificate_that_is_not_trusted_are_not_used(server, tmp_path):
    async with secure_issuer(tmp_path) as impostor:
        rule = {"issuer": "https://new.test", "audience": AUDIENCE, "jwksUrl": impostor.url("keys"), "subject": "new"}
        server.config["peers"]["new"] = {"jwt": rule}
        server.configure()
        caller = connect(server, "rest", token=token(iss="https://new.test", sub="new"))

        async def is_an_outage():
            with pytest.raises(Refused) as caught:
                await caller.list()
            assert caught.value.reason in ("UNAUTHENTICATED", "UNAVAILABLE")  # before and after the reload
            return caught.value.reason == "UNAVAILABLE"

        await eventually(is_an_outage)
    assert "CERTIFICATE_VERIFY_FAILED" in server.log
    assert not impostor.arrivals


async def test_an_issuers_own_authority_and_token_serve_only_the_peer_that_names_them(server, tmp_path):
    (tmp_path / "token").write_text("service-account-token\n")
    async with secure_issuer(tmp_path) as cluster:
        rule = {"issuer": "https://cluster.test", "audience": AUDIENCE, "jwksUrl": cluster.url("keys")}
        files = {"jwksTokenFile": str(tmp_path / "token"), "jwksCaFile": str(cluster.certificate)}
        server.config["peers"] |= {
            "job": {"jwt": rule | files | {"subject": "job"}},
            "bare": {"jwt": rule | {"subject": "bare"}},
        }
        server.config["agents"]["default"]["trustedPeers"] += ["job", "bare"]
        server.configure()
        assert await who(connect(server, "rest", token=token(iss="https://cluster.test", sub="job"))) == "job"
        with refused("UNAUTHENTICATED", "no peer"):
            await connect(server, "rest", token=token(iss="https://cluster.test", sub="bare")).list()
    [fetch] = cluster.arrivals["keys"]
    assert fetch.headers["Authorization"] == "Bearer service-account-token"
    assert "application/jwk-set+json" in fetch.headers["Accept"]
    for name in ("job", "bare"):
        del server.config["peers"][name]
        server.config["agents"]["default"]["trustedPeers"].remove(name)
    server.configure()


async def test_the_token_and_the_authority_are_read_for_each_fetch(issuer, tmp_path, caplog):
    now, source = 0, jwks.KeySource(issuer.url("rotated"), "token", "ca.crt")
    keys = jwks.KeySet(source, Home.locate(tmp_path), lambda: now)
    issuer.documents["rotated"] = issuer.documents["keys"]
    for authority, secret, cause in [
        (b"no PEM", "first", "jwksCaFile"),
        (issue(tmp_path), "first", "CERTIFICATE_VERIFY_FAILED"),
        (issuer.certificate.read_bytes(), "\n", "jwksTokenFile"),
        (issuer.certificate.read_bytes(), "first", None),
        (issuer.certificate.read_bytes(), "\ufeffsecond\r\n", None),
    ]:
        (tmp_path / "ca.crt").write_bytes(authority)
        (tmp_path / "token").write_text(secret)
        now += jwks.USABLE_SECONDS
        with pytest.raises(A2AError, match="cannot be fetched") if cause else nullcontext():
            assert await keys.find("ES256")
        assert not cause or cause in caplog.records[-1].cause
    assert [each.headers["Authorization"] for each in issuer.arrivals["rotated"]] == ["Bearer first", "Bearer second"]


async def test_the_card_declares_how_its_own_peers_sign_in(server):
    async def card(agent):
        async with server.http.get(f"{server.url}/a2a/{agent}/agent-card.json") as response:
            return await response.json()

    assert [list(entry["schemes"]) for entry in (await card("default"))["securityRequirements"]] == [
        ["bearer"],
        ["jwt"],
    ]
    [scheme] = (await card("builds"))["securitySchemes"].values()
    assert scheme["httpAuthSecurityScheme"] == {
        "scheme": "Bearer",
        "bearerFormat": "JWT",
        "description": f"A JWT issued by {ISSUER} for the audience {AUDIENCE}.",
    }


async def test_changing_a_peers_rule_ends_its_stream_and_no_other(server, gate):
    leaving = await connect(server, "rest", token=token(sub="leaver")).stream(steps(["hold", gate]))
    staying = await connect(server, "rest", token=token()).stream(steps(["hold", gate]))
    server.config["peers"]["leaver"]["jwt"]["subject"] = "successor"
    server.configure()
    with refused("UNAUTHENTICATED", "revoked"):
        await leaving.rest()
    gate.touch()
    await staying.until("COMPLETED")


async def test_a_subscription_ends_with_its_jwt_and_a_send_does_not(server, gate):
    task = await connect(server, "rest", token=token()).start(steps(["hold", gate]))
    expiring = token(exp=time.time() - LEEWAY_SECONDS + 4)
    sent, *followed = await asyncio.gather(
        connect(server, "rest", token=expiring).stream(steps(["hold", gate])),
        *(connect(server, binding, token=expiring).subscribe(task) for binding in BINDINGS),
    )
    for frames in followed:
        with refused("UNAUTHENTICATED", "expired"):
            await frames.rest()
    gate.touch()
    await sent.until("COMPLETED")


class Bench:
    """A key set whose clock is turned by hand."""

    def __init__(self, issuer, home):
        self.issuer, self.now = issuer, 0
        self.keys = jwks.KeySet(jwks.KeySource(issuer.url("keys")), home, lambda: self.now)

    def publish(self, *key_ids):
        self.issuer.documents["keys"] = {"keys": [published(KEYS["ES256"], kid=key_id) for key_id in key_ids]}

    @property
    def fetches(self):
        return len(self.issuer.arrivals["keys"])


@pytest.fixture
async def bench(receiver, tmp_path):
    bench = Bench(receiver, Home.locate(tmp_path))
    yield bench
    await bench.keys.close()


async def test_a_new_key_is_found_at_once_and_a_flood_of_unknown_ones_costs_one_fetch(bench):
    bench.publish("old")
    assert all(await asyncio.gather(*(bench.keys.find("old") for _ in range(20))))
    bench.publish("old", "new")
    assert all(await asyncio.gather(*(bench.keys.find("new") for _ in range(20))))
    for number in range(50):
        assert not await bench.keys.find(f"unknown-{number}")
    assert bench.fetches == 2
    bench.now += jwks.PAUSE_SECONDS
    assert not any([await bench.keys.find(f"unknown-{number}") for number in range(50)])
    assert bench.fetches == 3


@pytest.mark.parametrize("key_id", [None, "ES256"])
async def test_a_new_key_with_no_new_id_is_found_at_once_and_forgeries_cost_no_more(bench, key_id):
    bench.publish("ES256")
    assert await _is_signed(token(), key_id, bench.keys)
    successor = ec.generate_private_key(ec.SECP256R1())
    bench.issuer.documents["keys"] = {"keys": [published(successor)]}
    assert await _is_signed(token(key=successor), key_id, bench.keys)
    assert not any([await _is_signed(token(), key_id, bench.keys) for _ in range(20)])
    assert bench.fetches == 2


async def test_a_withdrawn_key_stops_working(bench):
    bench.publish("old")
    assert await bench.keys.find("old")
    bench.publish("new")
    bench.now += jwks.FRESH_SECONDS
    assert not await bench.keys.find("old")


async def test_known_keys_outlast_an_outage_but_not_for_ever(bench):
    bench.publish("key")
    assert await bench.keys.find("key")
    bench.issuer.scripts["keys"] = [500]
    bench.now += jwks.FRESH_SECONDS
    assert all([await bench.keys.find("key") for _ in range(20)])
    assert bench.fetches == 2
    bench.now = jwks.USABLE_SECONDS
    with pytest.raises(A2AError) as caught:
        await bench.keys.find("key")
    assert caught.value.fault is Fault.UNAVAILABLE
    bench.issuer.scripts["keys"] = [200]
    bench.now += jwks.PAUSE_SECONDS
    assert await bench.keys.find("key")


@pytest.mark.parametrize(
    ("status", "document"),
    [(302, {"keys": []}), (200, {"issuer": ISSUER}), (200, "x" * 2**20)],
    ids=["redirect", "other", "large"],
)
async def test_a_reply_that_is_not_a_key_set_is_an_outage(bench, status, document):
    bench.issuer.scripts["keys"], bench.issuer.documents["keys"] = [status], document
    with pytest.raises(A2AError, match="cannot be fetched"):
        await bench.keys.find("key")
    assert list(bench.issuer.arrivals) == ["keys"]


async def test_keys_that_are_unfit_to_verify_are_skipped(bench):
    bench.issuer.documents["keys"] = {
        "keys": [
            {"kty": "oct", "k": encoded(b"s" * 32).decode()},
            published(rsa.generate_private_key(65537, 1024), "RS256"),
            published(KEYS["RS256"], "RS256", use="enc"),
            {"kty": "EC", "crv": "P-256", "x": 1},
            "nonsense",
            published(KEYS["RS256"], "RS256", kid="fit", alg="PS256"),
        ]
    }
    assert [(found.key.kid, found.algorithms) for found in await bench.keys.find(None)] == [("fit", ("PS256",))]


@pytest.mark.filterwarnings("ignore:EdDSA is deprecated")
def test_a_damaged_key_spoils_no_other():
    sound = published(KEYS["ES256"], kid="sound")
    for algorithm, key in KEYS.items():
        fields, forged = published(key, algorithm), token(algorithm).rpartition(".")[0] + "." + "A" * 86
        for name in (*fields, "d", "alg", "key_ops", "x5c"):
            for value in None, 7, "", "AA", "é", [], [[]], {}:
                found = jwks._verifiers({"keys": [fields | {name: value}, sound]})
                assert found[-1].key.kid == "sound"
                assert not _verifies(forged, found[0])
