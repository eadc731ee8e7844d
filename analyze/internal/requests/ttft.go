package requests

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// TTFT is the time to first token. Its parts are means, and those that are known add up to MeanNS.
type TTFT struct {
	Requests int `json:"requests"`
	// WithoutToken is how many of the requests ended with no token. Each counts for as long as it waited,
	// so the times are lower bounds if there are any.
	WithoutToken int `json:"without_token"`

	MeanNS trace.Optional `json:"mean_ns"`
	P50NS  trace.Optional `json:"p50_ns"`
	P99NS  trace.Optional `json:"p99_ns"`

	QueueNS      trace.Optional `json:"queue_ns"`
	PrefillNS    trace.Optional `json:"prefill_ns"`
	HandoffNS    trace.Optional `json:"handoff_ns"`
	KVTransferNS trace.Optional `json:"kv_transfer_ns"`
	// FirstDecodeNS is the decode engine's first step, less the KV transfer.
	FirstDecodeNS trace.Optional `json:"first_decode_ns"`
	// UnrecordedNS is the wait of a client's requests that got no token, and that the engine did not record.
	UnrecordedNS trace.Optional `json:"unrecorded_ns"`

	// Missing names the input that a fuller breakdown needs.
	Missing *string `json:"missing"`
}

// These are the values of TTFT.Missing. Each completes the sentence "A breakdown needs ...".
const (
	missingRequests = "requests: the trace has none with a first token. " +
		"`bench --attach` records the client's, and an engine that embeds the recorder its own"
	missingEngineRequests  = "the engine's own requests with their time in its queue: only totals were recorded"
	missingPrefillRequests = "the prefill workers' requests: " +
		"without them, their queue and the way to the decode worker count as prefill"
	missingTransfers = "the KV transfer's events: without them it counts as part of the first decode step"
)

// ttftPart is one named part of the mean time to first token.
type ttftPart struct {
	name   string
	meanNS trace.Optional
}

// knownParts returns the parts that are known, in the order in which a request goes through them.
func (t TTFT) knownParts() []ttftPart {
	parts := []ttftPart{
		{"queue", t.QueueNS},
		{"prefill", t.PrefillNS},
		{"handoff", t.HandoffNS},
		{"KV transfer", t.KVTransferNS},
		{"first decode step", t.FirstDecodeNS},
		{"in requests that only the client recorded", t.UnrecordedNS},
	}
	return slices.DeleteFunc(parts, func(p ttftPart) bool { return !p.meanNS.Known() })
}

// partSums adds up the parts of many requests' TTFT, in nanoseconds.
type partSums struct {
	queue, prefill, handoff, transfer, decode int64
	// remotePrefills counts the requests that another engine prefilled.
	remotePrefills int
	// pairedPrefills counts those of them that the prefill engine recorded too.
	pairedPrefills int
	sawTransfers   bool
}

// add divides one request's TTFT. The prefills are the prefill engines' records by request id,
// and the transfers are when the request's worker was fetching KV cache.
func (s *partSums) add(r request, prefills map[string]request, transfers []analyzer.Interval) {
	ttft, queue := r.TTFTNS.Or(0), r.QueueNS.Or(0)
	if !r.RemotePrefillNS.Known() {
		s.queue += queue
		s.prefill += ttft - queue
		return
	}
	s.remotePrefills++
	s.sawTransfers = s.sawTransfers || len(transfers) > 0
	prefill, isPaired := prefills[r.ID]
	if isPaired {
		s.pairedPrefills++
	}
	remote := r.RemotePrefillNS.Or(0)
	untilPrefilled := min(prefill.TTFTNS.Or(remote), remote)
	prefillQueue := min(prefill.QueueNS.Or(0), untilPrefilled)
	s.queue += prefillQueue
	s.prefill += untilPrefilled - prefillQueue
	// The handoff runs from the end of the prefill until the decode engine schedules the request.
	s.handoff += remote - untilPrefilled + queue

	scheduledAt, firstTokenAt := r.Start+remote+queue, r.Start+ttft
	transfer := analyzer.Overlap(transfers, scheduledAt, firstTokenAt)
	s.transfer += transfer
	s.decode += firstTokenAt - scheduledAt - transfer
}

// breakDownTTFT divides the TTFT of the engines that answer clients, or gives only totals if they recorded too little.
// The function transfersOf returns when a worker was fetching KV cache.
func breakDownTTFT(parties requestsByParty, transfersOf func(worker int32) []analyzer.Interval) TTFT {
	client, server := ttftSamples(parties.client), ttftSamples(parties.server)
	divisible := slices.DeleteFunc(slices.Clone(server), func(r request) bool { return !r.hasQueueTime() })
	if len(divisible) == 0 {
		return ttftWithoutParts(client, server)
	}
	prefills := map[string]request{}
	for _, r := range parties.prefill {
		if r.ID != "" && r.hasQueueTime() {
			prefills[r.ID] = r
		}
	}
	var sums partSums
	for _, r := range divisible {
		sums.add(r, prefills, transfersOf(r.worker))
	}

	unrecorded := unrecordedByServer(client, divisible)
	ttft := ttftTotals(slices.Concat(divisible, unrecorded))
	mean := func(total int64) trace.Optional { return trace.Some(total / int64(ttft.Requests)) }
	if len(unrecorded) > 0 {
		ttft.UnrecordedNS = mean(stats.Sum(ttftsOf(unrecorded)))
	}
	ttft.PrefillNS = mean(sums.prefill)
	if sums.pairedPrefills > 0 || sums.remotePrefills < len(divisible) {
		ttft.QueueNS = mean(sums.queue)
	}
	if sums.remotePrefills == 0 {
		return ttft
	}
	ttft.HandoffNS = mean(sums.handoff)
	ttft.FirstDecodeNS = mean(sums.decode)
	if sums.sawTransfers {
		ttft.KVTransferNS = mean(sums.transfer)
	} else {
		ttft.Missing = new(missingTransfers)
	}
	if sums.pairedPrefills*2 < sums.remotePrefills {
		ttft.Missing = new(missingPrefillRequests)
	}
	return ttft
}

// ttftSamples returns the requests that tell how long a first token takes. It leaves out one that ended with no
// token sooner than the median token came, because a quick refusal would make the figures look better.
func ttftSamples(all []request) []request {
	median := medianTTFT(all)
	return slices.DeleteFunc(slices.Clone(all), func(r request) bool {
		return !r.TTFTNS.Known() || r.unanswered && r.TTFTNS.Or(0) < median
	})
}

// unansweredOf returns the requests that ended with no token.
func unansweredOf(all []request) []request {
	return slices.DeleteFunc(slices.Clone(all), func(r request) bool { return !r.unanswered })
}

// unrecordedByServer returns the client's unanswered requests beyond those that the server recorded. An engine
// records a request when it ends, so one that is still in its queue is known only to the client.
// Without a token there is no id to match them by, so the longest waits are taken.
func unrecordedByServer(client, server []request) []request {
	waiting := unansweredOf(client)
	slices.SortFunc(waiting, func(a, b request) int { return cmp.Compare(a.TTFTNS.Or(0), b.TTFTNS.Or(0)) })
	return waiting[min(len(unansweredOf(server)), len(waiting)):]
}

// ttftWithoutParts returns the totals that the client saw, or else those that the server saw.
func ttftWithoutParts(client, server []request) TTFT {
	samples := client
	if len(samples) == 0 {
		samples = server
	}
	if len(samples) == 0 {
		return TTFT{Missing: new(missingRequests)}
	}
	ttft := ttftTotals(samples)
	ttft.Missing = new(missingEngineRequests)
	return ttft
}

// ttftTotals returns the count, mean and percentiles of at least one request.
func ttftTotals(samples []request) TTFT {
	times := ttftsOf(samples)
	slices.Sort(times)
	return TTFT{
		Requests:     len(times),
		WithoutToken: len(unansweredOf(samples)),
		MeanNS:       trace.Some(stats.Sum(times) / int64(len(times))),
		P50NS:        trace.Some(stats.Percentile(times, 0.5)),
		P99NS:        trace.Some(stats.Percentile(times, 0.99)),
	}
}
