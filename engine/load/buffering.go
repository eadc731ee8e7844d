package load

// This file tells an answer that was buffered from one that only seemed to be. While the client or the server is
// paused, an answer's chunks pile up and then arrive together, exactly as if a proxy had held them back.

import (
	"slices"
	"time"

	"github.com/kernelight/kernelight/internal/stats"
)

// maxPause is the longest pause that a busy machine commonly causes. A container that has used its CPU quota stops
// until the next period, which is this long by default.
const maxPause = 100 * time.Millisecond

// bufferedShare returns the share of the successful requests that came at once, except for those that a pause explains.
// A pause explains an answer that would have streamed within maxPause, in a level where more answers streamed than not.
func (r *levelRun) bufferedShare() float64 {
	var tpots []time.Duration
	for i := range r.results {
		tpot, hasTPOT := r.results[i].timePerToken()
		if hasTPOT && r.results[i].Failure == nil {
			tpots = append(tpots, tpot)
		}
	}
	atOnce, total := r.countAnswers(cameAtOnce)
	if int64(len(tpots)) <= atOnce {
		return stats.Share(atOnce, total)
	}
	usualTPOT := stats.Median(tpots)
	return r.shareOfAnswers(func(result *Result) bool {
		tokens := result.OutputTokens.valueOr(int64(result.wantedOutputTokens))
		fitsInPause := usualTPOT*time.Duration(tokens) <= maxPause
		return result.unstreamed || cameAtOnce(result) && !fitsInPause
	})
}

// unstreamedAdvice names the likely reason why answers came at once.
func unstreamedAdvice(runs []*levelRun) string {
	if slices.ContainsFunc(runs, func(r *levelRun) bool { return r.bufferedShare() > 0 }) {
		return `They have no TPOT. The server may ignore "stream", or a proxy may buffer the answers. ` +
			"If only a few answers are affected, this client or the server may be short of CPU."
	}
	return "They have no TPOT. Most answers streamed normally. The server is so fast that a brief pause, in it or " +
		"in this client, can make a whole answer arrive at once. Raise --output-tokens to time them all."
}
