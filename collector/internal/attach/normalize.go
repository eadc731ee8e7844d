package attach

import (
	"regexp"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// normalizer does the work on the probe's events that is kept out of the worker: it demangles kernels' names,
// marks collectives and steps, and shortens the names of CUDA calls.
type normalizer struct {
	classifier *kernelclass.Classifier
	cache      map[nameKey]*trace.Event
}

// nameKey identifies a name as the worker sent it.
type nameKey struct {
	kind   trace.Kind
	nameID uint32
}

// newNormalizer returns a normalizer with an empty cache, for one capture.
func newNormalizer() *normalizer {
	return &normalizer{classifier: kernelclass.NewClassifier(), cache: map[nameKey]*trace.Event{}}
}

// callSuffix matches what CUPTI adds to a call's name: the release that introduced it, and its kind of default stream.
var callSuffix = regexp.MustCompile(`(_ptsz|_ptds|_v\d+)+$`)

// normalize replaces an event's raw kind and name. It works each distinct name out only once.
func (n *normalizer) normalize(e *trace.Event, nameID uint32) {
	const maxCachedNames = 1 << 16 // Ranges can have a new name in every step.
	key := nameKey{e.Kind, nameID}
	normal := n.cache[key]
	if normal == nil {
		if len(n.cache) == maxCachedNames {
			clear(n.cache)
		}
		normal = n.classify(e.Kind, e.Name)
		n.cache[key] = normal
	}
	e.Kind, e.Name = normal.Kind, normal.Name
	if e.Kind == trace.Step {
		e.Attributes = normal.Attributes
		e.Sequence = normal.Sequence
	}
}

// classify returns an event that holds the final kind and name for a raw one, and for a step its phase and number.
func (n *normalizer) classify(kind trace.Kind, name string) *trace.Event {
	e := &trace.Event{Kind: kind, Name: name}
	switch kind {
	case trace.Kernel:
		e.Name = kernelclass.Demangle(name)
		if n.classifier.IsCollective(e.Name) {
			e.Kind = trace.Collective
		}
	case trace.Launch:
		e.Name = callSuffix.ReplaceAllString(name, "")
	case trace.Annotation:
		e.MarkIfStep()
	}
	return e
}
