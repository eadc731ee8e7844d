package finding

import (
	"cmp"
	"maps"
	"slices"
)

// Definition documents one finding id. docs/findings.md is generated from the definitions.
type Definition struct {
	ID string
	// Source is the command or the part of Kernelight that reports the finding.
	Source string
	// Meaning is one sentence, in Markdown, that says when the finding is reported.
	Meaning string
}

var definitions = map[string]Definition{}

// Register documents an id and returns it. The package that reports the finding calls it once, to initialize
// a package variable. It panics if the id is taken, because scripts rely on each id having one meaning.
func Register(id, source, meaning string) string {
	if _, taken := definitions[id]; taken {
		panic("finding id " + id + " is registered twice")
	}
	definitions[id] = Definition{ID: id, Source: source, Meaning: meaning}
	return id
}

// Definitions returns the registered ids of all linked packages, sorted by source and then by id.
func Definitions() []Definition {
	return slices.SortedFunc(maps.Values(definitions), func(a, b Definition) int {
		return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.ID, b.ID))
	})
}

// These ids are reported by more than one directory.
var (
	MissingRanks = Register("missing-ranks", "analyze",
		"The trace lacks some ranks of a group, so the culprit may be a rank that was not recorded.")
	RequestsFailed = Register("requests-failed", "bench",
		"Requests ended in an error. `analyze` and `diagnose` report it too, from request spans and from logs.")
	WorkerLost = Register("worker-lost", "capture",
		"A worker exited or stopped answering while it was being recorded.")
	WorkerNotRecorded = Register("worker-not-recorded", "capture",
		"A worker was found, but could not be recorded.")
	ProfilerNotStopped = Register("profiler-not-stopped", "capture",
		"The engine did not confirm that its built-in profiler stopped, so it may still be running.")
)
