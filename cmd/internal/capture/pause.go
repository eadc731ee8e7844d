package capture

import (
	"context"
	"sync/atomic"
	"time"
)

// ExportPause tracks the time in which an engine exports its profile and does not serve, so that a benchmark can keep
// that time out of its figures.
type ExportPause struct {
	began atomic.Pointer[time.Time]
	ended chan struct{}
	// seenOverAt is when WaitIfBegun found the pause to be over.
	seenOverAt time.Time
}

// NewExportPause returns a pause that has not begun.
func NewExportPause() *ExportPause { return &ExportPause{ended: make(chan struct{})} }

// begin notes that the export has begun. Only the first call counts, and a nil pause ignores it.
func (p *ExportPause) begin() {
	if p != nil {
		p.began.CompareAndSwap(nil, new(time.Now()))
	}
}

// end notes that the capture is over, and any export with it. A nil pause ignores it.
func (p *ExportPause) end() {
	if p != nil {
		close(p.ended)
	}
}

// WaitIfBegun reports whether the pause has begun, and if so returns when it is over. It reports true only once.
func (p *ExportPause) WaitIfBegun(ctx context.Context) bool {
	// The agent learns only from the profile's files that an engine has stopped by itself, so its news comes late.
	const maxNoticeDelay = 500 * time.Millisecond
	if !p.seenOverAt.IsZero() {
		return false
	}
	select {
	case <-time.After(maxNoticeDelay):
	case <-ctx.Done():
	}
	if p.began.Load() == nil {
		return false
	}
	select {
	case <-p.ended:
	case <-ctx.Done():
	}
	p.seenOverAt = time.Now()
	return true
}

// MayHaveDelayed reports whether a moment lies in the pause, or in the backlog that the pause left.
func (p *ExportPause) MayHaveDelayed(moment time.Time) bool {
	if p == nil || p.began.Load() == nil {
		return false
	}
	return moment.After(*p.began.Load()) && moment.Before(p.seenOverAt)
}
