package load

import (
	"strconv"
	"time"
)

// fastestGap is less than the time between the steps of any model.
const fastestGap = 20 * time.Microsecond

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

	pieces            int // chunks with text or a tool call
	emptyChunksBefore int // with neither text nor a role, before the first of those
}

// timePerToken divides the time between the first and last timed chunks by the tokens that came in it.
// It reports false if they came together.
func (r *Result) timePerToken() (time.Duration, bool) {
	afterFirst := r.OutputTokens.or(0) - 1
	span := r.LastToken - r.FirstToken
	if afterFirst < 1 || span <= 0 || r.pieces == 1 && span < time.Duration(afterFirst)*fastestGap {
		return 0, false
	}
	// An empty chunk before the first text was a token, unless it only kept the connection alive. In that
	// case the later chunks with text outnumber the tokens that would be left.
	inSpan := max(afterFirst-int64(r.emptyChunksBefore), min(int64(r.pieces-1), afterFirst), 1)
	return span / time.Duration(inSpan), true
}

// Failure is what went wrong with a request.
type Failure struct {
	// Kind is "connect", "connection", "timeout", "status", "stream" or "truncated"; in a report, also "others".
	Kind   string `json:"kind"`
	Status *int   `json:"status"`
	// Text is the reply's body, what the stream held, or our own error.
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
