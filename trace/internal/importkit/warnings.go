package importkit

import "github.com/kernelight/kernelight/internal/finding"

// These are the ids of the warnings that the importers of several formats give.
var (
	TruncatedInput = finding.Register("truncated-input", "import",
		"A profiler's file is cut short. The complete events before the cut were kept.")
	DamagedInput = finding.Register("damaged-input", "import",
		"A profiler's file is damaged, as a wrong checksum or broken JSON shows. The events before that were kept.")
	MalformedEvents = finding.Register("malformed-events", "import",
		"Some events or rows of a profiler's file could not be parsed, and were left out.")
	InvalidTimes = finding.Register("invalid-times", "import",
		"Some events have times that cannot be true. They were left out, or kept with a duration of 0.")
)

const (
	// AdviceFetchAgain is the advice for a file that is truncated or damaged.
	AdviceFetchAgain = "If the profiler was still writing, or a copy was interrupted, fetch the file again."
	// AdviceIncompleteRecords is the advice for events whose times are false.
	AdviceIncompleteRecords = "A profiler writes such times when it cannot complete a record, " +
		"for example when GPU memory is short. If there are many, record again."
)
