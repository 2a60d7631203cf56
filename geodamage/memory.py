"""Handing memory back to the system between the steps of a large map."""

import ctypes
import platform
import sys


def release_freed_memory() -> None:
    """Have glibc return its freed pages. After a city's overlays it keeps more than are in use."""
    if sys.platform == "linux" and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
