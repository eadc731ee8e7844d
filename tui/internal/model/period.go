package model

import "github.com/kernelight/kernelight/trace"

// Period is the range of time [From, To), in nanoseconds.
type Period struct{ From, To int64 }

// AllTime is the longest period to which times can still be added, or from which subtracted, without overflow.
var AllTime = Period{From: -1 << 60, To: 1 << 62}

// PeriodOf returns the period of an event, which is at least a nanosecond long.
func PeriodOf(e *trace.Event) Period { return Period{From: e.Start, To: e.Start + max(e.Duration, 1)} }

// Length returns the period's length in nanoseconds.
func (p Period) Length() int64 { return p.To - p.From }

// IsEmpty reports whether the period has no length, as the zero value has.
func (p Period) IsEmpty() bool { return p.Length() <= 0 }

// Middle returns the moment halfway through the period.
func (p Period) Middle() int64 { return p.From + p.Length()/2 }

// Contains reports whether a moment is in the period.
func (p Period) Contains(moment int64) bool { return p.From <= moment && moment < p.To }

// Overlaps reports whether the two periods share any time.
func (p Period) Overlaps(other Period) bool { return p.To > other.From && p.From < other.To }

// ClampTo returns the part of the period that is inside outer. The result is at least a nanosecond long.
func (p Period) ClampTo(outer Period) Period {
	from := min(max(p.From, outer.From), outer.To-1)
	return Period{From: from, To: max(min(p.To, outer.To), from+1)}
}
