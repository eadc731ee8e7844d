package flamesvg

import (
	"bytes"
	_ "embed" // for the file's frame and script
	"encoding/json"
	"html"
	"io"
	"slices"
	"text/template"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// The layout, in pixels. The script takes it from the data.
const (
	width, margin = 1200, 12
	top, row      = 100, 18
	letter        = 6.7 // of the frames' font
)

// leastLetters of a name say anything.
const leastLetters = 6

// mostBytes leaves room under 5 MB.
const mostBytes = 4_500_000

var (
	//go:embed flame.svg.tmpl
	fileText string
	//go:embed flame.js
	script string

	file = template.Must(template.New("").Funcs(template.FuncMap{"text": html.EscapeString}).Parse(fileText))
)

// Heading is what stands above the graph.
type Heading struct {
	Title, Subtitle string
	Differential    bool
}

// drawing is what the template takes.
type drawing struct {
	Heading
	Height       int
	Key          []role
	Boxes        []box
	Data, Script string

	palette   []role
	used      []bool // of the palette
	threshold int64
	scale     float64 // pixels for a nanosecond
	nameIDs   map[string]int
	data      data
}

type data struct {
	Names []string `json:"names"`
	// Frames are in depth-first order: depth, name, fill, nanoseconds, and those of the baseline.
	Frames       [][5]int64 `json:"frames"`
	Fills        []string   `json:"fills"`
	Differential bool       `json:"differential"`
	Layout       [5]float64 `json:"layout"`
}

type box struct {
	X, Width   float64
	Y          int
	Fill       string
	Label, Tip string
}

// Write draws the tree. If it has too many frames for mostBytes, the smallest are merged.
func (t *Tree) Write(w io.Writer, heading Heading) error {
	var text bytes.Buffer
	for frames := 100_000; ; frames = min(frames, len(t.all)) * 2 / 3 {
		text.Reset()
		if err := file.Execute(&text, t.draw(heading, frames)); err != nil {
			return err
		}
		if text.Len() <= mostBytes || frames == 0 {
			_, err := text.WriteTo(w)
			return err
		}
	}
}

func (t *Tree) draw(heading Heading, frames int) *drawing {
	heading.Title, heading.Subtitle = spelt(heading.Title), spelt(heading.Subtitle)
	d := &drawing{
		Heading:   heading,
		Script:    script,
		palette:   roles,
		threshold: t.threshold(frames),
		nameIDs:   map[string]int{},
	}
	if heading.Differential {
		d.palette = changes
	}
	d.used, d.scale = make([]bool, len(d.palette)), (width-2*margin)/float64(max(t.root.after, 1))
	d.data = data{
		Fills:        stats.Map(d.palette, func(r role) string { return r.Fill }),
		Differential: heading.Differential,
		Layout:       [5]float64{margin, top, row, letter, leastLetters},
	}
	t.root.name, t.root.role = "all", "scope"
	d.add(&t.root, 0, 0)
	for i, r := range d.palette {
		if heading.Differential || d.used[i] && r.Name != "scope" {
			d.Key = append(d.Key, r)
		}
	}
	encoded, _ := json.Marshal(d.data) // it escapes <, > and &, and cannot fail on these types
	d.Data = string(encoded)
	return d
}

func (d *drawing) add(f *frame, depth int, offset int64) {
	fill := changeOf(f)
	if !d.Differential {
		fill = slices.IndexFunc(roles, func(r role) bool { return r.Name == f.role })
	}
	id, named := d.nameIDs[f.name]
	if !named {
		id, d.data.Names = len(d.data.Names), append(d.data.Names, spelt(f.name))
		d.nameIDs[f.name] = id
	}
	d.used[fill], d.data.Frames = true, append(
		d.data.Frames,
		[5]int64{int64(depth), int64(id), int64(fill), f.after, f.before},
	)

	// The picture is only for viewers that run no script, so it has a small share of the file.
	const mostBoxes = 5000
	if pixels := float64(f.after) * d.scale; pixels >= 2 && len(d.Boxes) < mostBoxes || depth == 0 {
		name := d.data.Names[id]
		b := box{
			X:     margin + float64(offset)*d.scale,
			Width: pixels,
			Y:     top + depth*row,
			Fill:  d.palette[fill].Fill,
			Tip:   format.TruncateMiddle(name, 200) + ": " + format.Duration(f.after),
		}
		if room := int((pixels - 6) / letter); room >= min(len(name), leastLetters) && room > 0 {
			b.Label = format.TruncateMiddle(name, room)
		}
		d.Boxes, d.Height = append(d.Boxes, b), max(d.Height, b.Y+row+margin)
	}
	for _, child := range f.shown(d.threshold) {
		d.add(child, depth+1, offset)
		offset += child.after
	}
}
