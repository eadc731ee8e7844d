package rails

import (
	"os"
	"syscall"
)

// whileLocked keeps the other ranks out of a folder.
func whileLocked(folder string, work func() error) error {
	lock, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer lock.Close()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		return err
	}
	return work()
}
