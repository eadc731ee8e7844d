package scan

import (
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
)

// Digest is all that is kept of one log. Its size does not depend on the log's.
type Digest struct {
	Name         string
	Lines, Bytes int64
	// CutShort is why the log could not be read to its end, or nil.
	CutShort error
	// MaskedError is the first line that reads like a failure, but was masked since it may be a prompt's, or 0.
	MaskedError int64
	// Begin and End are the first and last lines with a time.
	Begin, End *Line

	// Seen holds what counts. Calm holds warnings of a fatal cause, after which the program
	// made no progress. Survived holds those after which it did.
	Seen, Calm, Survived map[*rules.Sign]*Tally

	// Errors are those that no rule knows, one of each shape. EarlyErrors came before the server was ready all the same.
	Errors, EarlyErrors []*Error
	// Crashes are the exceptions among them from which no recovery is seen.
	Crashes []*Line
	// Traceback is the first one's head, in case its end was not recognised.
	Traceback *Line

	LastProgress *Line
	// Successful and Failed are a benchmark's totals, or -1.
	Successful, Failed int
	Totals             *Line
	Trend

	members map[string]member // of NCCL's communicators, by writer
}

// IsClients reports whether a client wrote the log.
func (d *Digest) IsClients() bool {
	for sign := range d.Seen {
		if sign.Role == rules.Client {
			return true
		}
	}
	return d.Successful >= 0
}

type member struct{ rank, size int }

// Error is some lines of one shape.
type Error struct {
	*Line
	Count int64
	// Grave is set for an exception, or the like.
	Grave bool
	shape uint64
}

// Tally is the lines of one sign: the first few, some near a cause, and the last.
type Tally struct {
	Lines []*Line
	Count int64

	last     spot
	wantNext bool
}

// Last returns the last line.
func (t *Tally) Last() *Line { return t.last.line }

func tallyOf(tallies map[*rules.Sign]*Tally, sign *rules.Sign) *Tally {
	t := tallies[sign]
	if t == nil {
		t = &Tally{}
		tallies[sign] = t
	}
	return t
}

// moveTo empties a tally into one of earlier lines.
func (t *Tally) moveTo(earlier *Tally) {
	earlier.Lines = append(earlier.Lines, t.Lines[:min(len(t.Lines), max(keptOfEvidence-len(earlier.Lines), 0))]...)
	earlier.Count, earlier.last = earlier.Count+t.Count, t.last
}
