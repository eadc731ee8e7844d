//go:build integration && linux

package proc

import (
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// A capture dials all the ranks of a container at once. One of those calls may run on the main thread, and
// /proc/self then shows the container's namespace to all the others.
func TestConcurrentCallsAllEnterTheNetwork(t *testing.T) {
	testenv.RequireRoot(t, "create and enter a network namespace")
	child := exec.Command("cat")
	child.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	input, err := child.StdinPipe()
	testenv.Must(t, err)
	testenv.Must(t, child.Start())
	defer func() {
		_ = input.Close()
		_ = child.Wait()
	}()
	want, err := os.Readlink(Path(child.Process.Pid, "ns/net"))
	testenv.Must(t, err)

	checkNamespace := func() error {
		time.Sleep(time.Millisecond) // This makes the calls overlap.
		got, err := os.Readlink("/proc/thread-self/ns/net")
		if err == nil && got != want {
			return fmt.Errorf("a call ran in %s, want %s", got, want)
		}
		return err
	}
	var calls errgroup.Group
	calls.SetLimit(8)
	for range 400 {
		calls.Go(func() error { return InNetwork(child.Process.Pid, checkNamespace) })
	}
	testenv.Must(t, calls.Wait())
}
