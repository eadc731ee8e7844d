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
	// oneStep is the most tokens that speculative decoding usually yields together.
	oneStep = 8
)

// chunkTotals counts an answer's chunks, from its first output on.
type chunkTotals struct {
	pieces int // chunks with text or a tool call
	empty  int // later chunks with neither, before the finish_reason
	bytes  int // of the pieces' text
	// counted is the server's running count of tokens, or 0 if it gives none.
	counted int64
	// last is when the last of the chunks came.
	last time.Duration
}

// pace is how an answer's chunks came.
type pace struct {
	// first is the burst that began the answer. Its tokens were made before it, so they are not timed.
	first, all  chunkTotals
	bursts      int
	emptyBefore int // chunks with neither text nor a role, before the first output
}

// add takes in a chunk that came at a time, with so many bytes of output.
func (p *pace) add(at time.Duration, bytes int, ends bool, counted int64) {
	if p.bursts == 0 || at-p.all.last >= burstGap {
		p.bursts++
	}
	switch {
	case bytes > 0:
		p.all.pieces++
	case !ends:
		p.all.empty++
	}
	p.all.bytes += bytes
	p.all.counted, p.all.last = counted, at
	if p.bursts == 1 {
		p.first = p.all
	}
}

// tokensAfterFirstBurst is exact if the server counts as it goes, or sends a chunk for each token.
// Otherwise the first burst is taken to hold the same share of the tokens as of the text.
func (p *pace) tokensAfterFirstBurst(tokens int64) int64 {
	later := int64(p.all.pieces - p.first.pieces)
	// A gateway may repeat the final count in every chunk, which shows if more text follows it.
	if p.first.counted > 0 && (p.first.counted < tokens || later == 0) {
		return tokens - p.first.counted
	}
	// An empty chunk before the first text was a token, unless it only kept the connection alive. In that
	// case the chunks with text outnumber the tokens that would be left.
	fromFirstText := max(tokens-int64(p.emptyBefore), min(int64(p.all.pieces), tokens))
	inFirst := int64(1)
	// If there are more tokens than bytes, many had no text, and the text does not tell where they were.
	if withText := fromFirstText - int64(p.all.empty); int64(p.all.bytes) >= withText {
		const roundUpFrom = 0.75 // An answer's first word tends to be a long one.
		inFirst = max(int64(float64(withText)*float64(p.first.bytes)/float64(p.all.bytes)+1-roundUpFrom), 1)
	}
	if int64(p.all.pieces) <= fromFirstText { // Unless a gateway splits tokens, each chunk holds at least one.
		inFirst = min(max(inFirst, int64(p.first.pieces+p.first.empty)), fromFirstText-later)
	}
	return fromFirstText - inFirst
}

// timePerToken divides the time from the first burst to the last timed chunk by the tokens that came in it.
// It reports false if that is unknown, as for an answer that was held back and then sent all at once.
func (r *Result) timePerToken() (time.Duration, bool) {
	if !r.OutputTokens.Known || r.FirstToken == 0 {
		return 0, false
	}
	return r.paceOf(r.OutputTokens.Value)
}

func (r *Result) paceOf(tokens int64) (time.Duration, bool) {
	p := &r.pace
	timed, span := p.tokensAfterFirstBurst(tokens), r.LastToken-p.first.last
	if timed < 1 || span <= 0 {
		return 0, false
	}
	perToken := span / time.Duration(timed)
	afterLongWait := (r.LastToken-r.FirstToken)*flushRatio < r.FirstToken
	mostlyTogether := p.all.pieces > oneStep && p.bursts*2 <= p.all.pieces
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
	pieces := int64(result.pace.all.pieces)
	tokens := max(result.OutputTokens.or(pieces), min(pieces, 2)) // One token has no pace, whatever its chunks.
	if result.notEvents || result.FirstToken == 0 || tokens <= oneStep && pieces <= fewChunks {
		return result.notEvents
	}
	_, timed := result.paceOf(tokens)
	return !timed
}
