package sysfs

import "golang.org/x/sys/unix"

// readStart reads the start of a file into a buffer, and returns the bytes read, or none on failure. It takes three
// system calls, where os.ReadFile takes about ten. It does not wait on a pipe.
func readStart(path string, into []byte) []byte {
	file, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil
	}
	defer unix.Close(file)
	n, _ := unix.Read(file, into)
	return into[:max(n, 0)]
}
