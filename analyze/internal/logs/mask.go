package logs

import (
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/sanitize"
)

// MaskSecrets hides the prompts, answers, keys and passwords in a log, as a diagnosis does in the lines that it
// quotes. The number of lines does not change. A prompt may span several lines, so pass them together.
func MaskSecrets(log string) string {
	lines := strings.Split(string(MaskPrompts([]byte(log))), "\n")
	for i, line := range lines {
		lines[i] = sanitize.Line(strings.TrimRight(line, "\r"))
	}
	return strings.Join(lines, "\n")
}

// MaskPrompts is the fast part of MaskSecrets: it hides only the fields that hold prompts and answers.
// More of the log may be appended to the result and masked again.
func MaskPrompts(log []byte) []byte { return block.WithoutPrompts(log) }
