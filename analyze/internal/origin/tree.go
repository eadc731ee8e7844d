package origin

import (
	"slices"

	"github.com/kernelight/kernelight/trace"
)

// Name is a string that a Tree has numbered. 0 is the empty string.
type Name int32

// Path is a sequence of names that a Tree has numbered. 0 is the empty path.
type Path int32

type link struct {
	parent Path
	name   Name
}

// Tree stores each distinct name and call path once.
type Tree struct {
	names   []string
	nameIDs map[string]Name
	links   []link
	pathIDs map[link]Path
}

// NewTree returns an empty tree.
func NewTree() *Tree {
	return &Tree{names: []string{""}, nameIDs: map[string]Name{"": 0}, links: []link{{}}, pathIDs: map[link]Path{}}
}

// Text returns the string that a name stands for.
func (t *Tree) Text(name Name) string { return t.names[name] }

// AppendFrames appends a path's names, outermost first.
func (t *Tree) AppendFrames(frames []string, path Path) []string {
	first := len(frames)
	for ; path != 0; path = t.links[path].parent {
		frames = append(frames, t.names[t.links[path].name])
	}
	slices.Reverse(frames[first:])
	return frames
}

func (t *Tree) name(text string) Name {
	id, ok := t.nameIDs[text]
	if !ok {
		id = Name(len(t.names))
		t.names, t.nameIDs[text] = append(t.names, text), id
	}
	return id
}

// namer returns a function that gives the name in each row of a column.
func (t *Tree) namer(column *trace.Texts) func(row int) Name {
	byID := make([]Name, len(column.Values))
	return func(row int) Name {
		id := column.IDs[row]
		if byID[id] == 0 && id != 0 {
			byID[id] = t.name(column.Values[id])
		}
		return byID[id]
	}
}

func (t *Tree) extend(parent Path, name Name) Path {
	key := link{parent, name}
	id, ok := t.pathIDs[key]
	if !ok {
		id = Path(len(t.links))
		t.links, t.pathIDs[key] = append(t.links, key), id
	}
	return id
}
