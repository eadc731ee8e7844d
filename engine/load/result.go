package load

import (
	"strconv"
	"time"
)

// Count is a number of tokens that the server may not have reported.
type Count struct {
	Value int64
	Known bool
}

// valueOr returns the count, or fallback if it is unknown.
func (c Count) valueOr(fallback int64) int64 {
	if c.Known {
		return c.Value
	}
	return fallback
}

// add adds another count to c. The sum is unknown if either count is.
func (c *Count) add(other Count) {
	c.Value += other.Value
	c.Known = c.Known && other.Known
}

// Result is the outcome of one request. Its durations count from Due.
type Result struct {
	// ID is the id that the server gave the request, if any.
	ID    string
	Level Level
	// Turn is the request's position in its conversation, from 0.
	Turn int
	// Due is when the request should have been sent.
	Due time.Time
	// Sent is how late the request was sent. FirstToken and LastToken are 0 if no token came.
	Sent, FirstToken, LastToken, Ended time.Duration

	PromptTokens, OutputTokens, CachedTokens Count
	// Failure is nil if the request got a complete answer.
	Failure *Failure
	// Interrupted is set if the client itself ended the request. Such a request is in no figure.
	Interrupted bool

	// These are copied from the request.
	cold, repeated                         bool
	wantedPromptTokens, wantedOutputTokens int

	// acceptedDrafts is the number of accepted speculative tokens, which only llama.cpp reports in an answer.
	acceptedDrafts Count
	// text is the answer, which a conversation's next turn repeats.
	text string
	// unstreamed is set if the answer came as one JSON body, and not as events.
	unstreamed bool
	// impossibleUsage describes a token count that cannot be true, and so was left unknown.
	impossibleUsage string
	timing          chunkTiming
}

// These are the values of Failure.Kind.
const (
	failedToConnect  = "connect"
	failedConnection = "connection" // The connection broke after it was made.
	failedTimeout    = "timeout"
	failedStatus     = "status"    // The HTTP status was not 200.
	failedStream     = "stream"    // The stream held an error, or something that is not an answer.
	failedTruncated  = "truncated" // The stream ended before the answer did.
	failedOthers     = "others"    // In a report, this row stands for all the rarest failures.
)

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

// cause returns the failure's kind, or its HTTP status in the form "HTTP 503".
func (f *Failure) cause() string {
	if f.Kind == failedStatus {
		return "HTTP " + strconv.Itoa(f.status())
	}
	return f.Kind
}

// status returns the HTTP status, or 0 if no reply came.
func (f *Failure) status() int {
	if f.Status == nil {
		return 0
	}
	return *f.Status
}
