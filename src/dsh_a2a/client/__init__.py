"""An async A2A client: 1.0 and 0.3, over JSON-RPC and HTTP+JSON. It never sends a message twice.

async with await Client.connect("https://agents.example.com", credential=Bearer(token)) as client:
    call = await client.send("Review this.").finish()
    print(call.state, call.text)
"""

from .call import Call
from .client import Client, user_message
from .credentials import ApiKey, Bearer, Credential, OAuthClient
from .errors import BadReply, CardError, ClientError, NoAnswer, Refused, Unreachable
from .transport import Connections, Transport

__all__ = [
    "ApiKey",
    "BadReply",
    "Bearer",
    "Call",
    "CardError",
    "Client",
    "ClientError",
    "Connections",
    "Credential",
    "NoAnswer",
    "OAuthClient",
    "Refused",
    "Transport",
    "Unreachable",
    "user_message",
]
