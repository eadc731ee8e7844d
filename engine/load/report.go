package load

import (
	"cmp"
	"slices"
	"time"
)

// Report is what `kernelight bench` prints. A nil figure is unknown.
type Report struct {
	Model       string        `json:"model"`
	Route       string        `json:"route"`
	Interrupted bool          `json:"interrupted"`
	Levels      []LevelReport `json:"levels"`
	Findings    []Finding     `json:"findings"`
}

// LevelReport is one level's figures.
type LevelReport struct {
	Concurrency *int     `json:"concurrency"`
	Rate        *float64 `json:"rate"`
	OfferedRate *float64 `json:"offered_rate"` // the arrivals that were made, a second
	Drained     *bool    `json:"drained"`      // before it began
	Requests    int      `json:"requests"`
	Failed      int      `json:"failed"`
	Unfinished  int      `json:"unfinished"` // under way at an interruption, and not among the Requests
	DurationNS  int64    `json:"duration_ns"`

	FirstTurnTTFT Latency `json:"ttft_first_turn"`
	LaterTurnTTFT Latency `json:"ttft_later_turns"`
	TimePerToken  Latency `json:"time_per_token"`
	EndToEnd      Latency `json:"end_to_end"`

	// Rates count whole answers only, over the level's time and the wait for its last answer.
	RequestsPerSecond     float64  `json:"requests_per_s"`
	PromptTokens          *int64   `json:"prompt_tokens"`
	OutputTokens          *int64   `json:"output_tokens"`
	PromptTokensPerSecond *float64 `json:"prompt_tokens_per_s"`
	OutputTokensPerSecond *float64 `json:"output_tokens_per_s"`
	CacheHitRate          *float64 `json:"cache_hit_rate"`
	AcceptanceLength      *float64 `json:"acceptance_length"`

	Errors []ErrorCount `json:"errors"`

	level Level
}

// Latency ranks as the slowest a request that failed before it had this time. A percentile that falls on one is nil.
type Latency struct {
	Count  int    `json:"count"` // with the failed
	Failed int    `json:"failed"`
	P50NS  *int64 `json:"p50_ns"`
	P90NS  *int64 `json:"p90_ns"`
	P99NS  *int64 `json:"p99_ns"`

	times []time.Duration
}

func (l *Latency) add(value time.Duration, failed bool) {
	l.Count++
	if failed {
		l.Failed++
	} else {
		l.times = append(l.times, value)
	}
}

// rank finds each percentile as the nearest rank, so it is a time that was measured.
func (l *Latency) rank() {
	slices.Sort(l.times)
	at := func(percent int) *int64 {
		if rank := (l.Count*percent + 99) / 100; rank > 0 && rank <= len(l.times) {
			return new(int64(l.times[rank-1]))
		}
		return nil
	}
	l.P50NS, l.P90NS, l.P99NS = at(50), at(90), at(99)
	l.times = nil
}

func (r *levelRun) summarize() LevelReport {
	report := LevelReport{
		level:      r.level,
		Unfinished: len(r.unfinished),
		DurationNS: int64(r.lasted),
		Errors:     countErrors(r.results),
	}
	if r.level.Concurrency > 0 {
		report.Concurrency = &r.level.Concurrency
	} else {
		report.Rate = &r.level.Rate
	}
	if r.drain.unknown == nil {
		report.Drained = new(r.drain.left() == 0)
	}
	if r.arrivalSpan > 0 {
		report.OfferedRate = new(float64(r.arrivals) / r.arrivalSpan.Seconds())
	}
	for i := range r.results {
		report.add(&r.results[i])
		report.DurationNS = max(report.DurationNS, int64(r.results[i].Due.Sub(r.began)+r.results[i].Ended))
	}
	for _, latency := range []*Latency{&report.FirstTurnTTFT, &report.LaterTurnTTFT, &report.TimePerToken, &report.EndToEnd} {
		latency.rank()
	}
	if report.DurationNS > 0 {
		r.addRates(&report)
	}
	return report
}

func (l *LevelReport) add(result *Result) {
	failed := result.Failure != nil
	l.Requests++
	l.EndToEnd.add(result.Ended, failed)
	ttft := &l.FirstTurnTTFT
	if result.Turn > 0 {
		ttft = &l.LaterTurnTTFT
	}
	if result.FirstToken > 0 || failed {
		ttft.add(result.FirstToken, result.FirstToken == 0)
	}
	perToken, timed := result.timePerToken()
	if failed && result.wanted > 1 || !failed && timed {
		l.TimePerToken.add(perToken, failed)
	}
	if failed {
		l.Failed++
	}
}

func (r *levelRun) addRates(report *LevelReport) {
	seconds := time.Duration(report.DurationNS).Seconds()
	report.RequestsPerSecond = float64(report.Requests-report.Failed) / seconds
	var prompt, output, cached, accepted int64
	promptKnown, outputKnown, cacheKnown, drafted := true, true, r.reportsCache, false
	for _, result := range r.results {
		if result.Failure == nil {
			promptKnown = promptKnown && result.PromptTokens.Known
			outputKnown = outputKnown && result.OutputTokens.Known
			// Servers leave out a count of 0, but one that was refused is unknown.
			cacheKnown = cacheKnown && (result.CachedTokens.Known || result.impossibleUsage == "")
			drafted = drafted || result.acceptedDrafts.Known
			prompt, output = prompt+result.PromptTokens.Value, output+result.OutputTokens.Value
			cached, accepted = cached+result.CachedTokens.Value, accepted+result.acceptedDrafts.Value
		}
	}
	if promptKnown {
		report.PromptTokens, report.PromptTokensPerSecond = &prompt, new(float64(prompt)/seconds)
	}
	if outputKnown {
		report.OutputTokens, report.OutputTokensPerSecond = &output, new(float64(output)/seconds)
	}
	report.CacheHitRate = r.countedHitRate()
	if cacheKnown && promptKnown && prompt > 0 {
		report.CacheHitRate = new(float64(cached) / float64(prompt))
	}
	// Each step yields one token of its own, beside the drafts that it accepts.
	switch perDraft := r.after.ratio(r.drain.metrics, acceptedDraftTokens, drafts); {
	case drafted && outputKnown && output > accepted:
		report.AcceptanceLength = new(float64(output) / float64(output-accepted))
	case perDraft != nil:
		report.AcceptanceLength = new(1 + *perDraft)
	case r.after[acceptanceLength] >= 1:
		report.AcceptanceLength = new(r.after[acceptanceLength])
	}
}

// Level returns the load that it reports on.
func (l LevelReport) Level() Level {
	return Level{*cmp.Or(l.Concurrency, new(0)), *cmp.Or(l.Rate, new(0.0))}
}
