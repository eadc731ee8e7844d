package load

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

const (
	// minNotableLag is the p99 delay in sending from which the client itself is part of the measurement.
	minNotableLag = 20 * time.Millisecond
	// minHarmfulShare is the share of a level's answers or tokens that a problem must affect to be a warning.
	// A smaller share hardly moves any figure, so the finding is only info.
	minHarmfulShare = 0.05
)

// These are the ids of the findings that say why a benchmark's figures may mislead.
var (
	warmUpFailed = finding.Register("warm-up-failed", "bench",
		"A request failed before the load began, so prompt sizes may rest on a guess.")
	requestsUnfinished = finding.Register("requests-unfinished", "bench",
		"Ctrl-C ended requests that were under way. They tend to be the slowest, and are in no figure.")
	concurrencyUnreached = finding.Register("concurrency-unreached", "bench",
		"A level had fewer requests or prompts than clients, so it never reached its concurrency.")
	notDrained = finding.Register("not-drained", "bench",
		"The server was still running other requests when a level began.")
	drainUnknown = finding.Register("drain-unknown", "bench",
		"The server's `/metrics` did not say whether it was idle when a level began.")
	coldCacheHit = finding.Register("cold-cache-hit", "bench",
		"Prompts that should be cold hit the prefix cache, by `cached_tokens` or, in an all-cold level, by `/metrics`.")
	cacheUnverified = finding.Register("cache-unverified", "bench",
		"Nothing tells whether prompts that should be cold hit the prefix cache.")
	promptsRepeated = finding.Register("prompts-repeated", "bench",
		"Your prompts ran out, or an earlier level sent them, so the prefix cache could serve them.")
	emptyAnswers = finding.Register("empty-answers", "bench",
		"Answers had no text, so they have no TTFT or TPOT.")
	unstreamedAnswers = finding.Register("unstreamed-answers", "bench",
		"Answers came all at once, as through a buffering proxy, so TTFT is too long and TPOT is unknown.")
	usageImpossible = finding.Register("usage-impossible", "bench",
		"The server gave token counts that cannot be true.")
	usageMissing = finding.Register("usage-missing", "bench",
		"The server gave no final token counts. Chunks are never counted in their place.")
	shortAnswers = finding.Register("short-answers", "bench",
		"Answers had fewer tokens than were requested, so the load was lighter than intended.")
	promptSize = finding.Register("prompt-size", "bench",
		"The prompts' token counts were more than 10% from the requested size.")
	clientLag = finding.Register("client-lag", "bench",
		"The client sent one request in a hundred at least 20 ms late.")
	serverPreempted = finding.Register("preemptions", "bench",
		"The server's KV cache filled during a level, and it preempted requests.")
)

// validityCheck looks in each level for one reason why its figures may mislead.
type validityCheck struct {
	id       string
	severity finding.Severity
	summary  string
	advice   string
	// evidence describes how a level shows the problem. It returns "" if the level does not have it.
	evidence func(*levelRun) string
	// affectedShare, if set, returns the share of a level's answers or tokens that the problem affects.
	// The finding is only info unless that reaches minHarmfulShare in some level.
	affectedShare func(*levelRun, *LevelReport) float64
}

// findings runs every validity check. levels[i] is the summary of runs[i].
func (s *Session) findings(runs []*levelRun, levels []LevelReport) []finding.Finding {
	findings := []finding.Finding{}
	if s.warmUpFailure != nil {
		findings = append(findings, finding.Finding{
			ID:       warmUpFailed,
			Severity: finding.Warning,
			Summary:  "A request failed before the load began.",
			Evidence: []finding.Evidence{{Text: collapseSpaces(s.warmUpFailure.Error())}},
			Advice: "Prompt sizes may rest on a guess. If the server refuses one of the request's fields, " +
				`remove it with --extra-body '{"FIELD": null}'.`,
		})
	}
	for _, check := range validityChecks(runs) {
		if result := check.run(runs, levels); len(result.Evidence) > 0 {
			findings = append(findings, result)
		}
	}
	return findings
}

// run returns the check's finding, with one piece of evidence for each level that has the problem.
func (c validityCheck) run(runs []*levelRun, levels []LevelReport) finding.Finding {
	result := finding.Finding{ID: c.id, Severity: finding.Info, Summary: c.summary, Advice: c.advice}
	for i, run := range runs {
		text := c.evidence(run)
		if text == "" {
			continue
		}
		result.Evidence = append(result.Evidence, finding.Evidence{Text: run.level.String() + ": " + text})
		if c.affectedShare == nil || c.affectedShare(run, &levels[i]) >= minHarmfulShare {
			result.Severity = c.severity
		}
	}
	return result
}

// validityChecks returns the checks in the order in which their findings are reported.
func validityChecks(runs []*levelRun) []validityCheck {
	return []validityCheck{{
		id:       finding.RequestsFailed,
		severity: finding.Error,
		summary:  "Requests failed.",
		advice: "A failed request adds nothing to the throughput, and ranks as the slowest in the percentiles. " +
			"It keeps its TTFT if its first token came.",
		evidence: (*levelRun).describeFailures,
	}, {
		id:       requestsUnfinished,
		severity: finding.Warning,
		summary:  "The run was interrupted, and the figures lack the requests that were under way.",
		advice:   "Those tend to be the slowest. If they hang, pass a shorter --timeout, which counts them as failed.",
		evidence: (*levelRun).describeUnfinished,
	}, {
		id:       concurrencyUnreached,
		severity: finding.Warning,
		summary:  "A level had fewer requests than clients, so it never reached its concurrency.",
		advice:   "Raise --requests or give more prompts, to several for each client, or pass only --duration.",
		evidence: (*levelRun).describeTooFewRequests,
	}, {
		id:       notDrained,
		severity: finding.Warning,
		summary:  "The server was still busy when a level began, so that level measures more than this load.",
		advice: "Requests may be left from an earlier run, or come from other clients. " +
			"Wait, raise --drain-timeout, or restart the server.",
		evidence: (*levelRun).describeLeftoverRequests,
	}, {
		id:            coldCacheHit,
		severity:      finding.Warning,
		summary:       "Requests that should be cold were served partly from the prefix cache.",
		advice:        coldHitAdvice(runs),
		evidence:      func(r *levelRun) string { return r.coldHits().evidence },
		affectedShare: func(r *levelRun, _ *LevelReport) float64 { return r.coldHits().share },
	}, {
		id:            emptyAnswers,
		severity:      finding.Warning,
		summary:       "Answers held no text, so they are missing from TTFT and TPOT.",
		advice:        "The model may have stopped at once, or written only special tokens, which servers leave out.",
		evidence:      func(r *levelRun) string { return r.describeAnswers(isEmpty) },
		affectedShare: func(r *levelRun, _ *LevelReport) float64 { return r.shareOfAnswers(isEmpty) },
	}, {
		id:            unstreamedAnswers,
		severity:      finding.Warning,
		summary:       "Answers came all at once, so their TTFT is really the time to their last token.",
		advice:        unstreamedAdvice(runs),
		evidence:      func(r *levelRun) string { return r.describeAnswers(cameAtOnce) },
		affectedShare: func(r *levelRun, _ *LevelReport) float64 { return r.bufferedShare() },
	}, {
		id:       usageImpossible,
		severity: finding.Error,
		summary:  "The server gave token counts that cannot be true, so the figures that need them are unknown.",
		advice: "The server or its gateway miscounts, or ignores max_tokens. " +
			"Run against the engine itself to see which.",
		evidence: (*levelRun).describeImpossibleUsage,
	}, {
		id:       usageMissing,
		severity: finding.Warning,
		summary:  "The server gave no token counts, so token throughput is unknown.",
		advice: "A chunk may hold several tokens, so chunks are not counted instead. " +
			"The server must support stream_options.include_usage.",
		evidence: func(r *levelRun) string { return r.describeAnswers(lacksUsage) },
	}, {
		id:            shortAnswers,
		severity:      finding.Warning,
		summary:       "Answers ended before the requested length, which makes the load lighter than intended.",
		advice:        "The server may not support ignore_eos, or may cap its context.",
		evidence:      func(r *levelRun) string { return r.describeAnswers(endedEarly) },
		affectedShare: func(r *levelRun, _ *LevelReport) float64 { return r.missingOutputShare() },
	}, {
		id:       promptSize,
		severity: finding.Warning,
		summary:  "Prompts were more than 10% from the requested size.",
		advice:   "The server may truncate them, or the requested size may be smaller than its chat template.",
		evidence: (*levelRun).describeWrongPromptSizes,
	}, {
		id:       promptsRepeated,
		severity: finding.Warning,
		summary:  "Prompts were sent more than once, so the prefix cache can serve them.",
		advice: "Each level begins at the first prompt, and starts over if they run out. " +
			"Pass --cold, or run one level with enough prompts.",
		evidence:      func(r *levelRun) string { return r.describeAnswers(isRepeated) },
		affectedShare: repeatedPromptShare,
	}, {
		id:       clientLag,
		severity: finding.Warning,
		summary:  "This client sent requests late, and their latencies include that delay.",
		advice:   "Give the client a core of its own, or lower the rate.",
		evidence: (*levelRun).describeClientLag,
	}, {
		id:       serverPreempted,
		severity: finding.Info,
		summary:  "The server's KV cache filled, and it preempted requests.",
		advice:   "Beyond this load, the server computes the same tokens again.",
		evidence: (*levelRun).describePreemptions,
	}, {
		id:       drainUnknown,
		severity: finding.Info,
		summary:  "It is unknown whether the server was idle before a level.",
		advice: "SGLang needs --enable-metrics, llama.cpp --metrics, and MindIE MIES_SERVICE_MONITOR_MODE=1. " +
			"If the metrics are on another host or port, pass --metrics-url.",
		evidence: (*levelRun).describeMetricsError,
	}, {
		id:       cacheUnverified,
		severity: finding.Info,
		summary:  "No answer had a usable cached_tokens, so either there were no hits or the server reports none.",
		advice: "vLLM needs --enable-prompt-tokens-details, and SGLang --enable-cache-report. " +
			"Both leave out a count of 0.",
		evidence: (*levelRun).describeUnverifiedColdPrompts,
	}}
}

// countAnswers returns how many of the successful requests match, and how many succeeded.
func (r *levelRun) countAnswers(matches func(*Result) bool) (matching, total int64) {
	for i := range r.results {
		if r.results[i].Failure != nil {
			continue
		}
		total++
		if matches(&r.results[i]) {
			matching++
		}
	}
	return matching, total
}

// describeAnswers returns "3 of 8 answers" for the successful requests that match, or "" if none does.
func (r *levelRun) describeAnswers(matches func(*Result) bool) string {
	matching, total := r.countAnswers(matches)
	if matching == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d answers", matching, total)
}

// shareOfAnswers returns the share of the successful requests that match.
func (r *levelRun) shareOfAnswers(matches func(*Result) bool) float64 {
	return stats.Share(r.countAnswers(matches))
}

// isEmpty reports whether an answer had no text, reasoning or tool call.
func isEmpty(result *Result) bool { return result.FirstToken == 0 }

// isRepeated reports whether a request's prompt had been sent before.
func isRepeated(result *Result) bool { return result.repeated }

// lacksUsage reports whether the server left out a token count. A count that it gave wrongly is another finding.
func lacksUsage(result *Result) bool {
	hasBothCounts := result.OutputTokens.Known && result.PromptTokens.Known
	return !hasBothCounts && result.impossibleUsage == ""
}

// endedEarly reports whether the answer to a generated prompt has fewer tokens than were requested.
// The answer to a user's own prompt may end wherever the model stops.
func endedEarly(result *Result) bool {
	isGenerated := result.wantedPromptTokens > 0
	return isGenerated && result.OutputTokens.Known && result.OutputTokens.Value < int64(result.wantedOutputTokens)
}

// missingOutputShare returns the share of the requested output tokens that successful requests did not get.
func (r *levelRun) missingOutputShare() float64 {
	var missing, wanted int64
	for _, result := range r.results {
		if result.Failure == nil && result.OutputTokens.Known {
			missing += max(int64(result.wantedOutputTokens)-result.OutputTokens.Value, 0)
			wanted += int64(result.wantedOutputTokens)
		}
	}
	return stats.Share(missing, wanted)
}

// repeatedPromptShare returns the level's cache hit rate or, if that is unknown, its share of repeated prompts.
func repeatedPromptShare(r *levelRun, report *LevelReport) float64 {
	if report.CacheHitRate != nil {
		return *report.CacheHitRate
	}
	return r.shareOfAnswers(isRepeated)
}

// describeFailures says how many requests failed, or returns "" if none did.
func (r *levelRun) describeFailures() string {
	if r.failed == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d", r.failed, len(r.results))
}

// describeLeftoverRequests says how busy the server was when the level began, or returns "" if it was not.
func (r *levelRun) describeLeftoverRequests() string {
	if r.drain.err != nil || r.drain.activeRequests() == 0 {
		return ""
	}
	return fmt.Sprintf("%.0f running and %.0f waiting after %.1f s",
		r.drain.metrics[engines.RequestsRunning], r.drain.metrics[engines.RequestsWaiting], r.drain.waited.Seconds())
}

// describeMetricsError says why /metrics did not show whether the server was idle, or returns "" if it did.
func (r *levelRun) describeMetricsError() string {
	if r.drain.err == nil {
		return ""
	}
	return fmt.Sprintf("/metrics: %.200s", collapseSpaces(r.drain.err.Error()))
}

// describeUnfinished says how many requests an interruption cut short, or returns "" if there were none.
func (r *levelRun) describeUnfinished() string {
	if len(r.unfinished) == 0 {
		return ""
	}
	var longest time.Duration
	withoutToken := 0
	for _, result := range r.unfinished {
		longest = max(longest, result.Ended)
		if result.FirstToken == 0 {
			withoutToken++
		}
	}
	return fmt.Sprintf("%d under way for up to %s, %d with no token yet",
		len(r.unfinished), format.Duration(int64(longest)), withoutToken)
}

// describeTooFewRequests gives the level's number of requests if that is below its concurrency, and otherwise "".
func (r *levelRun) describeTooFewRequests() string {
	if r.level.Concurrency <= r.requestLimit() {
		return ""
	}
	return fmt.Sprintf("only %d in all", r.requestLimit())
}

// describeImpossibleUsage counts the answers with impossible token counts and quotes the first, or returns "".
func (r *levelRun) describeImpossibleUsage() string {
	example := ""
	answers := r.describeAnswers(func(result *Result) bool {
		example = cmp.Or(example, result.impossibleUsage)
		return result.impossibleUsage != ""
	})
	if answers == "" {
		return ""
	}
	return answers + "; in the first, " + example
}

// describeWrongPromptSizes compares the generated first turns' token counts with the requested sizes.
// It returns "" if they are close.
func (r *levelRun) describeWrongPromptSizes() string {
	const (
		// maxErrorShare allows for estimating sizes without the server's tokenizer.
		maxErrorShare = 0.1
		// maxPrefixNoise is how many tokens a prompt's random prefix can vary by.
		maxPrefixNoise = 8
	)
	var wanted, got, prompts int64
	for _, result := range r.results {
		isGeneratedFirstTurn := result.Turn == 0 && result.wantedPromptTokens > 0
		if result.Failure == nil && isGeneratedFirstTurn && result.PromptTokens.Known {
			wanted += int64(result.wantedPromptTokens)
			got += result.PromptTokens.Value
			prompts++
		}
	}
	difference := stats.Abs(wanted - got)
	if stats.Share(difference, wanted) <= maxErrorShare || difference <= maxPrefixNoise*prompts {
		return ""
	}
	return fmt.Sprintf("%s tokens in all, where %s were requested", format.Count(got), format.Count(wanted))
}

// describeClientLag gives the p99 delay in sending requests, or returns "" if it is below minNotableLag.
func (r *levelRun) describeClientLag() string {
	var delays []time.Duration
	for _, result := range r.results {
		delays = append(delays, result.Sent)
	}
	slices.Sort(delays)
	if len(delays) > 1 {
		// In a short level the p99 is the longest delay, and one stall should not make a warning.
		delays = delays[:len(delays)-1]
	}
	p99 := stats.Percentile(delays, 0.99)
	if p99 < minNotableLag {
		return ""
	}
	return "by " + format.Duration(int64(p99)) + " at p99"
}

// describePreemptions says how often the server preempted a request during the level, or returns "".
func (r *levelRun) describePreemptions() string {
	count, known := r.growth(engines.Preemptions)
	if !known || count <= 0 {
		return ""
	}
	return format.CountOf(int64(count), "time", "times")
}
