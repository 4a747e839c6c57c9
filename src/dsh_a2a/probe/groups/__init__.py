"""Every group of checks, in the order that they run."""

from .access import AUTHENTICATION, EXTENDED_CARD, REACH
from .content import NON_ASCII, PARTS
from .discovery import DISCOVERY
from .listing import LISTING
from .malformed import MALFORMED
from .peers import SECOND_PEER
from .push import PUSH
from .sending import CONTINUATION, SENDING
from .streams import BUFFERING, STREAMING, SUBSCRIBING
from .tasks import CANCEL, READING
from .versions import RETIRED, VERSIONS

__all__ = ["DISCOVERY", "GROUPS", "NAMES", "REACH"]

# These run on each interface.
GROUPS = [
    *(REACH, AUTHENTICATION, SENDING, READING, CONTINUATION, LISTING, BUFFERING, STREAMING, SUBSCRIBING, CANCEL),
    *(PARTS, NON_ASCII, PUSH, SECOND_PEER, EXTENDED_CARD, MALFORMED, RETIRED, VERSIONS),
]
NAMES = [DISCOVERY.name, *(group.name for group in GROUPS)]
