// Package flamesvg draws a flame graph as one SVG file. The file holds a picture of the frames that are
// wide enough to see, which needs no script, and the tree as data, from which its script zooms and searches.
package flamesvg

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/stacks"
	"github.com/kernelight/kernelight/internal/format"
)

// Tree is stacks merged by their common beginnings. Its zero value is empty.
type Tree struct {
	root  frame
	index map[link]*frame
	all   []*frame
}

type link struct {
	parent *frame
	name   string
}

type frame struct {
	name, role    string
	after, before int64 // with its children's
	children      []*frame
}

func (f *frame) weight() int64 { return max(f.after, f.before) }

// Add counts a stack's time in the graph, and in the baseline of a differential one.
func (t *Tree) Add(s stacks.Stack, after, before int64) {
	if t.index == nil {
		t.index = map[link]*frame{}
	}
	f := &t.root
	f.after, f.before = f.after+after, f.before+before
	for depth, name := range s.Frames {
		child := t.index[link{f, name}]
		if child == nil {
			child = &frame{name: name, role: roleOf(s, depth)}
			t.index[link{f, name}], f.children, t.all = child, append(f.children, child), append(t.all, child)
		}
		f = child
		f.after, f.before = f.after+after, f.before+before
	}
}

func roleOf(s stacks.Stack, depth int) string {
	kernel := len(s.Frames) - 1
	if s.Waiting {
		kernel--
	}
	switch {
	case depth > kernel:
		return "waiting"
	case depth == kernel:
		return s.Family.String()
	case depth < 2:
		return "scope"
	case depth < 2+s.Python:
		return "python"
	}
	return "operator"
}

// threshold returns a weight that at most so many frames exceed.
func (t *Tree) threshold(frames int) int64 {
	if len(t.all) <= frames {
		return -1
	}
	slices.SortFunc(t.all, func(a, b *frame) int { return cmp.Compare(b.weight(), a.weight()) })
	return t.all[frames].weight()
}

// shown returns the children that exceed the threshold, and then one frame for all the others.
func (f *frame) shown(threshold int64) (children []*frame) {
	rest := &frame{role: "other"}
	for _, child := range f.children {
		if child.weight() > threshold {
			children = append(children, child)
		} else {
			rest.after, rest.before = rest.after+child.after, rest.before+child.before
		}
	}
	slices.SortFunc(children, func(a, b *frame) int { return compareNames(a.name, b.name) })
	if count := len(f.children) - len(children); count > 0 {
		rest.name = fmt.Sprintf("(%s)", format.CountOf(int64(count), "small frame", "small frames"))
		children = append(children, rest)
	}
	return children
}

// compareNames puts rank 2 before rank 10.
func compareNames(a, b string) int {
	stemA, stemB := strings.TrimRight(a, "0123456789"), strings.TrimRight(b, "0123456789")
	return cmp.Or(cmp.Compare(stemA, stemB), cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

// XML has no way to write these.
var nonCharacters = strings.NewReplacer("\ufffe", `\ufffe`, "\uffff", `\uffff`)

// spelt is a name as the file holds it.
func spelt(name string) string {
	const longest = 1000
	name = nonCharacters.Replace(format.Printable(format.TruncateMiddle(name, longest)))
	return cmp.Or(name, "(unnamed)")
}
