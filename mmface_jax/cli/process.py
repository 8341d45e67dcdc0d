"""Process-wide settings, which the command makes and the library never does."""

import ctypes
import os
import platform
import sys

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# The heap may hold several copies of a block, which would exhaust memory with larger ones.
_LARGEST_KEPT = 2**31 - 1


def keep_freed_memory() -> None:
    """Makes glibc keep freed memory in the process. It works best before JAX starts its threads.

    XLA allocates a step's scratch memory afresh on every call. By default glibc hands such large
    blocks straight back to the kernel, and faulting them in again costs more than some layers.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT):  # Older versions refuse it.
            mallopt(_M_ARENA_MAX, 1)
            mallopt(_M_TRIM_THRESHOLD, -1)  # This means never.


def use_one_tpu_chip() -> None:
    """Stops the TPU runtime from waiting for a slice's other hosts. It must precede JAX's start."""
    if not {"TPU_PROCESS_BOUNDS", "TPU_VISIBLE_CHIPS"} & os.environ.keys():  # The user's own win.
        os.environ["TPU_VISIBLE_CHIPS"] = "0"
        for bounds in ("PROCESS", "CHIPS_PER_PROCESS", "HOST", "CHIPS_PER_HOST"):
            os.environ[f"TPU_{bounds}_BOUNDS"] = "1,1,1"


def ignore_abandoned_writes() -> None:
    """After a full disk fails a checkpoint, each of Orbax's other writes prints a traceback."""
    report = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            report(unraisable)

    sys.unraisablehook = hook
