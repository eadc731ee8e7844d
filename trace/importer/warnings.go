package importer

import (
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// These are the ids of the warnings that show only when all inputs are seen together.
var (
	unreadableInput = finding.Register("unreadable-input", "import",
		"A file that may be a rank's profile could not be read or holds no events, so the totals may lack that rank.")
	repeatedRank = finding.Register("repeated-rank", "import",
		"Two files have the same rank but different events, so they count as two workers.")
	severalRuns = finding.Register("several-runs", "import",
		"The inputs were recorded in separate runs. They are kept apart as replicas, but totals add them up.")
	clockGap = finding.Register("clock-gap", "import",
		"Ranks' files lie over a minute apart in time, and were taken to be one run on hosts whose clocks differ.")
)

// listSome joins the first few items for a message, and says how many more there are.
func listSome(items []string, separator string) string {
	const maxListed = 4
	return format.FirstFew(items, maxListed, separator)
}

// The paths of files that were unpacked from an archive are temporary ones. Every message leaves this package through
// one of the three methods below, which replace those paths with the members' names under the archive's path.

// warn stores a warning in the trace.
func (t *importTask) warn(w *trace.Writer, warning trace.Warning) {
	warning.Message = t.unpacker.DisplayText(warning.Message)
	warning.Advice = t.unpacker.DisplayText(warning.Advice)
	w.Warn(warning)
}

// note passes a remark to the caller.
func (t *importTask) note(text string) {
	if t.options.Note != nil {
		t.options.Note(t.unpacker.DisplayText(text))
	}
}

// withDisplayPaths returns the error to give to the caller in place of err, which may be nil.
func (t *importTask) withDisplayPaths(err error) error {
	if err == nil {
		return nil
	}
	message := t.unpacker.DisplayText(err.Error())
	if message == err.Error() {
		return err
	}
	return &rewordedError{message: message, cause: err}
}

// rewordedError is an error with another message.
type rewordedError struct {
	message string
	cause   error
}

func (e *rewordedError) Error() string { return e.message }
func (e *rewordedError) Unwrap() error { return e.cause }
