package scheduler

import (
	"context"
	"time"

	"github.com/kernelight/kernelight/engine/internal/model"
)

// Request is one completion to generate.
type Request struct {
	// ID names the request in the log and the trace.
	ID        string
	Prompt    []int32
	MaxTokens int
	// MayEnd lets the model end the answer before MaxTokens.
	MayEnd      bool
	Temperature float64
	Seed        uint64

	Arrived time.Time
	// Deadline is zero if the request has none.
	Deadline time.Time
	// RemoteKV locates the prompt's KV blocks on a prefill engine, which took PrefillTime to compute them.
	RemoteKV    *model.RemoteKV
	PrefillTime time.Duration
	// HoldKV keeps the prompt's blocks for a decode engine to read, until the request's context ends.
	HoldKV bool
}

// overdue reports whether the request's deadline has passed.
func (r *Request) overdue(now time.Time) bool { return !r.Deadline.IsZero() && !now.Before(r.Deadline) }

// Outcome is how a request ended.
type Outcome string

// These are the ways in which a request can end.
const (
	Length         Outcome = "length"
	Stop           Outcome = "stop"
	Cancelled      Outcome = "cancelled"
	TimedOut       Outcome = "timeout"
	TransferFailed Outcome = "kv_transfer_failed"
	PrefillFailed  Outcome = "prefill_failed"
)

// Outcomes lists every Outcome.
var Outcomes = []Outcome{Length, Stop, Cancelled, TimedOut, TransferFailed, PrefillFailed}

// Output carries a request's tokens. Its other fields may be read once Tokens has been closed.
type Output struct {
	// Tokens has room for every token, so a slow client never stalls a step.
	Tokens       chan byte
	Outcome      Outcome
	CachedTokens int
	// Blocks holds the prompt's blocks if the request set HoldKV.
	Blocks []int32
}

// sequence is the scheduler's state for one request.
type sequence struct {
	Request
	*Output
	// ctx ends when the client disconnects.
	ctx    context.Context
	number int64

	// tokens holds the prompt and then the generated tokens.
	tokens []int32
	// computed is the number of tokens whose keys and values are in the KV cache.
	computed int
	blocks   []int32
	// cachedBlocks is the number of leading blocks that are in the prefix cache, and prefix is their hash.
	cachedBlocks int
	prefix       prefixHash
	// inFlight is set while a step that includes the sequence is running.
	inFlight bool

	abandoned           bool
	preemptions         int
	started, firstToken time.Time
}

// generated returns the number of tokens that have been generated so far.
func (seq *sequence) generated() int { return len(seq.tokens) - len(seq.Prompt) }

// needsBlock reports whether the sequence has more tokens than its blocks can hold.
func (seq *sequence) needsBlock() bool { return len(seq.blocks) < model.BlocksFor(len(seq.tokens)) }
