package scan

import (
	"cmp"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/logline"
)

const (
	// FullCacheUsage is the usage from which the KV cache counts as full. Engines keep a few blocks free.
	FullCacheUsage = 0.97
	// roomyCacheUsage is the usage below which the KV cache clearly still had room.
	roomyCacheUsage = 0.8
	// minUsageAfterEviction tells an eviction, which frees only part of the cache, from the end of the load.
	minUsageAfterEviction = 0.5
	// MinRunLines is how many statistics lines, or requests, make a pattern and not a coincidence.
	MinRunLines = 3
)

// Trends is what an engine's statistics lines show over time.
type Trends struct {
	// LastCacheWithRoom is the last line with room in the KV cache, before the cache was first full.
	LastCacheWithRoom *Line
	// CacheFull holds the lines with a full KV cache and waiting requests.
	CacheFull Run
	// Evictions holds the lines that show running requests being sent back to the queue.
	Evictions Run
	// OutputAfterAborts is the longest run of output after every request had been aborted.
	OutputAfterAborts Run
	// Stall holds the last lines, if they have running requests but no tokens in or out.
	Stall Run
	// DecodeOnly holds the few longest runs of output with no new request.
	DecodeOnly []Run
}

// Run counts some statistics lines of one kind, and keeps the first and the last.
type Run struct {
	Count       int64
	first, last lineRef
}

// First returns the first of the lines, or nil if there are none.
func (r *Run) First() *Line { return r.first.line }

// Last returns the last of the lines, or nil if there are none.
func (r *Run) Last() *Line { return r.last.line }

// add counts an event's line, and makes it the last of the run.
func (r *Run) add(e *event) {
	r.Count++
	if r.Count == 1 {
		r.first = refTo(e.match)
	}
	r.last = refTo(e.match)
}

// trendState is the part of a summarizer that follows the statistics lines.
type trendState struct {
	previousStats logline.Stats
	cacheWithRoom lineRef
	// arrivals and aborts count the lines about requests that the engine may still hold.
	arrivals, aborts float32
	// decodeRun is the current run of output with no new request, and abortedRun is the part of it
	// in which every request had been aborted.
	decodeRun, abortedRun Run
}

// addStats updates the trends with one statistics line.
func (s *summarizer) addStats(e *event) {
	now, before := e.stats, s.previousStats
	s.previousStats = now
	if now.CacheUsage >= FullCacheUsage && now.Waiting > 0 {
		s.CacheFull.add(e)
	} else if s.CacheFull.Count == 0 && now.CacheUsage >= 0 && now.CacheUsage < roomyCacheUsage {
		s.cacheWithRoom = refTo(e.match)
	}
	if showsEviction(before, now) {
		s.Evictions.add(e)
	}
	if now.Running > 0 && now.PromptTokens == 0 && now.OutputTokens == 0 {
		s.Stall.add(e)
	} else if now.PromptTokens > 0 || now.OutputTokens > 0 {
		s.Stall = Run{}
	}
	s.updateDecodeRun(e, before)
}

// showsEviction reports whether the engine counts preemptions, or whether a full cache was followed by as many more
// waiting requests as there are fewer running ones.
func showsEviction(before, now logline.Stats) bool {
	if now.Preemptions > 0 {
		return true
	}
	fewerRunning := before.Running - now.Running
	wentBackToQueue := fewerRunning > 0 && before.Waiting >= 0 && now.Waiting-before.Waiting == fewerRunning
	return wentBackToQueue && before.CacheUsage >= FullCacheUsage && now.CacheUsage > minUsageAfterEviction
}

// updateDecodeRun extends or ends the current run of output that no new request accounts for.
func (s *summarizer) updateDecodeRun(e *event, before logline.Stats) {
	now := e.stats
	held := now.Running + max(now.Waiting, 0)
	heldBefore := before.Running + max(before.Waiting, 0)
	abortsTookEffect := s.aborts > 0 && (held < heldBefore || now.CacheUsage < before.CacheUsage)
	hasUnloggedArrivals := s.arrivals == 0 && now.PromptTokens != 0
	if held == 0 || abortsTookEffect || hasUnloggedArrivals {
		s.arrivals = max(s.arrivals-s.aborts, 0) * min(held, 1)
		s.aborts = 0
	}
	isDecodeOnly := now.Running > 0 && now.PromptTokens == 0 && now.OutputTokens > 0
	if !isDecodeOnly {
		s.endDecodeRun()
		return
	}
	s.decodeRun.add(e)
	if s.aborts >= max(held, s.arrivals) {
		s.abortedRun.add(e)
	}
}

// endDecodeRun stores the current runs in the trends if they are among the longest, and starts new ones.
func (s *summarizer) endDecodeRun() {
	if s.abortedRun.Count > s.OutputAfterAborts.Count {
		s.OutputAfterAborts = s.abortedRun
	}
	if s.decodeRun.Count >= MinRunLines {
		s.DecodeOnly = append(s.DecodeOnly, s.decodeRun)
		if len(s.DecodeOnly) > maxOtherLines {
			slices.SortStableFunc(s.DecodeOnly, func(a, b Run) int { return cmp.Compare(b.Count, a.Count) })
			s.DecodeOnly = s.DecodeOnly[:maxOtherLines]
		}
	}
	s.decodeRun.Count = 0
	s.abortedRun.Count = 0
}

// resolveTrendLines copies the lines that the trends refer to out of the current block.
func (s *summarizer) resolveTrendLines() {
	runs := []*Run{&s.CacheFull, &s.Evictions, &s.OutputAfterAborts, &s.Stall, &s.decodeRun, &s.abortedRun}
	for i := range s.DecodeOnly {
		runs = append(runs, &s.DecodeOnly[i])
	}
	for _, run := range runs {
		if run.Count > 0 {
			s.resolve(&run.first)
			s.resolve(&run.last)
		}
	}
	s.LastCacheWithRoom = s.resolve(&s.cacheWithRoom)
}
