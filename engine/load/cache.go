package load

import (
	"cmp"
	"fmt"
	"slices"
)

// countedHitRate is the level's by the server's counters, which other clients move too. It is nil if they show more
// hits than tokens, as when the two are counted at different moments of other clients' requests.
func (r *levelRun) countedHitRate() *float64 {
	before := r.drain.metrics
	rate := cmp.Or(r.after.ratio(before, cacheHits, cacheQueries), r.after.ratio(before, cachedTokens, promptTokens))
	if rate != nil && *rate > 1 {
		return nil
	}
	return rate
}

// allCold reports whether any hit that /metrics shows was a cold request's.
func (r *levelRun) allCold() bool {
	return len(r.results) > 0 && !slices.ContainsFunc(r.results, func(result Result) bool { return !result.cold })
}

// coldHits returns the share of the cold prompts' tokens that were cached, and how we know. With no hit, that is "".
func (r *levelRun) coldHits() (share float64, evidence string) {
	if r.reportsCache {
		return r.reportedColdHits()
	}
	rate := r.countedHitRate()
	switch rise, _ := r.after.growth(r.drain.metrics, hitRateGauge); {
	case !r.allCold():
	case rate != nil && *rate > 0:
		return *rate, percent(*rate) + " of the prompts' tokens, by /metrics"
	case rate == nil && rise > 0 && r.after[hitRateGauge] <= 1: // it is not over this level, so only a rise tells
		return r.after[hitRateGauge], "the hit rate in /metrics rose to " + percent(r.after[hitRateGauge])
	}
	return 0, ""
}

func (r *levelRun) reportedColdHits() (share float64, evidence string) {
	var most, cached, sent int64
	answers := r.share(func(result *Result) bool {
		if result.cold {
			hits := result.CachedTokens.Value
			most, cached, sent = max(
				most,
				hits,
			), cached+hits, sent+max(
				result.PromptTokens.or(int64(result.intended)),
				hits,
			)
		}
		return result.cold && result.CachedTokens.Value > 0
	})
	if answers == "" {
		return 0, ""
	}
	share = float64(cached) / float64(sent)
	return share, fmt.Sprintf("%s, by up to %d tokens and %s in all", answers, most, percent(share))
}

func coldHitAdvice(runs []*levelRun) string {
	const cause = "Each begins with a unique word, so the server puts something before it, such as a start token, a chat template or tools. "
	if slices.ContainsFunc(runs, func(r *levelRun) bool { share, _ := r.coldHits(); return share >= harmlessShare }) {
		return cause + "This much makes first tokens and prompt rates look better than cold. Use longer prompts or --api completions, or turn the prefix cache off."
	}
	return cause + "So few tokens do no harm."
}

func cacheUnverified(r *levelRun, _ *LevelReport) string {
	if _, hits := r.coldHits(); r.reportsCache || hits != "" || r.allCold() && r.countedHitRate() != nil {
		return ""
	}
	return r.share(func(result *Result) bool { return result.cold })
}
