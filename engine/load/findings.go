package load

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Sending this late, in one request of a hundred, means that the client is part of the measurement.
const notableLag = 20 * time.Millisecond

// What touches less than this share of a level's answers or tokens hardly moves a figure, and is only info.
const harmlessShare = 0.05

// Finding is a reason to doubt the figures, in the form of `analyze`'s.
type Finding struct {
	ID       string     `json:"id"`
	Severity string     `json:"severity"`
	Summary  string     `json:"summary"`
	Evidence []Evidence `json:"evidence"`
	Advice   string     `json:"advice"`
}

// Evidence is one level's part in a finding.
type Evidence struct {
	Text string `json:"text"`
}

// A doubt returns what a level shows of it, or "".
type doubt struct {
	id, severity, summary, advice string
	check                         func(*levelRun, *LevelReport) string
}

// count returns how many of the whole answers match, and how many there are.
func (r *levelRun) count(matches func(*Result) bool) (some, all int64) {
	for i := range r.results {
		if r.results[i].Failure != nil {
			continue
		}
		all++
		if matches(&r.results[i]) {
			some++
		}
	}
	return some, all
}

// share describes the whole answers that match, if there are any.
func (r *levelRun) share(matches func(*Result) bool) string {
	some, all := r.count(matches)
	if some == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d answers", some, all)
}

func (s *Session) findings(runs []*levelRun, levels []LevelReport) []Finding {
	findings := []Finding{}
	if s.warmUp != nil {
		findings = append(findings, Finding{
			ID:       "warm-up-failed",
			Severity: "warning",
			Summary:  "a request failed before the load began",
			Evidence: []Evidence{
				{s.warmUp.Error()},
			},
			Advice: "Prompt sizes may rest on a guess. If the server refuses one of our fields, remove it with --extra-body '{\"FIELD\": null}'.",
		})
	}
	for _, d := range doubts(runs) {
		var evidence []Evidence
		severity := "info"
		for i, r := range runs {
			text := d.check(r, &levels[i])
			if text == "" {
				continue
			}
			evidence = append(evidence, Evidence{r.level.String() + ": " + text})
			if extentOf(d.id, r, &levels[i]) >= harmlessShare {
				severity = d.severity
			}
		}
		if len(evidence) > 0 {
			findings = append(findings, Finding{d.id, severity, d.summary, evidence, d.advice})
		}
	}
	return findings
}

// extentOf returns the share of a level's answers or tokens that a finding touches, or 1 if any of it matters.
func extentOf(id string, r *levelRun, l *LevelReport) float64 {
	var some, all int64
	switch id {
	case "cold-cache-hit":
		share, _ := r.coldHits()
		return share
	case "empty-answers":
		some, all = r.count(isEmpty)
	case "unstreamed-answers":
		some, all = r.count(cameAtOnce)
	case "prompts-repeated":
		if l.CacheHitRate != nil {
			return *l.CacheHitRate
		}
		some, all = r.count(isRepeated)
	case "short-answers":
		for _, result := range r.results {
			if result.Failure == nil && result.OutputTokens.Known {
				some += max(int64(result.wanted)-result.OutputTokens.Value, 0)
				all += int64(result.wanted)
			}
		}
	default:
		return 1
	}
	return float64(some) / float64(all)
}

func isEmpty(result *Result) bool    { return result.FirstToken == 0 }
func isRepeated(result *Result) bool { return result.repeated }

func doubts(runs []*levelRun) []doubt {
	return []doubt{
		{
			"requests-failed",
			"error",
			"requests failed",
			"Each adds nothing to the rates, and ranks as the slowest in the percentiles, except for a first token that did come.",
			failures,
		},
		{
			"requests-unfinished",
			"warning",
			"the run was interrupted, and the figures lack the requests that were under way",
			"Those tend to be the slowest. If they hang, pass a shorter --timeout, which counts them as failed.",
			unfinished,
		},
		{
			"concurrency-unreached",
			"warning",
			"a level had fewer requests than clients, so its load was lighter than its name",
			"Raise --requests or give more prompts, to several for each client, or pass only --duration.",
			fewerThanClients,
		},
		{
			"not-drained",
			"warning",
			"the server was still busy when a level began, so that level measures more than our load",
			"Requests may be left from an earlier run, or come from other clients. Wait, raise --drain-timeout, or restart the server.",
			leftOver,
		},
		{
			"cold-cache-hit",
			"warning",
			"requests that should be cold were served partly from the cache",
			coldHitAdvice(
				runs,
			),
			func(r *levelRun, _ *LevelReport) string { _, evidence := r.coldHits(); return evidence },
		},
		{
			"empty-answers",
			"warning",
			"answers held no text, so they are missing from time to first token and per token",
			"The model may have stopped at once, or written only special tokens, which servers leave out.",
			func(r *levelRun, _ *LevelReport) string { return r.share(isEmpty) },
		},
		{
			"unstreamed-answers", "warning", "answers came all at once, so their first token is timed as their last",
			"They have no time per token. The server may ignore \"stream\", or a proxy may buffer it.",
			func(r *levelRun, _ *LevelReport) string { return r.share(cameAtOnce) },
		},
		{
			"usage-impossible", "error",
			"the server gave token counts that cannot be true, so figures that need them are unknown",
			"The server or its gateway miscounts, or ignores max_tokens. Run against the engine itself to see which.",
			impossibleUsage,
		},
		{
			"usage-missing",
			"warning",
			"the server gave no token counts, so token rates are unknown",
			"A chunk may hold several tokens, so chunks are not counted instead. The server must support stream_options.include_usage.",
			func(r *levelRun, _ *LevelReport) string {
				return r.share(func(result *Result) bool {
					return result.impossibleUsage == "" && (!result.OutputTokens.Known || !result.PromptTokens.Known)
				})
			},
		},
		{
			"short-answers",
			"warning",
			"answers ended before their length, which makes the load lighter than asked",
			"The server may not support ignore_eos, or may cap its context.",
			func(r *levelRun, _ *LevelReport) string {
				return r.share(func(result *Result) bool {
					return result.intended > 0 && result.OutputTokens.Known &&
						result.OutputTokens.Value < int64(result.wanted)
				})
			},
		},
		{
			"prompt-size",
			"warning",
			"prompts were over 10% from the size asked for",
			"The server may cut them, or the size may be less than its template's.",
			wrongSizes,
		},
		{
			"prompts-repeated",
			"warning",
			"prompts were sent more than once, so a cache can serve them",
			"Each level begins at the first prompt, and starts over if they run out. Pass --cold, or give one level enough prompts.",
			func(r *levelRun, _ *LevelReport) string { return r.share(isRepeated) },
		},
		{
			"client-lag",
			"warning",
			"this client sent requests late; their times include that",
			"Give it a core of its own, or lower the rate.",
			lag,
		},
		{
			"preemptions",
			"info",
			"the server's KV cache filled, and it preempted requests",
			"Beyond this load, it computes the same tokens again.",
			preempted,
		},
		{
			"drain-unknown",
			"info",
			"whether the server was idle before a level is unknown",
			"SGLang needs --enable-metrics, llama.cpp --metrics, and MindIE MIES_SERVICE_MONITOR_MODE=1. If they are on another host or port, pass --metrics-url.",
			func(r *levelRun, _ *LevelReport) string {
				if r.drain.unknown == nil {
					return ""
				}
				return fmt.Sprintf("/metrics: %.200s", strings.Join(strings.Fields(r.drain.unknown.Error()), " "))
			},
		},
		{
			"cache-unverified",
			"info",
			"no answer had a usable cached_tokens, which means either no hits or no reporting",
			"vLLM needs --enable-prompt-tokens-details, and SGLang --enable-cache-report. Both leave out a count of 0.",
			cacheUnverified,
		},
	}
}

func failures(_ *levelRun, l *LevelReport) string {
	if l.Failed == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d", l.Failed, l.Requests)
}

func leftOver(r *levelRun, _ *LevelReport) string {
	if r.drain.unknown != nil || r.drain.left() == 0 {
		return ""
	}
	return fmt.Sprintf(
		"%.0f running and %.0f waiting after %.1f s",
		r.drain.metrics[running],
		r.drain.metrics[waiting],
		r.drain.waited.Seconds(),
	)
}

func unfinished(r *levelRun, _ *LevelReport) string {
	var longest time.Duration
	silent := 0
	for _, result := range r.unfinished {
		longest = max(longest, result.Ended)
		if result.FirstToken == 0 {
			silent++
		}
	}
	if len(r.unfinished) == 0 {
		return ""
	}
	return fmt.Sprintf(
		"%d under way for up to %s, %d with no token yet",
		len(r.unfinished),
		durationText(int64(longest)),
		silent,
	)
}

func fewerThanClients(r *levelRun, _ *LevelReport) string {
	if r.level.Concurrency <= r.limit() {
		return ""
	}
	return fmt.Sprintf("only %d in all", r.limit())
}

func impossibleUsage(r *levelRun, _ *LevelReport) string {
	example := ""
	answers := r.share(func(result *Result) bool {
		example = cmp.Or(example, result.impossibleUsage)
		return result.impossibleUsage != ""
	})
	if answers == "" {
		return ""
	}
	return answers + "; in the first, " + example
}

func wrongSizes(r *levelRun, _ *LevelReport) string {
	const prefixNoise = 8 // The unique prefix of a prompt is random, and varies by up to so many tokens.
	var asked, got, prompts int64
	for _, result := range r.results {
		if result.Failure == nil && result.Turn == 0 && result.intended > 0 && result.PromptTokens.Known {
			asked, got = asked+int64(result.intended), got+result.PromptTokens.Value
			prompts++
		}
	}
	off := max(asked-got, got-asked)
	if 10*off <= asked || off <= prefixNoise*prompts {
		return ""
	}
	return fmt.Sprintf("%s tokens in all, for %s", itoa(got), itoa(asked))
}

func lag(r *levelRun, _ *LevelReport) string {
	var delays []time.Duration
	for _, result := range r.results {
		delays = append(delays, result.Sent)
	}
	slices.Sort(delays)
	if len(delays) == 0 || delays[(len(delays)-1)*99/100] < notableLag {
		return ""
	}
	return "by " + durationText(int64(delays[(len(delays)-1)*99/100])) + " at p99"
}

func preempted(r *levelRun, _ *LevelReport) string {
	if count, known := r.after.growth(r.drain.metrics, preemptions); known && count > 0 {
		return fmt.Sprintf("%.0f times", count)
	}
	return ""
}
