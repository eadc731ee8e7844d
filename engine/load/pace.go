package load

import "time"

const (
	// Chunks that come within burstGap of each other were sent together. No model takes less for a token.
	burstGap = 100 * time.Microsecond
	// A proxy can take up to flushGap to write each chunk that it held back, and up to stalledFlushGap on
	// average if it loses the processor meanwhile. Only a tiny model is as quick.
	flushGap, stalledFlushGap = 250 * time.Microsecond, 2 * time.Millisecond
	// A proxy that paces its writes can take up to pacedFlushGap for each. Such a flush takes less than
	// 1/pacedFlushRatio of the wait before it, which a fast server's answer seldom does.
	pacedFlushGap   = time.Millisecond
	pacedFlushRatio = 10
	// A flush takes less than 1/flushRatio of the wait before it.
	flushRatio = 5
	// maxTokensPerStep is the most tokens that speculative decoding usually yields together.
	maxTokensPerStep = 8
)

// chunkTotals counts an answer's chunks, from its first output on.
type chunkTotals struct {
	withOutput int // chunks with text or a tool call
	empty      int // later chunks with neither, before the finish_reason
	bytes      int // of the pieces' text
	// runningCount is the server's running count of tokens, or 0 if it gives none.
	runningCount int64
	// last is when the last of the chunks came.
	last time.Duration
}

// chunkTiming is how an answer's chunks came.
type chunkTiming struct {
	// first is the burst that began the answer. Its tokens were made before it, so they are not timed.
	first, all  chunkTotals
	bursts      int
	emptyBefore int // chunks with neither text nor a role, before the first output
}

// add takes in a chunk that came at a time, with so many bytes of output.
func (p *chunkTiming) add(at time.Duration, bytes int, ends bool, counted int64) {
	if p.bursts == 0 || at-p.all.last >= burstGap {
		p.bursts++
	}
	switch {
	case bytes > 0:
		p.all.withOutput++
	case !ends:
		p.all.empty++
	}
	p.all.bytes += bytes
	p.all.runningCount, p.all.last = counted, at
	if p.bursts == 1 {
		p.first = p.all
	}
}

// tokensAfterFirstBurst is exact if the server counts as it goes, or sends a chunk for each token.
// Otherwise the first burst is taken to hold the same share of the tokens as of the text.
func (p *chunkTiming) tokensAfterFirstBurst(tokens int64) int64 {
	later := int64(p.all.withOutput - p.first.withOutput)
	// A gateway may repeat the final count in every chunk, which shows if more text follows it.
	if p.first.runningCount > 0 && (p.first.runningCount < tokens || later == 0) {
		return tokens - p.first.runningCount
	}
	// An empty chunk before the first text was a token, unless it only kept the connection alive. In that
	// case the chunks with text outnumber the tokens that would be left.
	fromFirstText := max(tokens-int64(p.emptyBefore), min(int64(p.all.withOutput), tokens))
	inFirst := int64(1)
	// If there are more tokens than bytes, many had no text, and the text does not tell where they were.
	if withText := fromFirstText - int64(p.all.empty); int64(p.all.bytes) >= withText {
		const roundUpFrom = 0.75 // An answer's first word tends to be a long one.
		inFirst = max(int64(float64(withText)*float64(p.first.bytes)/float64(p.all.bytes)+1-roundUpFrom), 1)
	}
	if int64(p.all.withOutput) <= fromFirstText { // Unless a gateway splits tokens, each chunk holds at least one.
		inFirst = min(max(inFirst, int64(p.first.withOutput+p.first.empty)), fromFirstText-later)
	}
	return fromFirstText - inFirst
}

// timePerToken divides the time from the first burst to the last timed chunk by the tokens that came in it.
// It reports false if that is unknown, as for an answer that was held back and then sent all at once.
func (r *Result) timePerToken() (time.Duration, bool) {
	if !r.OutputTokens.Known || r.FirstToken == 0 {
		return 0, false
	}
	return r.timePerTokenFor(r.OutputTokens.Value)
}

func (r *Result) timePerTokenFor(tokens int64) (time.Duration, bool) {
	p := &r.timing
	timed, span := p.tokensAfterFirstBurst(tokens), r.LastToken-p.first.last
	if timed < 1 || span <= 0 {
		return 0, false
	}
	perToken := span / time.Duration(timed)
	afterLongWait := (r.LastToken-r.FirstToken)*flushRatio < r.FirstToken
	mostlyTogether := p.all.withOutput > maxTokensPerStep && p.bursts*2 <= p.all.withOutput
	flushed := afterLongWait && (perToken < flushGap || mostlyTogether && perToken < stalledFlushGap)
	pacedFlush := (r.LastToken-r.FirstToken)*pacedFlushRatio < r.FirstToken && perToken < pacedFlushGap
	if perToken < burstGap || flushed || pacedFlush {
		return 0, false
	}
	return perToken, true
}

// cameAtOnce reports whether an answer was not streamed, or was held back until its end, as by a buffering proxy.
func cameAtOnce(result *Result) bool {
	const fewChunks = 4 // So few can be run together by a moment's stall of ours.
	pieces := int64(result.timing.all.withOutput)
	tokens := max(result.OutputTokens.valueOr(pieces), min(pieces, 2)) // One token has no pace, whatever its chunks.
	if result.unstreamed || result.FirstToken == 0 || tokens <= maxTokensPerStep && pieces <= fewChunks {
		return result.unstreamed
	}
	_, timed := result.timePerTokenFor(tokens)
	return !timed
}
