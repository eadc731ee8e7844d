package inspect

import (
	"github.com/kernelight/kernelight/analyze/internal/analyzer"
	"github.com/kernelight/kernelight/analyze/internal/steps"
)

// StepSummary returns the step figures that a report would have.
func (i *Inspection) StepSummary() steps.Summary {
	return analyzer.Get[*steps.Analyzer](i.result.Run).Summary()
}
