"""Ways to prove who calls. A secret may be a function, which is asked on every use, so it can be rotated."""

import asyncio
import base64
import time
from collections.abc import Callable, Iterable, Mapping
from urllib.parse import quote_plus, urlencode

import msgspec

from dsh_a2a.i18n import Phrase

from .errors import ClientError, NoToken, Refused, Unreachable
from .transport import Connections, Credential, Transport

__all__ = ["ApiKey", "Bearer", "Credential", "OAuthClient", "Secret"]

Secret = str | Callable[[], str]

_FORM = {"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"}
_MAX_GRANT_BYTES = 1 << 20


def _value(secret: Secret) -> str:
    return secret if isinstance(secret, str) else secret()


class ApiKey:
    def __init__(self, header: str, key: Secret) -> None:
        self._header, self._key = header, key

    async def headers(self, connections: Connections) -> Mapping[str, str]:
        return {self._header: _value(self._key)}

    def refused(self) -> bool:
        return False


class Bearer(ApiKey):
    def __init__(self, token: Secret) -> None:
        super().__init__("Authorization", lambda: "Bearer " + _value(token))


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float | None = None


class OAuthClient:
    """The client credentials grant (RFC 6749 §4.4). A token is kept until it nears its end or is refused."""

    def __init__(
        self, token_url: str, client_id: str, secret: Secret, scopes: Iterable[str] = (), *, audience: str = ""
    ) -> None:
        self._token_url, self._client_id, self._secret = token_url, client_id, secret
        fields = {"grant_type": "client_credentials", "scope": " ".join(scopes), "audience": audience}
        self._form = {name: value for name, value in fields.items() if value}
        self._token = ""
        self._good_until = 0.0
        self._asking = asyncio.Lock()

    async def headers(self, connections: Connections) -> Mapping[str, str]:
        async with self._asking:
            if time.monotonic() >= self._good_until:
                try:
                    grant = await self._ask(connections)
                except ClientError as error:
                    problem = Phrase("oauth.noToken", "The token endpoint gave no token. {cause}", cause=error)
                    raise (Unreachable(problem, sent=False) if error.passing else NoToken(problem)) from None
                self._token = grant.access_token
                self._good_until = time.monotonic() + 0.9 * (grant.expires_in or 3600)
        return {"Authorization": "Bearer " + self._token}

    def refused(self) -> bool:
        self._good_until = 0
        return True

    async def _ask(self, connections: Connections) -> _Grant:
        secret = _value(self._secret)
        transport = Transport(self._token_url, connections, secrets=[secret, quote_plus(secret)])
        basic = base64.b64encode(f"{quote_plus(self._client_id)}:{quote_plus(secret)}".encode()).decode()
        transport.credential = ApiKey("Authorization", "Basic " + basic)
        try:
            response = await transport.open("POST", transport.url, _FORM, urlencode(self._form).encode())
        except Refused as refusal:
            if refusal.status not in (400, 401):
                raise _explained([refusal]) from None
            # RFC 6749 §2.3.1 asks every server to take Basic, but many register a client for the form alone.
            transport.credential = None
            form = self._form | {"client_id": self._client_id, "client_secret": secret}
            try:
                response = await transport.open("POST", transport.url, _FORM, urlencode(form).encode(), redirects=0)
            except Refused as second:
                raise _explained([refusal, second]) from None
        try:
            return msgspec.json.decode(await transport.read(response, _MAX_GRANT_BYTES), type=_Grant, strict=False)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise ClientError(Phrase("oauth.noAccessToken", "Its reply has no access_token.")) from None


def _explained(refusals: list[Refused]) -> ClientError:
    """Either try may be the one that got as far as the real mistake."""
    answers = (f"HTTP {each.status}: {each.words}".removesuffix(": ") for each in refusals)
    text = "; and with the secret in the form, ".join(dict.fromkeys(answers))
    return Unreachable(text) if refusals[-1].passing else ClientError(text)
