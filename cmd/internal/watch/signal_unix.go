//go:build unix

package watch

import (
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// onSaveSignal calls save at each SIGUSR1 until stop is called. It returns the shell command that sends the signal.
// The signal stays caught after stop, so that a late one does not kill the process.
func onSaveSignal(save func()) (command string, stop func()) {
	signals := make(chan os.Signal, 1)
	stopped := make(chan struct{})
	signal.Notify(signals, syscall.SIGUSR1)
	go func() {
		for {
			select {
			case <-signals:
				save()
			case <-stopped:
				return
			}
		}
	}()
	return fmt.Sprintf("kill -USR1 %d", os.Getpid()), func() { close(stopped) }
}
