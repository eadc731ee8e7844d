// Package recorder lets a Go engine be recorded by `kernelight attach`.
//
// A Recorder is dormant until someone attaches. It never makes the engine wait
// on a capture: it holds at most 32 MiB of events, and drops and counts the
// rest. Only the process's own user and root may attach.
package recorder

import (
	"crypto/rand"
	"fmt"
	"net"
	"sync"
	"sync/atomic"

	"github.com/kernelight/kernelight/collector/internal/wire"
)

// Worker describes the process to whoever lists or records it. All of it
// is optional, and none of it may change after Start.
type Worker struct {
	Engine     string            `json:"engine,omitempty"`
	Role       string            `json:"role,omitempty"` // prefill or decode
	Replica    string            `json:"replica,omitempty"`
	Rank       *int              `json:"rank,omitempty"`
	WorldSize  int               `json:"world_size,omitempty"`
	Ranks      map[string]int    `json:"ranks,omitempty"` // by kind of parallelism: tp, pp, dp, ep
	Device     *int              `json:"device,omitempty"`
	DeviceType string            `json:"device_type,omitempty"` // gpu or cpu
	DeviceName string            `json:"device_name,omitempty"`
	Versions   map[string]string `json:"versions,omitempty"`
}

// Recorder collects a process's events. It is safe for concurrent use. The
// zero value is a recorder that nobody can attach to.
type Recorder struct {
	recording atomic.Bool

	mu      sync.Mutex
	pending []byte // encoded records that wait to be sent; nil while dormant
	dropped uint64
	// clockBaseUnixNS is the wall clock's time at clockBase, as of this capture's start.
	clockBaseUnixNS int64
	names           []string
	nameIDs         map[string]uint32
	worker          Worker
	listener        *net.UnixListener

	captureLock chan struct{} // It holds a value while a capture runs.
	closing     chan struct{}
	closeOnce   sync.Once
}

// Start makes the process visible to `kernelight ps`. It works only on Linux.
func Start(worker Worker) (*Recorder, error) {
	if wire.ErrUnsupported != nil {
		return nil, fmt.Errorf("recorder: %w", wire.ErrUnsupported)
	}
	// A pid would not do as the name: containers can share one network.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: wire.AddressPrefix + rand.Text()})
	if err != nil {
		return nil, fmt.Errorf("recorder: %w", err)
	}
	r := &Recorder{
		worker: worker, listener: listener,
		captureLock: make(chan struct{}, 1), closing: make(chan struct{}),
	}
	go r.acceptAgents()
	return r, nil
}

// Close hides the process again. A running capture gets up to a second to take
// the events that are still held.
func (r *Recorder) Close() (err error) {
	if r.listener == nil {
		return nil
	}
	r.closeOnce.Do(func() {
		close(r.closing)
		err = r.listener.Close()
		r.lockCapture() // This waits for a running capture, and keeps any other from starting.
	})
	return err
}

// Kind says what a label's events are.
type Kind uint8

// These are the kinds of event.
const (
	Kernel     = Kind(wire.Kernel)     // computation
	Collective = Kind(wire.Collective) // communication with other ranks
	Memcpy     = Kind(wire.Memcpy)
	Memset     = Kind(wire.Memset)
	Launch     = Kind(wire.Launch)     // a call that starts device work with the same Correlation
	Operator   = Kind(wire.Operator)   // a part of the model, around the kernels that it runs
	Annotation = Kind(wire.Annotation) // any other range
	Step       = Kind(wire.Step)       // a forward pass; its attributes may give a "phase"
	Request    = Kind(wire.Request)
	Counter    = Kind(wire.Counter) // for Sample
)

// Label is a kind and a name, prepared once so that events need no strings.
type Label struct {
	kind wire.Kind
	name uint32
}

// These bound the memory that labels take.
const (
	maxNames    = 1 << 16
	maxNameSize = 4 << 10
)

// Label returns the label for a kind and a name. To bound memory, names are cut
// at 4 KiB, and those after the first 65,536 read "(too many names)".
func (r *Recorder) Label(kind Kind, name string) Label {
	r.mu.Lock()
	defer r.mu.Unlock()
	name = name[:min(len(name), maxNameSize)]
	if _, known := r.nameIDs[name]; !known && len(r.names) >= maxNames {
		name = "(too many names)"
	}
	id, known := r.nameIDs[name]
	if !known {
		if r.nameIDs == nil {
			r.nameIDs = map[string]uint32{}
		}
		id = uint32(len(r.names))
		r.names = append(r.names, name)
		r.nameIDs[name] = id
	}
	return Label{wire.Kind(kind), id}
}
