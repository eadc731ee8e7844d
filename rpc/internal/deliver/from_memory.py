"""Runs the agent from memory, where no folder can hold a program.

Arguments: the agent's size, its SHA-256, and then its command line.
"""

import ctypes
import hashlib
import os
import sys

MEMFD_CREATE = {"x86_64": 319, "aarch64": 279}  # os.memfd_create is missing from many builds


def main() -> None:
    left, wanted = int(sys.argv[1]), sys.argv[2]
    digest = hashlib.sha256()
    libc = ctypes.CDLL(None, use_errno=True)
    memory = libc.syscall(MEMFD_CREATE[os.uname().machine], b"kernelight", 0)
    if memory < 0:
        sys.exit("memfd_create: " + os.strerror(ctypes.get_errno()))
    with open(memory, "wb", closefd=False) as file:
        while left:
            piece = os.read(0, min(left, 1 << 20))  # unbuffered: what follows is the agent's
            if not piece:
                sys.exit("the link closed")
            digest.update(piece)
            left -= file.write(piece)
    if digest.hexdigest() != wanted:
        sys.exit("the agent arrived damaged")
    os.execv("/proc/self/fd/" + str(memory), sys.argv[3:])


main()
