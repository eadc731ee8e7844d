package lanes

import (
	"slices"
	"strings"
	"sync"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// Class decides an event's colour: the family of device work, or the kind of any other event.
type Class uint8

// The classes.
const (
	Other Class = iota
	Attention
	GEMM
	MoE
	Norm
	Sampling
	Elementwise
	Collective
	Copy

	Launch
	Operator
	Python
	Step
	Prefill // a step that prefills
	Request
	Wait

	classCount = int(Wait) + 1
	// FamilyCount is the number of classes of device work, which come first.
	FamilyCount = int(Copy) + 1
)

var classNames = [classCount]string{
	"other", "attention", "gemm", "moe", "norm", "sampling", "elementwise", "collective", "copy",
	"launch", "operator", "python", "step", "prefill", "request", "wait",
}

func (c Class) String() string { return classNames[c] }

// ClassNamed returns the class of a kernel family.
func ClassNamed(family string) Class {
	return Class(max(slices.Index(classNames[:FamilyCount], family), 0))
}

var hostClasses = map[trace.Kind]Class{
	trace.Launch: Launch, trace.Operator: Operator, trace.PythonFrame: Python, trace.Annotation: Step,
	trace.Step: Step, trace.Request: Request, trace.Sync: Wait, trace.Overhead: Wait,
}

// Label is a name, and how it is shown.
type Label struct {
	Name, Short string
	Class       Class
}

type labelKey struct {
	kind trace.Kind
	name string
}

// Namer remembers kernels' labels, which are slow to work out. Its zero value is ready, for concurrent use.
type Namer struct {
	mu     sync.Mutex
	labels map[labelKey]Label
}

// Label describes an event by its kind and name.
func (n *Namer) Label(kind trace.Kind, name string) Label {
	if !kind.OnDevice() {
		name = strings.Clone(name) // it would keep its whole dictionary in memory
		return Label{name, shortOnHost(kind, name), hostClasses[kind]}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	label, known := n.labels[labelKey{kind, name}]
	if !known {
		if n.labels == nil || len(n.labels) == mostLabels {
			n.labels = map[labelKey]Label{}
		}
		name = strings.Clone(name)
		label = Label{name, name, ClassNamed(kernelclass.FamilyOf(kind.String(), name).String())}
		if kind == trace.Kernel || kind == trace.Collective {
			label.Short = kernelclass.Short(name)
		}
		n.labels[labelKey{kind, name}] = label
	}
	return label
}

func shortOnHost(kind trace.Kind, name string) string {
	if kind == trace.PythonFrame {
		return FunctionFirst(name)
	}
	return name
}

// FunctionFirst turns a Python frame such as "a/b.py(12): f" round, so that a narrow bar still shows the function.
func FunctionFirst(frame string) string {
	if place, function, found := strings.Cut(
		frame,
		"): ",
	); found &&
		(strings.Contains(place, ".py(") || strings.Contains(place, ">(")) {
		return function + " " + place[strings.LastIndexByte(place, '/')+1:] + ")"
	}
	for _, prefix := range []string{"<built-in method ", "<built-in function "} {
		if rest, found := strings.CutPrefix(frame, prefix); found {
			function, _, _ := strings.Cut(strings.TrimSuffix(rest, ">"), " ")
			return function + " (built-in)"
		}
	}
	return frame
}
