package prompt

import "golang.org/x/sys/unix"

// These are the ioctl requests that read and write a terminal's settings.
const getTermios, setTermios = unix.TCGETS, unix.TCSETS
