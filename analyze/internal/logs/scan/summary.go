package scan

import (
	"github.com/kernelight/kernelight/analyze/internal/logs/block"
	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
)

// Summary is all that is kept of one log. Its size does not depend on the size of the log.
type Summary struct {
	Name         string
	Lines, Bytes int64
	// ReadError is why the log could not be read to its end, or nil.
	ReadError error
	// Invalid describes the log's bytes that are not valid UTF-8.
	Invalid block.InvalidUTF8
	// MaskedErrorLine is the number of the first line that reads like a failure, but was masked because it may be
	// part of a prompt. It is 0 if there is none.
	MaskedErrorLine int64
	// FirstTimed and LastTimed are the first and the last line with a timestamp, or nil.
	FirstTimed, LastTimed *Line

	// Matches holds the lines of each sign that count in full.
	Matches map[*rules.Sign]*Occurrences
	// Warnings holds the lines that only warn of a failure, and after which the program made no progress.
	Warnings map[*rules.Sign]*Occurrences
	// Survived holds the lines of failures after which the program made progress.
	Survived map[*rules.Sign]*Occurrences

	// Errors holds the errors that no rule knows, one entry for each template.
	Errors []*UnknownError
	// StartupErrors holds the unknown errors after which the server became ready all the same.
	StartupErrors []*UnknownError
	// Crashes holds the unknown exceptions from which the log shows no recovery.
	Crashes []*Line
	// UnfinishedTraceback is the header of the first traceback whose exception was not found, or nil.
	UnfinishedTraceback *Line

	// LastProgress is the last line that shows work being done, or nil.
	LastProgress *Line
	// Successful and Failed are a benchmark's totals of requests, or -1 if the log has none.
	Successful, Failed int
	// SuccessfulLine is the first line that gives a total of successful requests.
	SuccessfulLine *Line
	Trends

	// ncclRanks is keyed by the result of logline.ParseNCCLProcess.
	ncclRanks map[string]ncclRank
}

// IsClientLog reports whether a client, such as a benchmark, wrote the log.
func (s *Summary) IsClientLog() bool {
	for sign := range s.Matches {
		if sign.Role == rules.RoleClient {
			return true
		}
	}
	return s.Successful >= 0
}

// ncclRank is a process's rank in one NCCL communicator.
type ncclRank struct{ rank, communicatorSize int }

// UnknownError stands for the error lines that no rule knows and that differ only in their numbers and ids.
type UnknownError struct {
	// Line is the first of them.
	*Line
	Count int64
	// IsException is set for an exception or a fatal error, as opposed to a line that is only logged as an error.
	IsException  bool
	templateHash uint64
}

// Occurrences counts the lines that match one sign, and keeps some of them.
type Occurrences struct {
	// Lines holds the first few, and for a fact those on both sides of its cause.
	Lines []*Line
	Count int64

	last lineRef
	// keepNext is set if the next line is to be kept, however many already are.
	keepNext bool
}

// Last returns the last of the lines.
func (o *Occurrences) Last() *Line { return o.last.line }

// occurrencesOf returns a sign's entry in a map, which it adds if it is missing.
func occurrencesOf(bySign map[*rules.Sign]*Occurrences, sign *rules.Sign) *Occurrences {
	o := bySign[sign]
	if o == nil {
		o = &Occurrences{}
		bySign[sign] = o
	}
	return o
}

// appendLater adds occurrences that came later in the log.
func (o *Occurrences) appendLater(later *Occurrences) {
	room := max(maxEvidenceLines-len(o.Lines), 0)
	o.Lines = append(o.Lines, later.Lines[:min(len(later.Lines), room)]...)
	o.Count += later.Count
	o.last = later.last
}
