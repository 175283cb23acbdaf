"""The `tenter` program that pip installs. It runs inside this interpreter, so the `python` plugin needs no other."""

import ctypes
import os
import signal
import sys

from ._core import library


def main() -> int:
    # As a C program would find them.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    ctypes.c_char_p.in_dll(ctypes.CDLL(None), "program_invocation_short_name").value = b"tenter"
    words = [os.fsencode(word) for word in sys.argv]
    return int(library().tn_main(len(words), (ctypes.c_char_p * (len(words) + 1))(*words)))


if __name__ == "__main__":
    sys.exit(main())
