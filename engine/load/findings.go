package load

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// Sending this late, in one request of a hundred, means that the client is part of the measurement.
const notableLag = 20 * time.Millisecond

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

// share describes the whole answers that match, if there are any.
func (r *levelRun) share(matches func(*Result) bool) string {
	some, all := 0, 0
	for i := range r.results {
		if result := &r.results[i]; result.Failure == nil {
			if all++; matches(result) {
				some++
			}
		}
	}
	if some == 0 {
		return ""
	}
	return fmt.Sprintf("%d of %d answers", some, all)
}

func (s *Session) findings(runs []*levelRun, levels []LevelReport, reportsCache bool) []Finding {
	findings := []Finding{}
	if s.warmUp != nil {
		findings = append(findings, Finding{
			ID: "warm-up-failed", Severity: "warning", Summary: "a request failed before the load began",
			Evidence: []Evidence{{s.warmUp.Error()}}, Advice: "Prompt sizes may rest on a guess. If the server refuses one of our fields, remove it with --extra-body '{\"FIELD\": null}'.",
		})
	}
	for _, d := range s.doubts(reportsCache) {
		var evidence []Evidence
		for i, r := range runs {
			if text := d.check(r, &levels[i]); text != "" {
				evidence = append(evidence, Evidence{r.level.String() + ": " + text})
			}
		}
		if len(evidence) > 0 {
			findings = append(findings, Finding{d.id, d.severity, d.summary, evidence, d.advice})
		}
	}
	return findings
}

func (s *Session) doubts(reportsCache bool) []doubt {
	return []doubt{
		{"requests-failed", "error", "requests failed", "Each ranks as the slowest in the percentiles, and adds nothing to the rates.", failures},
		{
			"not-drained", "warning", "the server was still busy when a level began, so that level measures more than our load",
			"Requests may be left from an earlier run, or come from other clients. Wait, raise --drain-timeout, or restart the server.", leftOver,
		},
		{
			"cold-cache-hit", "warning", "requests that should be cold were served partly from the cache",
			"Each begins with a unique word, so the server puts something before it. A few tokens are its chat template or start token, and do no harm.", coldHits,
		},
		{
			"usage-missing", "warning", "the server gave no token counts, so token rates are unknown",
			"A chunk may hold several tokens, so chunks are not counted instead. The server must support stream_options.include_usage.",
			func(r *levelRun, _ *LevelReport) string {
				return r.share(func(result *Result) bool { return !result.OutputTokens.Known || !result.PromptTokens.Known })
			},
		},
		{
			"short-answers", "warning", "answers ended before their length, which makes the load lighter than asked", "The server may not support ignore_eos, or may cap its context.",
			func(r *levelRun, _ *LevelReport) string {
				return r.share(func(result *Result) bool {
					return result.intended > 0 && result.OutputTokens.Known && result.OutputTokens.Value < int64(result.wanted)
				})
			},
		},
		{"prompt-size", "warning", "prompts were over 10% from the size asked for", "The server may cut them, or the size may be less than its template's.", wrongSizes},
		{
			"prompts-repeated", "warning", "prompts were sent more than once, so a cache can serve them", "Give more prompts, or pass --cold.",
			func(r *levelRun, _ *LevelReport) string {
				return r.share(func(result *Result) bool { return result.repeated })
			},
		},
		{"client-lag", "warning", "this client sent requests late; their times include that", "Give it a core of its own, or lower the rate.", lag},
		{"preemptions", "info", "the server's KV cache filled, and it preempted requests", "Beyond this load, it computes the same tokens again.", preempted},
		{
			"drain-unknown", "info", "whether the server was idle before a level is unknown", "SGLang needs --enable-metrics, and llama.cpp --metrics. Behind a router, pass --metrics-url.",
			func(r *levelRun, _ *LevelReport) string {
				if r.drain.unknown == nil {
					return ""
				}
				return fmt.Sprintf("/metrics: %.200s", strings.Join(strings.Fields(r.drain.unknown.Error()), " "))
			},
		},
		{
			"cache-unverified", "info", "no answer had cached_tokens, which means either no hits or no reporting",
			"vLLM needs --enable-prompt-tokens-details, and SGLang --enable-cache-report. Both leave out a count of 0.",
			func(r *levelRun, _ *LevelReport) string {
				return r.share(func(result *Result) bool { return result.cold && !reportsCache })
			},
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
	return fmt.Sprintf("%.0f running and %.0f waiting after %.1f s", r.drain.metrics[running], r.drain.metrics[waiting], r.drain.waited.Seconds())
}

func coldHits(r *levelRun, _ *LevelReport) string {
	var most int64
	text := r.share(func(result *Result) bool {
		if result.cold {
			most = max(most, result.CachedTokens.Value)
		}
		return result.cold && result.CachedTokens.Value > 0
	})
	if text == "" {
		return ""
	}
	return fmt.Sprintf("%s, by up to %d tokens", text, most)
}

func wrongSizes(r *levelRun, _ *LevelReport) string {
	var asked, got int64
	for _, result := range r.results {
		if result.Turn == 0 && result.intended > 0 && result.PromptTokens.Known {
			asked, got = asked+int64(result.intended), got+result.PromptTokens.Value
		}
	}
	if 10*max(asked-got, got-asked) <= asked {
		return ""
	}
	return fmt.Sprintf("%s tokens in all, for %s", itoa(got), itoa(asked))
}

func lag(r *levelRun, _ *LevelReport) string {
	var delays []time.Duration
	for _, result := range r.results {
		delays = append(delays, result.Sent)
	}
	if slices.Sort(delays); len(delays) == 0 || delays[(len(delays)-1)*99/100] < notableLag {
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
