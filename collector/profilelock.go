package collector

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
)

// Three things keep track of an engine's profiler:
//
//   - The lock is held by the agent that is recording, and ends with that agent.
//   - The running mark stays until someone has sent the stop, so it outlives a killed agent.
//   - The history stays for the engine's life, and says which ways of recording it still has.

var errAlreadyProfiling = errors.New(
	"another `kernelight attach --engine-url` is recording this engine; wait for it to end",
)

// identity names a process alike from inside and outside its container, and differs after a restart.
func (l launcher) identity() string {
	started, _ := startTimeOf(l.pid)
	return fmt.Sprintf("%d-%d", cmp.Or(innerPID(l.pid), l.pid), started)
}

// key is the same for each way of writing an engine's URL.
func (e Engine) key(local launcher) string {
	if local.engine != "" {
		return local.identity()
	}
	base, err := e.base()
	if err != nil {
		return ""
	}
	host := strings.ToLower(base.Hostname())
	if e.isLocal() {
		host = "localhost"
	}
	address := net.JoinHostPort(host, cmp.Or(base.Port(), base.Scheme)) + base.Path
	return fmt.Sprintf("%08x", crc32.ChecksumIEEE([]byte(address)))
}

// lockAddress is an abstract socket. Unlike a file, every user and container that shares the engine's network sees it.
func lockAddress(key string) string { return "@kernelight.profiling." + key }

// lockProfiler fails if another capture holds the lock.
func lockProfiler(ctx context.Context, key string, local launcher) (unlock func(), err error) {
	if runtime.GOOS != "linux" { // Only Linux has abstract sockets, and no engine runs elsewhere.
		return func() {}, nil
	}
	var listener net.Listener
	listen := func() (err error) {
		listener, err = new(net.ListenConfig).Listen(ctx, "unix", lockAddress(key))
		return err
	}
	if local.isBeingProfiled() {
		return nil, errAlreadyProfiling
	}
	err = errOtherNetwork
	if local.engine != "" {
		err = local.inItsNetwork(listen)
	}
	if errors.Is(err, errOtherNetwork) {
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

// isBeingProfiled reports whether a capture holds the engine's lock.
func (l launcher) isBeingProfiled() bool {
	return l.engine != "" && strings.Contains(string(procFile(l.pid, "net/unix")), " "+lockAddress(l.identity())+"\n")
}

// runningMark is a directory that exists while a profiler that we started may be running.
type runningMark string

func markFor(key string) runningMark {
	return runningMark(filepath.Join(os.TempDir(), fmt.Sprintf(".kernelight-profiling-%d-%s", os.Getuid(), key)))
}

func (m runningMark) exists() bool {
	_, err := os.Lstat(string(m))
	return err == nil
}

func (m runningMark) set() { _ = os.Mkdir(string(m), 0o700) } // take allows for a failure

// take removes the mark, and reports whether the caller must send the stop. An agent that has lost its
// client and the one that replaces it both try, and a second stop can crash an older vLLM.
func (m runningMark) take() bool {
	if err := os.Remove(string(m)); !errors.Is(err, fs.ErrNotExist) {
		return true
	}
	trial, err := os.MkdirTemp(filepath.Dir(string(m)), ".kernelight-")
	if err != nil { // Where no mark can be made, its absence says nothing.
		return true
	}
	_ = os.Remove(trial)
	return false
}

// historyEntry is something that has happened to a CUDA engine since it started.
type historyEntry string

const (
	// PyTorch's profiler keeps CUPTI, or changes its clock, until the process ends.
	profilerHasRun historyEntry = "profiled"
	// PyTorch asks for CUPTI once, and records only the host from then on if it was taken.
	profilerLacksCUPTI historyEntry = "no-kernels"
)

// pathOf is in the engine's own /tmp, where it is found from its container and from the host.
func (l launcher) pathOf(entry historyEntry) string {
	return seenBy(l.pid, fmt.Sprintf("/tmp/.kernelight-%s-%s", entry, l.identity()))
}

func (l launcher) remember(entry historyEntry, happened bool) {
	// Without the entry, the next capture finds out by trying.
	if happened {
		_ = os.Mkdir(l.pathOf(entry), 0o755)
	} else {
		_ = os.Remove(l.pathOf(entry))
	}
}

func (l launcher) remembers(entry historyEntry) bool {
	if l.engine == "" {
		return false
	}
	_, err := os.Lstat(l.pathOf(entry))
	return err == nil
}
