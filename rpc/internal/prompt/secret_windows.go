package prompt

import (
	"os"

	"golang.org/x/term"
)

// readSecret reads a line with echo off.
func readSecret(in *os.File) (string, error) {
	secret, err := term.ReadPassword(int(in.Fd()))
	return string(secret), err
}
