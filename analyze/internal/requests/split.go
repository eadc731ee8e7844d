package requests

import (
	"cmp"
	"fmt"
	"slices"
	"sort"

	"github.com/kernelight/kernelight/analyze/internal/idle"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Split is the time to the first token. Its parts are means, and those that are known add up to MeanNS.
type Split struct {
	Requests int `json:"requests"`
	// WithoutToken is how many of the requests ended with no token. Each counts for as long as it
	// waited, so the times are lower bounds if there is one.
	WithoutToken int `json:"without_token"`

	MeanNS trace.Optional `json:"mean_ns"`
	P50NS  trace.Optional `json:"p50_ns"`
	P99NS  trace.Optional `json:"p99_ns"`

	QueueNS      trace.Optional `json:"queue_ns"`
	PrefillNS    trace.Optional `json:"prefill_ns"`
	HandoffNS    trace.Optional `json:"handoff_ns"`
	KVTransferNS trace.Optional `json:"kv_transfer_ns"`
	// FirstDecodeNS is the rest of the decode engine's first step.
	FirstDecodeNS trace.Optional `json:"first_decode_ns"`
	// UnrecordedNS is the wait of a client's requests that got no token, and that the engine did not record.
	UnrecordedNS trace.Optional `json:"unrecorded_ns"`

	// Missing names the input that a fuller split needs.
	Missing *string `json:"missing"`
}

// What a split can lack.
const (
	NoRequests = "requests: the trace has none with a first token. `bench --attach` records the client's, and an engine that embeds the recorder its own"
	NoEngine   = "the engine's own requests with their time in its queue: only totals were recorded"
	NoPrefill  = "the prefill workers' requests: without them, their queue and the way to the decode worker count as prefill"
	NoTransfer = "the KV transfer's events: without them it counts as part of the first decode step"
)

// Part is one named part of the mean time to the first token.
type Part struct {
	Name string
	NS   int64
}

// Parts returns the parts that are known, in the order in which a request passes them.
func (s Split) Parts() (known []Part) {
	add := func(name string, nanoseconds trace.Optional) {
		if nanoseconds.Known() {
			known = append(known, Part{name, nanoseconds.Or(0)})
		}
	}
	add("queue", s.QueueNS)
	add("prefill", s.PrefillNS)
	add("handoff", s.HandoffNS)
	add("KV transfer", s.KVTransferNS)
	add("first decode step", s.FirstDecodeNS)
	add("in requests that only the client recorded", s.UnrecordedNS)
	return known
}

// LowerBoundNote says that the times are lower bounds, or is "" if they are not.
func (s Split) LowerBoundNote() string {
	if s.WithoutToken == 0 {
		return ""
	}
	return fmt.Sprintf("These are lower bounds: %s got no token, and each counts for as long as it waited.",
		format.CountOf(int64(s.WithoutToken), "request", "requests"))
}

type parts struct{ queue, prefill, handoff, transfer, decode int64 }

// Divide splits the requests of engines that answer clients. transfers holds each worker's Transfers.
func (all Requests) Divide(workers []trace.Worker, transfers map[int32][]idle.Interval) Split {
	sides := all.bySide(workers)
	clients := timed(sides.clients)
	answering := timed(sides.answering)
	splittable := slices.DeleteFunc(slices.Clone(answering), func(r request) bool { return !r.isSplittable() })
	if len(splittable) == 0 {
		return totalsOnly(clients, answering)
	}

	prefills := map[string]request{}
	for _, r := range sides.prefills {
		if r.ID != "" && r.isSplittable() {
			prefills[r.ID] = r
		}
	}
	var sum parts
	var remote, paired, transferred int
	for _, r := range splittable {
		prefill, found := prefills[r.ID]
		p := r.divide(prefill, transfers[r.worker])
		sum.add(p)
		if !r.RemotePrefill.Known() {
			continue
		}
		remote++
		transferred += len(transfers[r.worker])
		if found {
			paired++
		}
	}

	unrecorded := unrecordedOf(clients, splittable)
	split := totalsOf(slices.Concat(splittable, unrecorded))
	mean := func(total int64) trace.Optional { return trace.Some(total / int64(split.Requests)) }
	if len(unrecorded) > 0 {
		split.UnrecordedNS = mean(stats.Sum(firstTokens(unrecorded)))
	}
	split.PrefillNS = mean(sum.prefill)
	if paired > 0 || remote < len(splittable) {
		split.QueueNS = mean(sum.queue)
	}
	if remote == 0 {
		return split
	}
	split.HandoffNS = mean(sum.handoff)
	split.FirstDecodeNS = mean(sum.decode)
	if transferred > 0 {
		split.KVTransferNS = mean(sum.transfer)
	} else {
		split.Missing = new(NoTransfer)
	}
	if paired*2 < remote {
		split.Missing = new(NoPrefill)
	}
	return split
}

func (p *parts) add(other parts) {
	p.queue += other.queue
	p.prefill += other.prefill
	p.handoff += other.handoff
	p.transfer += other.transfer
	p.decode += other.decode
}

// timed returns the requests that tell how long a first token takes. One that ended with no token
// sooner than most tokens came is left out, since a quick refusal would make the figures look better.
func timed(requests []request) []request {
	known := slices.DeleteFunc(slices.Clone(requests), func(r request) bool { return !r.FirstToken.Known() })
	answered := slices.DeleteFunc(slices.Clone(known), func(r request) bool { return r.unanswered })
	usual := stats.Median(firstTokens(answered))
	return slices.DeleteFunc(known, func(r request) bool { return r.unanswered && r.FirstToken.Or(0) < usual })
}

func firstTokens(requests []request) []int64 {
	return stats.Map(requests, func(r request) int64 { return r.FirstToken.Or(0) })
}

func unansweredOf(requests []request) []request {
	return slices.DeleteFunc(slices.Clone(requests), func(r request) bool { return !r.unanswered })
}

// unrecordedOf returns the client's unanswered requests beyond those that the engine recorded. An engine
// records a request when it ends, so one that is still in its queue is known only to the client.
// With no token there is no id to match them by, so the longest waits are taken.
func unrecordedOf(clients, recorded []request) []request {
	waiting := unansweredOf(clients)
	slices.SortFunc(waiting, func(a, b request) int { return cmp.Compare(a.FirstToken.Or(0), b.FirstToken.Or(0)) })
	return waiting[min(len(unansweredOf(recorded)), len(waiting)):]
}

// totalsOnly prefers the client's view to an engine's that has no time in the queue.
func totalsOnly(clients, answering []request) Split {
	requests := clients
	if len(requests) == 0 {
		requests = answering
	}
	if len(requests) == 0 {
		return Split{Missing: new(NoRequests)}
	}
	split := totalsOf(requests)
	split.Missing = new(NoEngine)
	return split
}

func totalsOf(requests []request) Split {
	totals := firstTokens(requests)
	slices.Sort(totals)
	return Split{
		Requests:     len(totals),
		WithoutToken: len(unansweredOf(requests)),
		MeanNS:       trace.Some(stats.Sum(totals) / int64(len(totals))),
		P50NS:        trace.Some(stats.Percentile(totals, 0.5)),
		P99NS:        trace.Some(stats.Percentile(totals, 0.99)),
	}
}

func (r request) isSplittable() bool { return r.FirstToken.Known() && r.Queue.Known() }

// divide takes the same request as the prefill engine saw it, which is the zero value if none did.
func (r request) divide(prefill request, transfers []idle.Interval) (p parts) {
	first, queue, remote := r.FirstToken.Or(0), r.Queue.Or(0), r.RemotePrefill.Or(0)
	if !r.RemotePrefill.Known() {
		return parts{queue: queue, prefill: first - queue}
	}
	// The handoff runs from the end of the prefill until the decode engine takes the request up.
	prefilled := min(prefill.FirstToken.Or(remote), remote)
	p.queue = min(prefill.Queue.Or(0), prefilled)
	p.prefill, p.handoff = prefilled-p.queue, remote-prefilled+queue
	from, to := r.Start+remote+queue, r.Start+first
	for i := sort.Search(len(transfers), func(i int) bool { return transfers[i].End > from }); i < len(transfers) && transfers[i].Start < to; i++ {
		p.transfer += min(transfers[i].End, to) - max(transfers[i].Start, from)
	}
	p.decode = to - from - p.transfer
	return p
}
