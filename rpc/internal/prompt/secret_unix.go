//go:build !windows

package prompt

import (
	"bufio"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// readSecret reads a line with echo off. It returns io.EOF at Ctrl-D, which term.ReadPassword would ignore.
func readSecret(in *os.File) (string, error) {
	descriptor := int(in.Fd())
	before, err := unix.IoctlGetTermios(descriptor, getTermios)
	if err != nil {
		return "", err
	}
	silent := *before
	silent.Lflag = silent.Lflag&^unix.ECHO | unix.ICANON | unix.ISIG
	silent.Iflag |= unix.ICRNL
	if err := unix.IoctlSetTermios(descriptor, setTermios, &silent); err != nil {
		return "", err
	}
	// Restoring the settings fails only if the terminal is gone.
	defer func() { _ = unix.IoctlSetTermios(descriptor, setTermios, before) }()
	line, err := bufio.NewReader(in).ReadString('\n')
	return strings.TrimRight(line, "\r\n"), err
}
