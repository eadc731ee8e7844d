package profiler

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"github.com/kernelight/kernelight/collector/internal/enginehttp"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
)

// Three things keep track of an engine's profiler:
//
//   - The lock is held by the agent that is recording, and ends with that agent.
//   - The running marker stays until someone has sent the stop, so it outlives a killed agent.
//   - The markers of package launcher stay for the engine's life, and say which ways of recording it still has.

var errAlreadyProfiling = errors.New(
	"another `kernelight attach --engine-url` is recording this engine; wait for it to end",
)

// engineKey returns a name for an engine that is the same for each way of writing its URL.
func engineKey(options Options, local launcher.Launcher) string {
	if local.Found() {
		return local.Identity()
	}
	base, err := enginehttp.ParseURL(options.URL)
	if err != nil {
		return ""
	}
	host := strings.ToLower(base.Hostname())
	if options.isLocal() {
		host = "localhost"
	}
	address := net.JoinHostPort(host, cmp.Or(base.Port(), base.Scheme)) + base.Path
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(address)))
}

// lockProfiler takes the lock on an engine's profiler, and fails if another capture holds it. The lock is a
// listening socket, in the engine's network namespace if we may enter that, and otherwise in ours.
func lockProfiler(ctx context.Context, key string, local launcher.Launcher) (unlock func(), err error) {
	if runtime.GOOS != "linux" { // Only Linux has abstract sockets, and no engine runs elsewhere.
		return func() {}, nil
	}
	if local.IsBeingProfiled() {
		return nil, errAlreadyProfiling
	}
	var listener net.Listener
	listen := func() (err error) {
		listener, err = new(net.ListenConfig).Listen(ctx, "unix", launcher.ProfilerLockAddress(key))
		return err
	}
	err = proc.InNetwork(local.PID, listen) // With no launcher the pid is 0, which is proc.OwnNetwork.
	if errors.Is(err, proc.ErrOtherNetwork) {
		err = listen()
	}
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, errAlreadyProfiling
	}
	if err != nil {
		return nil, fmt.Errorf("cannot make sure that no other capture is recording this engine: %w", err)
	}
	return func() { _ = listener.Close() }, nil
}

// runningMarker is the path of a directory that exists while a profiler that this user started may be running.
type runningMarker string

// newRunningMarker returns the marker's path for an engine. It does not create the marker.
func newRunningMarker(engineKey string) runningMarker {
	name := fmt.Sprintf(".kernelight-profiling-%d-%s", os.Getuid(), engineKey)
	return runningMarker(filepath.Join(os.TempDir(), name))
}

// exists reports whether a profile was started and has not been stopped.
func (m runningMarker) exists() bool {
	_, err := os.Lstat(string(m))
	return err == nil
}

// set creates the marker. It ignores a failure, which claim allows for.
func (m runningMarker) set() { _ = os.Mkdir(string(m), 0o700) }

// claim removes the marker, and reports whether the caller is the one who must send the stop. An agent that
// has lost its client and the agent that replaces it both try, and a second stop can crash an older vLLM.
func (m runningMarker) claim() bool {
	if err := os.Remove(string(m)); !errors.Is(err, fs.ErrNotExist) {
		return true
	}
	trial, err := os.MkdirTemp(filepath.Dir(string(m)), ".kernelight-")
	if err != nil { // Where no marker can be made, its absence says nothing.
		return true
	}
	_ = os.Remove(trial)
	return false
}
