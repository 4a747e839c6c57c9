"""A2A 0.3, translated to and from 1.0 (A2A Appendix A), for the server and the client alike."""

from .card import PYTHON_SDK_PATH, read_interfaces, write_card
from .messages import (
    FASTA2A,
    HTTP_JSON,
    JSON_RPC,
    PYTHON_HTTP_JSON,
    VERSION,
    Dialect,
    Json,
    read,
    read_frame,
    rest_path,
    write_error,
)

__all__ = [
    "FASTA2A",
    "HTTP_JSON",
    "JSON_RPC",
    "PYTHON_HTTP_JSON",
    "PYTHON_SDK_PATH",
    "VERSION",
    "Dialect",
    "Json",
    "read",
    "read_frame",
    "read_interfaces",
    "rest_path",
    "write_card",
    "write_error",
]
