package rpc

import "github.com/kernelight/kernelight/internal/finding"

// These are the ids of the trace warnings that say that a target's events are missing.
var (
	HostNotRecorded = finding.Register("host-not-recorded", "capture",
		"A host, container or pod could not be reached, had no workers, or never began to record.")
	CaptureCutShort = finding.Register("capture-cut-short", "capture",
		"A target's agent died or was silent for 15 s. The events that had arrived are kept.")
)

var (
	lateStart = finding.Register("late-start", "capture",
		"A target began to record after the others, so the start of the window lacks its events.")
	clockStep = finding.Register("clock-step", "capture",
		"A host's clock moved by 50 ms or more against the client's during the capture.")
	logNotFollowed = finding.Register("log-not-followed", "watch",
		"A container's log could not be followed, so failures in it raise no alarm.")
)
