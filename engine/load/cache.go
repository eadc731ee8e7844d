package load

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kernelight/kernelight/internal/engines"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/internal/stats"
)

// coldHitEstimate is how much of the prompts that should be cold came from the prefix cache.
type coldHitEstimate struct {
	// share is the share of those prompts' tokens that were cached.
	share float64
	// evidence says how that is known. It is "" if no hit was seen.
	evidence string
}

// hitRateFromMetrics returns the level's prefix cache hit rate by the server's counters, which also count other
// clients' requests. It returns nil if the counters are missing, or show more hits than tokens. That happens
// when the server counts hits and tokens at different moments of another client's request.
func (r *levelRun) hitRateFromMetrics() *float64 {
	rate := cmp.Or(
		r.growthRatio(engines.PrefixCacheHits, engines.PrefixCacheQueries),
		r.growthRatio(engines.CachedTokens, engines.PromptTokens),
	)
	if rate != nil && *rate > 1 {
		return nil
	}
	return rate
}

// allCold reports whether every request of the level was cold, so that any hit in /metrics was a cold request's.
func (r *levelRun) allCold() bool {
	return len(r.results) > 0 && !slices.ContainsFunc(r.results, func(result Result) bool { return !result.cold })
}

// coldHits estimates the cache hits of cold prompts, from the answers' usage or else from /metrics.
func (r *levelRun) coldHits() coldHitEstimate {
	if r.reportsCache {
		return r.coldHitsFromUsage()
	}
	if !r.allCold() {
		return coldHitEstimate{}
	}
	rate := r.hitRateFromMetrics()
	if rate != nil && *rate > 0 {
		return coldHitEstimate{*rate, format.PrecisePercent(*rate) + " of the prompts' tokens, by /metrics"}
	}
	// The gauge does not cover exactly this level, so only a rise shows that the level had hits.
	rise, _ := r.growth(engines.CacheHitRate)
	gauge := r.metricsAfter[engines.CacheHitRate]
	if rate == nil && rise > 0 && gauge <= 1 {
		return coldHitEstimate{gauge, "the hit rate in /metrics rose to " + format.PrecisePercent(gauge)}
	}
	return coldHitEstimate{}
}

// coldHitsFromUsage adds up the cached_tokens that the server reported for cold prompts.
func (r *levelRun) coldHitsFromUsage() coldHitEstimate {
	answers := r.describeAnswers(func(result *Result) bool { return result.cold && result.CachedTokens.Value > 0 })
	if answers == "" {
		return coldHitEstimate{}
	}
	var maxCached, cached, sent int64
	for _, result := range r.results {
		if result.Failure != nil || !result.cold {
			continue
		}
		hits := result.CachedTokens.Value
		maxCached = max(maxCached, hits)
		cached += hits
		sent += max(result.PromptTokens.valueOr(int64(result.wantedPromptTokens)), hits)
	}
	share := stats.Share(cached, sent)
	evidence := fmt.Sprintf("%s, by up to %s and %s in all",
		answers, format.CountOf(maxCached, "token", "tokens"), format.PrecisePercent(share))
	return coldHitEstimate{share, evidence}
}

// coldHitAdvice explains why cold prompts hit the cache, and what to do if it happened enough to matter.
func coldHitAdvice(runs []*levelRun) string {
	const cause = "Each prompt begins with a unique word, so the server puts something before it, " +
		"such as a start token, a chat template or tools. "
	if slices.ContainsFunc(runs, func(r *levelRun) bool { return r.coldHits().share >= minHarmfulShare }) {
		return cause + "This much makes TTFT and prompt throughput look better than cold. " +
			"Use longer prompts or --api completions, or turn the prefix cache off."
	}
	return cause + "So few tokens do no harm."
}

// describeUnverifiedColdPrompts counts the cold requests if nothing tells whether they hit the cache, or returns "".
func (r *levelRun) describeUnverifiedColdPrompts() string {
	verifiedByMetrics := r.allCold() && r.hitRateFromMetrics() != nil
	if r.reportsCache || verifiedByMetrics || r.coldHits().evidence != "" {
		return ""
	}
	return r.describeAnswers(func(result *Result) bool { return result.cold })
}
