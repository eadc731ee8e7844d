package chrome

import (
	"encoding/json"
	"slices"

	"github.com/kernelight/kernelight/trace/internal/jsonscan"
)

// knownAttributes are the keys of docs/trace-format.md whose values are text or lists, and hold nothing of a user's.
var knownAttributes = []string{
	"grid", "block", "measured", "shapes", "dtypes",
	"collective", "dtype", "group", "group_ranks", "phase", "id", "outcome",
}

// safeAttributes returns the members of an object that are numbers, booleans or known attributes, or "". Any program
// may have written the file, and its other members may hold a prompt, as text or as a list of tokens.
func safeAttributes(object []byte) string {
	if len(object) == 0 || !json.Valid(object) {
		return ""
	}
	var text []byte
	for key, value := range jsonscan.Members(object) {
		isPlain := value[0] != '"' && value[0] != '[' && value[0] != '{'
		if isPlain || slices.Contains(knownAttributes, string(key)) {
			text = append(append(append(text, `,"`...), key...), `":`...)
			text = jsonscan.AppendCompact(text, value)
		}
	}
	if text == nil {
		return ""
	}
	return "{" + string(text[1:]) + "}"
}
