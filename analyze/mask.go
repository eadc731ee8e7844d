package analyze

import "github.com/kernelight/kernelight/analyze/internal/logs"

// MaskSecrets hides the prompts, answers, keys and passwords in a log, as a Diagnosis does in the lines that it
// quotes. The number of lines stays the same. A prompt may span several lines, so pass them together.
func MaskSecrets(log string) string { return logs.MaskSecrets(log) }

// MaskPrompts is the quick part of MaskSecrets, which hides only the fields that hold prompts and answers.
// More of the log may be appended to the result and masked again.
func MaskPrompts(log []byte) []byte { return logs.MaskPrompts(log) }
