// Package live analyses a recording while it runs. It detects slow steps and hung engines, and keeps running totals
// for each rank. It serves the watch command, and is not a stable API.
//
// Nothing here reads the clock or waits. The caller passes the current time to each method.
package live

import (
	"time"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// These are the ids of the findings that the detectors report.
var (
	SlowStepID = finding.Register("slow-step", "watch",
		"One step took several times as long as the recent steps of the same worker and phase.")
	StepsStoppedID = finding.Register("steps-stopped", "watch",
		"An engine has requests but makes no progress, so it may be hung.")
)

// Alert is a finding from a detector, with the moment at which the problem began.
type Alert struct {
	finding.Finding
	// Subject tells apart alerts with the same id that concern different engines. It may be empty.
	Subject string
	At      time.Time
	// Length is how long a slow step took. It is 0 for other alerts.
	Length time.Duration
}

// Workers holds the workers that are still running, by ID.
type Workers = map[int32]trace.ActiveWorker

// Schedule says when kernels are recorded. The detectors need it, because a gap in the recording is not a hang.
type Schedule interface {
	// At reports whether kernels are recorded at a moment, and since when that has been so.
	// The time is zero if it never changes.
	At(moment time.Time) (isRecording bool, since time.Time)
	// IsOnDemand reports whether a worker is recorded only after an alert, whatever At says.
	IsOnDemand(trace.Worker) bool
}

// BurstStartNS returns the start of the latest burst of recording at or before a moment.
// It returns 0 if the schedule has no bursts.
func BurstStartNS(schedule Schedule, moment time.Time) int64 {
	isRecording, since := schedule.At(moment)
	if since.IsZero() {
		return 0
	}
	if !isRecording {
		_, since = schedule.At(since.Add(-time.Nanosecond)) // That is the last moment of the burst.
	}
	return since.UnixNano()
}
