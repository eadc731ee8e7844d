package flame

import (
	"bufio"
	"fmt"
	"io"
	"strings"
)

// WriteFolded writes one line for each stack: its frames joined by semicolons, a space, and its nanoseconds.
// The format has no escapes, so a semicolon within a frame becomes a comma.
func (g *Graph) WriteFolded(w io.Writer) error {
	out := bufio.NewWriter(w)
	escaped := map[string]string{}
	for stack, nanoseconds := range g.Stacks() {
		frames := make([]string, len(stack))
		for i, frame := range stack {
			if escaped[frame] == "" {
				escaped[frame] = strings.ReplaceAll(printableFrame(frame), ";", ",")
			}
			frames[i] = escaped[frame]
		}
		fmt.Fprintf(out, "%s %d\n", strings.Join(frames, ";"), nanoseconds)
	}
	return out.Flush()
}
