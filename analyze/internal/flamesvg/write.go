package flamesvg

import (
	"bytes"
	"cmp"
	_ "embed" // The template and the script are embedded.
	"encoding/json"
	"html"
	"io"
	"strings"
	"text/template"

	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// These are the layout, in pixels. The script reads them from the file's data.
const (
	imageWidth   = 1200
	margin       = 12
	headerHeight = 100
	rowHeight    = 18
	// letterWidth is that of the frames' monospaced font.
	letterWidth = 6.7
	// labelPadding is the space on both sides of a label together.
	labelPadding = 6
)

// minLabelLetters is the fewest letters of a name that are worth showing.
const minLabelLetters = 6

const (
	// maxFileBytes leaves some room under 5 MB.
	maxFileBytes = 4_500_000
	// initialMaxFrames is about as many frames with short names as fit in maxFileBytes.
	initialMaxFrames = 100_000
)

var (
	//go:embed flame.svg.tmpl
	templateText string
	//go:embed flame.js
	script string

	templateFuncs = template.FuncMap{"escape": html.EscapeString}
	fileTemplate  = template.Must(template.New("").Funcs(templateFuncs).Parse(templateText))
)

// Heading is the text above the graph, and the kind of legend that goes with it.
type Heading struct {
	Title, Subtitle string
	// Differential colors the frames by their change from the baseline, and not by their category.
	Differential bool
}

// Write draws the tree as an SVG file. If that would exceed maxFileBytes, it merges the smallest frames until it fits.
func (t *Tree) Write(w io.Writer, heading Heading) error {
	var file bytes.Buffer
	for maxFrames := initialMaxFrames; ; maxFrames = min(maxFrames, len(t.frames)) * 2 / 3 {
		file.Reset()
		if err := fileTemplate.Execute(&file, t.draw(heading, maxFrames)); err != nil {
			return err
		}
		if file.Len() <= maxFileBytes || maxFrames == 0 {
			_, err := file.WriteTo(w)
			return err
		}
	}
}

// drawing is the input of the template, and the state that is needed to build it.
type drawing struct {
	Heading
	Height int
	Legend []swatch
	// Boxes are the static picture.
	Boxes []box
	// Data is a scriptData as JSON.
	Data, Script string

	palette []swatch
	// isUsed has an entry for each swatch of the palette.
	isUsed              []bool
	weightThreshold     int64
	pixelsPerNanosecond float64
	nameIndexes         map[string]int
	scriptData          scriptData
}

// scriptData is the whole tree, in the form that flame.js reads.
type scriptData struct {
	Names []string `json:"names"`
	// Frames are in depth-first order. Each has its depth, the indexes of its name and fill, its nanoseconds,
	// and its nanoseconds in the baseline.
	Frames       [][5]int64 `json:"frames"`
	Fills        []string   `json:"fills"`
	Differential bool       `json:"differential"`
	Layout       [5]float64 `json:"layout"`
}

// box is one frame of the static picture.
type box struct {
	X, Width       float64
	Y              int
	Fill           string
	Label, Tooltip string
}

// draw lays out at most maxFrames of the tree's frames, and merges the rest.
func (t *Tree) draw(heading Heading, maxFrames int) *drawing {
	heading.Title = xmlSafeText(heading.Title)
	heading.Subtitle = xmlSafeText(heading.Subtitle)
	palette := categoryPalette
	if heading.Differential {
		palette = changePalette
	}
	d := &drawing{
		Heading:             heading,
		Script:              script,
		palette:             palette,
		isUsed:              make([]bool, len(palette)),
		weightThreshold:     t.weightThreshold(maxFrames),
		pixelsPerNanosecond: (imageWidth - 2*margin) / float64(max(t.root.currentNS, 1)),
		nameIndexes:         map[string]int{},
		scriptData: scriptData{
			Fills:        stats.Map(palette, func(s swatch) string { return s.Fill }),
			Differential: heading.Differential,
			Layout:       [5]float64{margin, headerHeight, rowHeight, letterWidth, minLabelLetters},
		},
	}
	t.root.name = "all"
	t.root.category = scopeCategory
	d.addSubtree(&t.root, 0, 0)
	for i, color := range palette {
		if heading.Differential || d.isUsed[i] && color.Name != scopeCategory {
			d.Legend = append(d.Legend, color)
		}
	}
	encoded, _ := json.Marshal(d.scriptData) // It cannot fail on these types, and it escapes <, > and &.
	d.Data = string(encoded)
	return d
}

// addSubtree adds a frame and its descendants to the script's data and to the static picture.
// offsetNS is the time of all the frames to the left of it.
func (d *drawing) addSubtree(f *frame, depth int, offsetNS int64) {
	color := categoryIndex(f)
	if d.Differential {
		color = changeIndex(f)
	}
	d.isUsed[color] = true
	name, known := d.nameIndexes[f.name]
	if !known {
		name = len(d.scriptData.Names)
		d.scriptData.Names = append(d.scriptData.Names, xmlSafeText(f.name))
		d.nameIndexes[f.name] = name
	}
	entry := [5]int64{int64(depth), int64(name), int64(color), f.currentNS, f.baselineNS}
	d.scriptData.Frames = append(d.scriptData.Frames, entry)
	d.addBox(f, d.scriptData.Names[name], d.palette[color].Fill, depth, offsetNS)

	for _, child := range f.childrenAbove(d.weightThreshold) {
		d.addSubtree(child, depth+1, offsetNS)
		offsetNS += child.currentNS
	}
}

// The static picture is only for viewers that run no script, so these limits keep it to a small share of the file.
const (
	maxBoxes          = 5000
	minBoxWidth       = 2
	maxTooltipLetters = 200
)

// addBox adds a frame to the static picture, if it is the root or is wide enough to see.
func (d *drawing) addBox(f *frame, name, fill string, depth int, offsetNS int64) {
	width := float64(f.currentNS) * d.pixelsPerNanosecond
	if depth > 0 && (width < minBoxWidth || len(d.Boxes) >= maxBoxes) {
		return
	}
	b := box{
		X:       margin + float64(offsetNS)*d.pixelsPerNanosecond,
		Width:   width,
		Y:       headerHeight + depth*rowHeight,
		Fill:    fill,
		Tooltip: format.TruncateMiddle(name, maxTooltipLetters) + ": " + format.Duration(f.currentNS),
	}
	if letters := int((width - labelPadding) / letterWidth); letters > 0 && letters >= min(len(name), minLabelLetters) {
		b.Label = format.TruncateMiddle(name, letters)
	}
	d.Boxes = append(d.Boxes, b)
	d.Height = max(d.Height, b.Y+rowHeight+margin)
}

// maxNameLetters keeps one long C++ name from taking much of the file.
const maxNameLetters = 1000

// nonCharacterEscaper escapes the two code points that XML has no way to write.
var nonCharacterEscaper = strings.NewReplacer("\ufffe", `\ufffe`, "\uffff", `\uffff`)

// xmlSafeText returns a name of limited length that has only characters which XML allows. It does not escape markup.
func xmlSafeText(name string) string {
	printable := format.Printable(format.TruncateMiddle(name, maxNameLetters))
	return cmp.Or(nonCharacterEscaper.Replace(printable), "(unnamed)")
}
