package steps

import "github.com/kernelight/kernelight/trace"

// Place has moved to trace.StepSpan.
type Place = trace.StepSpan
