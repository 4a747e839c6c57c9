"""Large numbers as blobs. One holds a bitmap or a row of counters, so a single `&` or `+` works on all of it."""

import zlib


def pack(number: int) -> bytes:
    return zlib.compress(number.to_bytes(-(-number.bit_length() // 8), "little"), 1, -9)


def unpack(blob: bytes) -> int:
    return int.from_bytes(zlib.decompress(blob, -9, 2048), "little")
