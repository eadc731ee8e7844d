package load

// This file works out each answer's time per output token (TPOT). A chunk of the stream may hold several tokens or
// none, and a proxy may hold chunks back and then flush them. docs/bench.md gives the rules that follow from that.

import "time"

const (
	// burstGap is the gap below which chunks count as sent together. No model makes a token so quickly.
	burstGap = 100 * time.Microsecond

	// A proxy's flush takes less than 1/flushRatio of the wait before it. The proxy can take up to flushGap to write
	// each chunk, or stalledFlushGap on average if it loses the processor meanwhile. Only a tiny model is as quick.
	flushRatio      = 5
	flushGap        = 250 * time.Microsecond
	stalledFlushGap = 2 * time.Millisecond
	// A proxy that paces its writes can take up to pacedFlushGap for each. Such a flush takes less than
	// 1/pacedFlushRatio of the wait before it, which a fast server's answer seldom does.
	pacedFlushRatio = 10
	pacedFlushGap   = time.Millisecond

	// maxTokensPerStep is the most tokens that one step of speculative decoding usually yields.
	maxTokensPerStep = 8
)

// chunkTotals counts an answer's chunks, from its first output on.
type chunkTotals struct {
	// withOutput counts the chunks with text or a tool call, and empty those with neither before the finish_reason.
	withOutput, empty int
	// bytes is the size of the output.
	bytes int
	// runningCount is the server's count of tokens so far, or 0 if it gives none.
	runningCount int64
	// last is when the last of the chunks came.
	last time.Duration
}

// chunkTiming records how an answer's chunks arrived.
type chunkTiming struct {
	// first covers the burst that began the answer. Its tokens were made before it, so they are not timed.
	first, all chunkTotals
	bursts     int
	// emptyBefore counts the chunks with neither text nor a role that came before the first output.
	emptyBefore int
}

// add counts a chunk that arrived at a time, with so many bytes of output.
func (t *chunkTiming) add(at time.Duration, bytes int, endsAnswer bool, runningCount int64) {
	if t.bursts == 0 || at-t.all.last >= burstGap {
		t.bursts++
	}
	switch {
	case bytes > 0:
		t.all.withOutput++
	case !endsAnswer:
		t.all.empty++
	}
	t.all.bytes += bytes
	t.all.runningCount = runningCount
	t.all.last = at
	if t.bursts == 1 {
		t.first = t.all
	}
}

// tokensAfterFirstBurst returns how many of an answer's tokens came after its first burst. That is exact if the
// server gives a running count, or sends a chunk for each token. Otherwise the first burst is taken to hold the
// same share of the tokens as it does of the text.
func (t *chunkTiming) tokensAfterFirstBurst(tokens int64) int64 {
	laterChunks := int64(t.all.withOutput - t.first.withOutput)
	// A gateway may repeat the final count in every chunk. That shows when more text follows such a count.
	if t.first.runningCount > 0 && (t.first.runningCount < tokens || laterChunks == 0) {
		return tokens - t.first.runningCount
	}
	// An empty chunk before the first text was a token, unless it only kept the connection alive. In that
	// case the chunks with text outnumber the tokens that would be left.
	fromFirstText := max(tokens-int64(t.emptyBefore), min(int64(t.all.withOutput), tokens))
	inFirstBurst := int64(1)
	// If there are more tokens than bytes, many had no text, and the text does not tell where they were.
	if withText := fromFirstText - int64(t.all.empty); int64(t.all.bytes) >= withText {
		const roundUpFrom = 0.75 // An answer's first word tends to be a long one.
		estimate := float64(withText) * float64(t.first.bytes) / float64(t.all.bytes)
		inFirstBurst = max(int64(estimate+1-roundUpFrom), 1)
	}
	if int64(t.all.withOutput) <= fromFirstText { // Unless a gateway splits tokens, each chunk holds at least one.
		inFirstBurst = max(inFirstBurst, int64(t.first.withOutput+t.first.empty))
		inFirstBurst = min(inFirstBurst, fromFirstText-laterChunks)
	}
	return fromFirstText - inFirstBurst
}

// timePerToken returns the answer's TPOT: the time from the first burst to the last timed chunk, over the tokens that
// came in that time. It reports false if that is unknown, as for an answer that was held back and then flushed.
func (r *Result) timePerToken() (time.Duration, bool) {
	if !r.OutputTokens.Known || r.FirstToken == 0 {
		return 0, false
	}
	return r.timePerTokenFor(r.OutputTokens.Value)
}

// timePerTokenFor is timePerToken for an answer that is taken to have the given number of tokens.
func (r *Result) timePerTokenFor(tokens int64) (time.Duration, bool) {
	timedTokens := r.timing.tokensAfterFirstBurst(tokens)
	span := r.LastToken - r.timing.first.last
	if timedTokens < 1 || span <= 0 {
		return 0, false
	}
	tpot := span / time.Duration(timedTokens)
	if tpot < burstGap || r.wasFlushed(tpot) {
		return 0, false
	}
	return tpot, true
}

// wasFlushed reports whether an apparent TPOT is really the pace at which a proxy wrote out a buffered answer.
func (r *Result) wasFlushed(tpot time.Duration) bool {
	streamTime := r.LastToken - r.FirstToken
	if streamTime*pacedFlushRatio < r.FirstToken && tpot < pacedFlushGap {
		return true
	}
	afterLongWait := streamTime*flushRatio < r.FirstToken
	chunks := r.timing.all.withOutput
	mostlyInBursts := chunks > maxTokensPerStep && r.timing.bursts*2 <= chunks
	return afterLongWait && (tpot < flushGap || mostlyInBursts && tpot < stalledFlushGap)
}

// cameAtOnce reports whether an answer was not streamed, or was held back until its end, as by a buffering proxy.
func cameAtOnce(result *Result) bool {
	const fewChunks = 4 // A moment's stall in this client can make so few chunks seem to arrive together.
	if result.unstreamed {
		return true
	}
	chunks := int64(result.timing.all.withOutput)
	// One token has no TPOT, so an answer in several chunks counts as at least two.
	tokens := max(result.OutputTokens.valueOr(chunks), min(chunks, 2))
	isTooShortToTell := tokens <= maxTokensPerStep && chunks <= fewChunks
	if result.FirstToken == 0 || isTooShortToTell {
		return false
	}
	_, hasTPOT := result.timePerTokenFor(tokens)
	return !hasTPOT
}
