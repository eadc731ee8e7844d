package trace

import "slices"

// Kind says what an event is. Files store a kind's name, never its number.
type Kind uint8

// These are the kinds of event. New ones are added at the end.
const (
	Kernel      Kind = iota + 1 // computation on a device
	Collective                  // a kernel that communicates with other ranks
	Memcpy                      // a copy to, from or within a device
	Memset                      // device memory set to one value
	Launch                      // a host call into the device's runtime or driver
	Operator                    // a framework operator on the host
	PythonFrame                 // one call of a Python function
	Annotation                  // a range that the program named
	Step                        // one forward pass of the engine
	Request                     // a client's request, from arrival to its last token
	Sync                        // a wait, as the device saw it
	Overhead                    // work of the profiler itself
	Counter                     // one sample of a gauge or a total
)

// kindNames holds each kind's name in trace files, indexed by Kind.
var kindNames = []string{
	"", "kernel", "collective", "memcpy", "memset", "launch", "operator", "python",
	"annotation", "step", "request", "sync", "overhead", "counter",
}

// String returns the name that trace files use.
func (k Kind) String() string {
	if !k.isKnown() {
		return "unknown"
	}
	return kindNames[k]
}

// OnDevice reports whether events of this kind keep a device busy.
func (k Kind) OnDevice() bool { return k >= Kernel && k <= Memset }

// isKnown reports whether k is one of the kinds that this release defines.
func (k Kind) isKnown() bool { return k > 0 && int(k) < len(kindNames) }

// kindNamed returns the kind with the given name, or 0 if this release does not know the name.
func kindNamed(name string) Kind { return Kind(max(slices.Index(kindNames, name), 0)) }

// Event is one row of a trace. A field with its zero value is unknown.
type Event struct {
	Kind     Kind
	Name     string
	Start    int64 // nanoseconds, since the epoch where that is known
	Duration int64 // nanoseconds
	Worker   int32 // a Worker.ID

	Device Optional
	Stream Optional
	// Thread is the host thread. On device work it means that the work ran on
	// that thread itself, with no launch.
	Thread Optional
	// Correlation joins device work to its Launch, within one process.
	Correlation Optional
	// Operator is an operator's own id, repeated on the work that it started.
	Operator Optional
	Bytes    Optional
	// Sequence numbers a collective within its group, a step or a request.
	Sequence Optional

	// Attributes is a JSON object of details that few kinds have: launch
	// shape, tensor shapes, a collective's group, a step's phase.
	Attributes string
	// Stack is a Python stack recorded with the event, outermost frame first,
	// one frame a line. Most sources record PythonFrame events instead.
	Stack string
	// Value is a Counter's reading.
	Value float64
}
