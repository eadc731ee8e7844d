package trace

import "github.com/kernelight/kernelight/internal/finding"

// Warning says why a trace may hold less than what happened. Every report on the trace shows its warnings.
type Warning struct {
	// ID names the kind of problem, for programs. docs/findings.md lists the ids.
	ID      string `json:"id"`
	Message string `json:"message"`
	Advice  string `json:"advice,omitempty"`
}

// These are the ids of the warnings that leave a trace's totals correct.
var (
	DuplicateInput = finding.Register("duplicate-input", "import",
		"The same content was given more than once, and was read only once.")
	SkippedInput = finding.Register("skipped-input", "import",
		"Some input was left out or is unusual, but the totals are not affected.")
)

// These are the ids of the warnings that a Reader adds to those stored in the trace.
var (
	strayFilesID = finding.Register("stray-files", "analyze",
		"The trace's directory holds segments or another trace that are not part of it, and were left out.")
	unfinishedCaptureID = finding.Register("unfinished-capture", "analyze",
		"The capture is still running, was killed or could not write, so the end of the trace is missing.")
	damagedSegmentID = finding.Register("damaged-segment", "analyze",
		"A file of the trace is missing, unreadable or fails its checksum, so its events were left out.")
)

// Harmless reports whether the trace's totals are correct in spite of the warning.
func (w Warning) Harmless() bool { return w.ID == DuplicateInput || w.ID == SkippedInput }
