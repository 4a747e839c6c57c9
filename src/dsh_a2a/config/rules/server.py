"""The rules of the server's own keys, and of its peers, providers and prices."""

import re
from ipaddress import ip_network

from dsh_a2a.config.credentials import MODEL_KEY
from dsh_a2a.config.declaration import keys_of
from dsh_a2a.config.names import shown
from dsh_a2a.config.settings import DEEPSEEK_PROVIDER, PeerSettings, PriceSettings, ProviderSettings
from dsh_a2a.cost import PRICE_DECIMALS
from dsh_a2a.i18n import Phrase
from dsh_a2a.net.addresses import is_loopback, split_address, split_url

from .declared import HEADER, Checker

_BASE_PATH = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)*/?")
_KEY_HEADER = re.compile(r".*(authorization|api-?key)", re.IGNORECASE)
_FRAMING_HEADER = re.compile(r"host|connection|content-(length|type)|.*-encoding", re.IGNORECASE)


def check(checker: Checker) -> None:
    settings = checker.settings
    _listeners(checker)
    _server(checker)
    _peers(checker)
    if DEEPSEEK_PROVIDER in settings.providers:
        advice = Phrase("provider.builtIn", "This provider is built in. Choose another name, or set DEEPSEEK_BASE_URL.")
        checker.refuse(f"providers.{DEEPSEEK_PROVIDER}", advice)
    for name, provider in settings.providers.items():
        _provider(checker, f"providers.{shown(name)}", provider)
    for name, price in settings.prices.items():
        _price(checker, f"prices.{shown(name)}", price)


def _listeners(checker: Checker) -> None:
    settings = checker.settings
    bound: dict[str, tuple[str, int]] = {}
    for key, address in settings.listeners().items():
        with checker.at(key):
            host, port = split_address(address)
            if key == "adminListen" and not is_loopback(host):
                raise ValueError(
                    Phrase(
                        "listen.loopback",
                        "It must be a loopback address, such as 127.0.0.1:9901. Reach it through ssh -L.",
                    )
                )
            for other, (other_host, other_port) in bound.items():
                if port and port == other_port and (host == other_host or {host, other_host} & {"0.0.0.0", "::"}):
                    raise ValueError(
                        Phrase("listen.samePort", "{other} has the same port. Choose another.", other=other)
                    )
            bound[key] = host, port


def _server(checker: Checker) -> None:
    settings = checker.settings
    if not settings.base_path or not _BASE_PATH.fullmatch(settings.base_path):
        checker.refuse(
            "basePath",
            Phrase("basePath.form", "It must start with / and hold only letters, digits, -, _ and /, such as /a2a."),
        )
    elif settings.base_path.strip("/") in ("healthz", "readyz"):
        checker.refuse(
            "basePath", Phrase("basePath.route", "This path is one of the server's own routes. Choose another.")
        )
    if set(settings.protocol_versions) - {"0.3"} != {"1.0"}:
        checker.refuse(
            "protocolVersions",
            Phrase("protocolVersions.form", 'Write ["1.0", "0.3"], or ["1.0"] to refuse callers of 0.3.'),
        )
    if settings.store and not re.fullmatch(r"postgres(ql)?://\S*", settings.store):
        checker.refuse(
            "store", Phrase("store.form", "Write a postgresql:// URL, or leave it out for SQLite in the home.")
        )
    for at, proxy in enumerate(settings.trusted_proxies):
        _trusted_proxy(checker, f"trustedProxies[{at}]", proxy)


def _trusted_proxy(checker: Checker, key: str, proxy: str) -> None:
    try:
        if not ip_network(proxy, strict=False).prefixlen:
            checker.refuse(
                key,
                Phrase("proxy.everyone", "With this, every caller could name its own address. List only your proxies."),
            )
    except ValueError:
        checker.refuse(
            key, Phrase("proxy.form", "Write an address or a network, such as 10.0.0.5 or 10.0.1.0/24, with no port.")
        )


def _peers(checker: Checker) -> None:
    owners: dict[object, str] = {}
    for name, peer in checker.settings.peers.items():
        key = f"peers.{shown(name)}"
        _peer(checker, key, peer)
        claim = peer.jwt and (peer.jwt.issuer, peer.jwt.audience, peer.jwt.claim, peer.jwt.subject)
        for field, identity in (("tokenEnv", peer.token_env), ("jwt", claim)):
            if identity and (owner := owners.setdefault(identity, key)) != key:
                checker.refuse(
                    f"{key}.{field}",
                    Phrase("peer.shared", "It is the same as in {owner}. Give each peer its own.", owner=owner),
                )


def _peer(checker: Checker, key: str, peer: PeerSettings) -> None:
    if not peer.token_env and not peer.jwt:
        checker.refuse(key, Phrase("peer.noSignIn", "This peer has no way to sign in. Give it a tokenEnv or a jwt."))
    if peer.token_env == MODEL_KEY:
        checker.refuse(
            f"{key}.tokenEnv",
            Phrase("peer.modelKey", "That is the model's key. Give the peer a credential of its own."),
        )
    if jwt := peer.jwt:
        with checker.at(f"{key}.jwt.jwksUrl"):
            url = split_url(jwt.jwks_url)
            if url.scheme != "https" and not is_loopback(url.hostname or ""):
                raise ValueError(
                    Phrase(
                        "peer.jwksHttp", "Use https: whoever can change these keys on the way can sign in as this peer."
                    )
                )
            if url.scheme != "https" and jwt.jwks_ca_file:
                raise ValueError(Phrase("peer.jwksCa", "jwksCaFile is for https. Use https, or remove that key."))


def _provider(checker: Checker, key: str, provider: ProviderSettings) -> None:
    if provider.context_window and (provider.max_tokens or 0) >= provider.context_window:
        checker.refuse(
            f"{key}.maxTokens",
            Phrase("provider.maxTokens", "A reply must leave room for the request. Set it below contextWindow."),
        )
    for name, value in provider.headers.items():
        with checker.at(f"{key}.headers.{shown(name)}"):
            if not (HEADER.fullmatch(name) and value.isascii() and value.isprintable()):
                raise ValueError(
                    Phrase("header.form", "Write the name of an HTTP header, and a value of one line in ASCII.")
                )
            if _KEY_HEADER.fullmatch(name):
                raise ValueError(
                    Phrase(
                        "header.key", "A key belongs in a credential. Use tokenEnv, with apiKeyHeader for its header."
                    )
                )
            if _FRAMING_HEADER.fullmatch(name):
                raise ValueError(Phrase("header.own", "The server sets this header itself. Remove it."))


def _price(checker: Checker, key: str, price: PriceSettings) -> None:
    for each in keys_of(PriceSettings):
        if (value := getattr(price, each.attribute)) and round(value, PRICE_DECIMALS) != value:
            advice = Phrase(
                "price.decimals",
                "Write the price of a million tokens, with at most {places} decimal places.",
                places=PRICE_DECIMALS,
            )
            checker.refuse(f"{key}.{each.name}", advice)
