package load

import (
	"strconv"
	"time"
)

// Count is a number that the server may not have given.
type Count struct {
	Value int64
	Known bool
}

func (c Count) or(otherwise int64) int64 {
	if c.Known {
		return c.Value
	}
	return otherwise
}

// Result is one request's. Its times count from Due.
type Result struct {
	ID    string // the server's, if it gave one
	Level Level
	Turn  int       // of a conversation, from 0
	Due   time.Time // when it should have been sent
	// Sent is how late we were. FirstToken and LastToken are 0 if none came.
	Sent, FirstToken, LastToken, Ended time.Duration

	PromptTokens, OutputTokens, CachedTokens Count
	// Failure is nil for a whole answer. An Interrupted request was ended by us, and is in no figure.
	Failure     *Failure
	Interrupted bool

	cold, repeated   bool
	intended, wanted int   // tokens in and out
	acceptedDrafts   Count // llama.cpp's
	text             string
	notEvents        bool // it came as one JSON body

	// impossibleUsage describes a count that cannot be true, and so was left unknown.
	impossibleUsage string
	pace            pace
}

// Failure is what went wrong with a request.
type Failure struct {
	// Kind is "connect", "connection", "timeout", "status", "stream" or "truncated"; in a report, also "others".
	Kind   string `json:"kind"`
	Status *int   `json:"status"`
	// Text is the server's error message or our own, without anything of a prompt, an answer or a key.
	Text string `json:"text"`
	// ReusedConnection is set if no reply came over a connection that had been idle.
	ReusedConnection bool `json:"reused_connection"`
}

func (f *Failure) Error() string { return f.cause() + ": " + f.Text }

func (f *Failure) cause() string {
	if f.Kind == "status" {
		return "HTTP " + strconv.Itoa(f.status())
	}
	return f.Kind
}

// status is 0 if no reply came.
func (f *Failure) status() int {
	if f.Status == nil {
		return 0
	}
	return *f.Status
}
