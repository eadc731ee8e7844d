package format

import (
	"cmp"
	"math"
	"strings"
)

// Bar is one segment of a stacked horizontal bar in a table's cell.
type Bar struct {
	// Class chooses the segment's colour or glyph. It is one of the constants below, or a kernel family.
	Class string
	Label string
	// Share is the segment's width, as a fraction of the cell's.
	Share float64
}

// These are the classes of bar that are not kernel families.
const (
	ComputeBar    = "compute"
	CollectiveBar = "collective"
	CopyBar       = "copy"
	IdleBar       = "idle"
	// AlertBar marks a quantity that needs attention.
	AlertBar = "hot"
)

const solidGlyph = "█"

var barGlyphs = map[string]string{CollectiveBar: "▒", CopyBar: "░", IdleBar: "·"}

// barGlyph returns the character that draws a class of bar in a terminal.
func barGlyph(class string) string { return cmp.Or(barGlyphs[class], solidGlyph) }

// barText draws stacked bars in at most width characters.
func barText(bars []Bar, width int) string {
	var out strings.Builder
	drawn, share := 0, 0.0
	for _, bar := range bars {
		share += bar.Share
		end := min(int(math.Round(float64(width)*share)), width)
		for ; drawn < end; drawn++ {
			out.WriteString(barGlyph(bar.Class))
		}
	}
	return out.String()
}
