package load

import (
	"math"
	"slices"
	"time"

	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/stats"
)

// Report is what `kernelight bench` prints. A nil figure is unknown.
type Report struct {
	Model       string            `json:"model"`
	Route       string            `json:"route"`
	Interrupted bool              `json:"interrupted"`
	Levels      []LevelReport     `json:"levels"`
	Findings    []finding.Finding `json:"findings"`
}

// LevelReport holds the latency and throughput at one level of load.
type LevelReport struct {
	// Concurrency is set for a closed loop, and Rate for an open loop.
	Concurrency *int     `json:"concurrency"`
	Rate        *float64 `json:"rate"`
	// OfferedRate is the number of arrivals a second that an open loop really made.
	OfferedRate *float64 `json:"offered_rate"`
	// Drained says whether the server was idle when the level began.
	Drained  *bool `json:"drained"`
	Requests int   `json:"requests"`
	Failed   int   `json:"failed"`
	// Unfinished counts the requests that were under way at an interruption. Requests does not include them.
	Unfinished int   `json:"unfinished"`
	DurationNS int64 `json:"duration_ns"`

	// TTFT is the time to first token, and TimePerToken is the time per output token (TPOT).
	FirstTurnTTFT Latency `json:"ttft_first_turn"`
	LaterTurnTTFT Latency `json:"ttft_later_turns"`
	TimePerToken  Latency `json:"time_per_token"`
	EndToEnd      Latency `json:"end_to_end"`

	// Throughput counts only successful requests, over the level's duration including the wait for its last answer.
	RequestsPerSecond     float64  `json:"requests_per_s"`
	PromptTokens          *int64   `json:"prompt_tokens"`
	OutputTokens          *int64   `json:"output_tokens"`
	PromptTokensPerSecond *float64 `json:"prompt_tokens_per_s"`
	OutputTokensPerSecond *float64 `json:"output_tokens_per_s"`
	CacheHitRate          *float64 `json:"cache_hit_rate"`
	// AcceptanceLength is the mean number of tokens that one step of speculative decoding yields.
	AcceptanceLength *float64 `json:"acceptance_length"`

	Errors []ErrorCount `json:"errors"`
}

// Level returns the level of load that the report is about.
func (l LevelReport) Level() Level {
	var level Level
	if l.Concurrency != nil {
		level.Concurrency = *l.Concurrency
	}
	if l.Rate != nil {
		level.Rate = *l.Rate
	}
	return level
}

// Latency holds the percentiles of one kind of latency. A request that failed before the latency could
// be measured ranks as the slowest, and a percentile that falls on such a request is nil.
type Latency struct {
	// Count includes the failed requests.
	Count  int    `json:"count"`
	Failed int    `json:"failed"`
	P50NS  *int64 `json:"p50_ns"`
	P90NS  *int64 `json:"p90_ns"`
	P99NS  *int64 `json:"p99_ns"`

	samples []time.Duration
}

// failedSample stands for a failed request among a Latency's samples. It sorts after every real one.
const failedSample = time.Duration(math.MaxInt64)

// add records one request's latency, or that it failed before it had one.
func (l *Latency) add(value time.Duration, failed bool) {
	l.Count++
	if failed {
		l.Failed++
		value = failedSample
	}
	l.samples = append(l.samples, value)
}

// computePercentiles sets the percentiles by nearest rank, so each is a measured value, and frees the samples.
func (l *Latency) computePercentiles() {
	slices.Sort(l.samples)
	percentile := func(share float64) *int64 {
		value := stats.Percentile(l.samples, share)
		if len(l.samples) == 0 || value == failedSample {
			return nil
		}
		return new(int64(value))
	}
	l.P50NS = percentile(0.5)
	l.P90NS = percentile(0.9)
	l.P99NS = percentile(0.99)
	l.samples = nil
}

// summarize computes the figures of a level that has ended.
func (r *levelRun) summarize() LevelReport {
	report := LevelReport{
		Unfinished: len(r.unfinished),
		DurationNS: int64(r.plannedDuration),
		Errors:     countErrors(r.results),
	}
	if r.level.Concurrency > 0 {
		report.Concurrency = &r.level.Concurrency
	} else {
		report.Rate = &r.level.Rate
	}
	if r.drain.err == nil {
		report.Drained = new(r.drain.activeRequests() == 0)
	}
	if r.arrivalSpan > 0 {
		report.OfferedRate = new(float64(r.arrivals) / r.arrivalSpan.Seconds())
	}
	for i := range r.results {
		result := &r.results[i]
		report.addRequest(result)
		report.DurationNS = max(report.DurationNS, int64(result.Due.Sub(r.began)+result.Ended))
	}
	report.FirstTurnTTFT.computePercentiles()
	report.LaterTurnTTFT.computePercentiles()
	report.TimePerToken.computePercentiles()
	report.EndToEnd.computePercentiles()
	if report.DurationNS > 0 {
		r.addThroughput(&report)
	}
	return report
}

// addRequest counts one request, and adds it to each latency that it has or failed to reach.
func (l *LevelReport) addRequest(result *Result) {
	failed := result.Failure != nil
	l.Requests++
	if failed {
		l.Failed++
	}
	l.EndToEnd.add(result.Ended, failed)

	ttft := &l.FirstTurnTTFT
	if result.Turn > 0 {
		ttft = &l.LaterTurnTTFT
	}
	if result.FirstToken > 0 || failed {
		ttft.add(result.FirstToken, result.FirstToken == 0)
	}

	tpot, hasTPOT := result.timePerToken()
	if failed {
		hasTPOT = result.wantedOutputTokens > 1 // An answer of one token would not have had a TPOT anyway.
	}
	if hasTPOT {
		l.TimePerToken.add(tpot, failed)
	}
}

// tokenTotals adds up the token counts of a level's successful requests.
type tokenTotals struct {
	// Each of these is known only if it is known for every request.
	prompt, output, cached Count
	// acceptedDrafts is known if any request reported it.
	acceptedDrafts Count
}

// sumTokens adds up the token counts that the server reported.
func (r *levelRun) sumTokens() tokenTotals {
	totals := tokenTotals{prompt: Count{Known: true}, output: Count{Known: true}, cached: Count{Known: r.reportsCache}}
	for _, result := range r.results {
		if result.Failure != nil {
			continue
		}
		totals.prompt.add(result.PromptTokens)
		totals.output.add(result.OutputTokens)
		// Servers leave out a cached count of 0, so a missing one is unknown only if we may have rejected it.
		if result.CachedTokens.Known || result.impossibleUsage != "" {
			totals.cached.add(result.CachedTokens)
		}
		if result.acceptedDrafts.Known {
			totals.acceptedDrafts.Known = true
			totals.acceptedDrafts.Value += result.acceptedDrafts.Value
		}
	}
	return totals
}

// addThroughput sets the request and token rates, the cache hit rate and the acceptance length.
func (r *levelRun) addThroughput(report *LevelReport) {
	seconds := time.Duration(report.DurationNS).Seconds()
	report.RequestsPerSecond = float64(report.Requests-report.Failed) / seconds
	totals := r.sumTokens()
	if totals.prompt.Known {
		report.PromptTokens = &totals.prompt.Value
		report.PromptTokensPerSecond = new(float64(totals.prompt.Value) / seconds)
	}
	if totals.output.Known {
		report.OutputTokens = &totals.output.Value
		report.OutputTokensPerSecond = new(float64(totals.output.Value) / seconds)
	}
	report.CacheHitRate = r.hitRateFromMetrics()
	if totals.cached.Known && totals.prompt.Known && totals.prompt.Value > 0 {
		report.CacheHitRate = new(float64(totals.cached.Value) / float64(totals.prompt.Value))
	}
	report.AcceptanceLength = r.acceptanceLength(totals)
}

// acceptanceLength returns the mean tokens per step of speculative decoding, or nil if the server does not say.
// Each step yields one token of its own, beside the draft tokens that it accepts.
func (r *levelRun) acceptanceLength(totals tokenTotals) *float64 {
	steps := totals.output.Value - totals.acceptedDrafts.Value
	if totals.acceptedDrafts.Known && totals.output.Known && steps > 0 {
		return new(float64(totals.output.Value) / float64(steps))
	}
	if perStep := r.growthRatio(engines.AcceptedDraftTokens, engines.Drafts); perStep != nil {
		return new(1 + *perStep)
	}
	if gauge := r.metricsAfter[engines.AcceptanceLength]; gauge >= 1 {
		return &gauge
	}
	return nil
}
