package profiler

import (
	"cmp"
	"context"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/collector/internal/enginehttp"
	"github.com/kernelight/kernelight/collector/internal/launcher"
	"github.com/kernelight/kernelight/collector/internal/proc"
)

// Options says which engine to profile, and for how long. It has the fields of collector.Engine, which documents them.
type Options struct {
	URL              string
	APIKey           string
	AdminKey         string
	ProfileDirectory string
	MaxSteps         int
	MaxTime          time.Duration
}

// A profile is kept short. An engine stops serving while it exports one, and SGLang's watchdog kills the server
// after 300 s of that. The export grows with the steps on a busy engine, and with the time on one that polls for work.
const (
	DefaultMaxSteps = 200
	// DefaultMaxStepsWithStacks is for a vLLM that records Python stacks, which make the export several times as long.
	DefaultMaxStepsWithStacks = 30
	DefaultMaxTime            = 10 * time.Second
)

// TimeLimit returns how long a profile may last, or 0 if there is no limit.
func (o Options) TimeLimit() time.Duration { return max(cmp.Or(o.MaxTime, DefaultMaxTime), 0) }

// stepLimit returns how many steps a profile may have, or 0 if there is no limit.
func (o Options) stepLimit(withStacks bool) int {
	if withStacks {
		return max(cmp.Or(o.MaxSteps, DefaultMaxStepsWithStacks), 0)
	}
	return max(cmp.Or(o.MaxSteps, DefaultMaxSteps), 0)
}

// timing holds the waits that an ordinary profile goes through. Tests shorten them.
type timing struct {
	// filePoll is how often the profile directory is listed, and stepPoll how often vLLM's step count is read.
	filePoll, stepPoll time.Duration
	// settle is how long finished files must stay unchanged before they are read.
	settle time.Duration
	// firstFile allows for ranks that are still writing when the engine says that it has stopped.
	firstFile time.Duration
	// lateRank is the shortest wait for a rank whose file is missing when the others have been read.
	lateRank time.Duration
	// stopBackoff is how much longer each retry of a lost stop request waits than the one before.
	stopBackoff time.Duration
	// undoStart bounds the clean-up after a failed start. The client waits a minute for the agent's
	// first message, and the start may have used most of that.
	undoStart time.Duration
}

var defaultTiming = timing{
	filePoll:    100 * time.Millisecond,
	stepPoll:    250 * time.Millisecond,
	settle:      time.Second,
	firstFile:   10 * time.Second,
	lateRank:    3 * time.Second,
	stopBackoff: time.Second,
	undoStart:   10 * time.Second,
}

// isLocal reports whether the engine's URL leads to this machine.
func (o Options) isLocal() bool {
	base, err := enginehttp.ParseURL(o.URL)
	return err == nil && isThisMachine(base.Hostname())
}

// findLauncher looks for the engine among this machine's processes, by its port. Tools such as
// `vllm bench serve` name that port too, so a process that listens on it is preferred.
func (o Options) findLauncher() (firstMatch launcher.Launcher) {
	if !o.isLocal() {
		return firstMatch
	}
	base, _ := enginehttp.ParseURL(o.URL) // isLocal has checked it.
	for _, pid := range proc.AllPIDs() {
		l := launcher.At(pid)
		if !l.Found() || l.Port() != base.Port() {
			continue
		}
		if slices.ContainsFunc(proc.ListeningAddresses(pid), l.HasHTTPPort) {
			return launcher.ServerOf(pid)
		}
		if !firstMatch.Found() {
			firstMatch = l
		}
	}
	return firstMatch
}

// isThisMachine reports whether a host name or address resolves to one of this machine's addresses.
func isThisMachine(host string) bool {
	ownName, _ := os.Hostname()
	if host == ownName || enginehttp.IsLoopback(host) {
		return true
	}
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	resolved, _ := net.DefaultResolver.LookupHost(ctx, host) // A request to the engine reports a failure.
	ownAddresses, _ := net.InterfaceAddrs()                  // Without them, --profile-dir still works.
	for _, ip := range resolved {
		isOwn := func(address net.Addr) bool { return strings.HasPrefix(address.String(), ip+"/") }
		if enginehttp.IsLoopback(ip) || slices.ContainsFunc(ownAddresses, isOwn) {
			return true
		}
	}
	return false
}
