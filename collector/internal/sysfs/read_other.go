//go:build !linux

package sysfs

import "os"

// readStart reads the start of a file into a buffer, and returns the bytes read, or none on failure.
func readStart(path string, into []byte) []byte {
	content, _ := os.ReadFile(path)
	return into[:copy(into, content)]
}
