"""Settings of the server's own process, where the usual ones suit a script and not a server."""

import ctypes
import gc
import resource

_MAX_DESCRIPTORS = 65_536
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def tune() -> None:
    """Call it once everything is loaded."""
    _raise_descriptor_limit()
    _reuse_large_blocks()
    # What was loaded at the start stays for good, and requests leave few cycles behind.
    gc.freeze()
    gc.set_threshold(3000, 10, 10)


def _raise_descriptor_limit() -> None:
    """Each open stream takes a descriptor, and the usual limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MAX_DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def _reuse_large_blocks() -> None:
    """glibc hands large blocks straight back to the kernel, and faulting them in again is a third of a 1 MB send."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 4 << 20)
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)
