package origin

import (
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// Name is the id of a string in a Tree. 0 is the empty string.
type Name int32

// Path is the id of a call stack in a Tree. 0 is the empty stack.
type Path int32

// Label is the id of an event's name together with its attributes. 0 means no event.
type Label Name

// pathNode is the innermost frame of a call stack, and the stack that called it.
type pathNode struct {
	parent Path
	name   Name
}

// Tree interns names and call stacks, so that each distinct one is stored once and has a small id.
type Tree struct {
	names   []string
	nameIDs map[string]Name
	nodes   []pathNode
	pathIDs map[pathNode]Path
}

// NewTree returns a tree that holds only the empty name and the empty stack.
func NewTree() *Tree {
	return &Tree{
		names:   []string{""},
		nameIDs: map[string]Name{"": 0},
		nodes:   []pathNode{{}},
		pathIDs: map[pathNode]Path{},
	}
}

// Text returns the string that a name stands for.
func (t *Tree) Text(name Name) string { return t.names[name] }

// labelSeparator comes between the attributes and the name in a label's text. JSON never holds a zero byte.
const labelSeparator = "\x00"

// Label returns the event name and the attributes that a label stands for.
func (t *Tree) Label(label Label) (name, attributes string) {
	attributes, name, _ = strings.Cut(t.Text(Name(label)), labelSeparator)
	return name, attributes
}

// AppendFrames appends the names of a call stack's frames, outermost first.
func (t *Tree) AppendFrames(frames []string, path Path) []string {
	first := len(frames)
	for ; path != 0; path = t.nodes[path].parent {
		frames = append(frames, t.names[t.nodes[path].name])
	}
	slices.Reverse(frames[first:])
	return frames
}

// intern returns the id of a string, and adds the string if it is new.
func (t *Tree) intern(text string) Name {
	id, known := t.nameIDs[text]
	if !known {
		id = Name(len(t.names))
		t.names = append(t.names, text)
		t.nameIDs[text] = id
	}
	return id
}

// childPath returns the id of the stack that has one more frame inside parent.
func (t *Tree) childPath(parent Path, frame Name) Path {
	node := pathNode{parent, frame}
	id, known := t.pathIDs[node]
	if !known {
		id = Path(len(t.nodes))
		t.nodes = append(t.nodes, node)
		t.pathIDs[node] = id
	}
	return id
}

// columnInterner returns a function that gives the Name for a row of a column. It interns each string only once.
func (t *Tree) columnInterner(column *trace.Texts) func(row int) Name {
	names := make([]Name, len(column.Values))
	return func(row int) Name {
		id := column.IDs[row]
		if names[id] == 0 && id != 0 {
			names[id] = t.intern(column.Values[id])
		}
		return names[id]
	}
}

// labelInterner returns a function that gives the Label for a row of a batch. It interns each label only once.
func (t *Tree) labelInterner(batch *trace.Batch) func(row int) Label {
	labels := map[[2]int32]Label{}
	return func(row int) Label {
		ids := [2]int32{batch.Name.IDs[row], batch.Attributes.IDs[row]}
		label, known := labels[ids]
		if !known {
			name := kernelclass.TrimCallNumbers(batch.Name.At(row))
			label = Label(t.intern(batch.Attributes.At(row) + labelSeparator + name))
			labels[ids] = label
		}
		return label
	}
}
