package capture

import (
	"context"
	"sync/atomic"
	"time"
)

// Pause follows the time in which an engine exports its profile, so that a load can keep it out of its figures.
type Pause struct {
	began    atomic.Pointer[time.Time]
	ended    chan struct{}
	waitedTo time.Time // when WaitIfBegun found it over
}

// NewPause returns a pause that has not begun.
func NewPause() *Pause { return &Pause{ended: make(chan struct{})} }

func (p *Pause) begin() {
	if p != nil {
		p.began.CompareAndSwap(nil, new(time.Now()))
	}
}

func (p *Pause) end() {
	if p != nil {
		close(p.ended)
	}
}

// WaitIfBegun reports whether the pause has begun since the last call, and if so returns when it is over.
func (p *Pause) WaitIfBegun(ctx context.Context) bool {
	// The agent learns from the files that an engine has stopped by itself, and its word takes a moment to come.
	const noticeTime = 500 * time.Millisecond
	if !p.waitedTo.IsZero() {
		return false
	}
	select {
	case <-time.After(noticeTime):
	case <-ctx.Done():
	}
	if p.began.Load() == nil {
		return false
	}
	select {
	case <-p.ended:
	case <-ctx.Done():
	}
	p.waitedTo = time.Now()
	return true
}

// Delayed reports whether the pause, or the backlog that it left, may have delayed something that happened at a moment.
func (p *Pause) Delayed(moment time.Time) bool {
	if p == nil || p.began.Load() == nil {
		return false
	}
	return moment.After(*p.began.Load()) && moment.Before(p.waitedTo)
}
