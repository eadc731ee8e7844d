package rails

import (
	"os"
	"syscall"
)

// whileLocked calls work while it holds an exclusive lock on the directory, which the other ranks also take.
func whileLocked(directory string, work func() error) error {
	lock, err := os.Open(directory)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return work()
}
