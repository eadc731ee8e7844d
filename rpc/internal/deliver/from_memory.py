"""Runs the agent from memory, where no directory can hold a program.

Arguments: the agent's size, its SHA-256, and then its command line.
"""

import ctypes
import hashlib
import os
import sys

MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}  # os.memfd_create is missing from many builds


def main() -> None:
    """Reads the agent from standard input into an anonymous file, checks it and executes it."""
    remaining = int(sys.argv[1])
    wanted_hash = sys.argv[2]
    digest = hashlib.sha256()
    libc = ctypes.CDLL(None, use_errno=True)
    memory = libc.syscall(MEMFD_CREATE[os.uname().machine], b"kernelight", 0)
    if memory < 0:
        sys.exit("memfd_create: " + os.strerror(ctypes.get_errno()))
    with open(memory, "wb", closefd=False) as file:
        while remaining:
            # The read is unbuffered, because the bytes that follow are for the agent.
            piece = os.read(0, min(remaining, 1 << 20))
            if not piece:
                sys.exit("the link closed")
            digest.update(piece)
            remaining -= file.write(piece)
    if digest.hexdigest() != wanted_hash:
        sys.exit("the agent arrived damaged")
    os.execv("/proc/self/fd/" + str(memory), sys.argv[3:])


main()
