// Package report opens a command's inputs, and prints what the analyzers find in them.
package report

import (
	"encoding/json"
	"errors"
	"io"
	"os"

	"github.com/kernelight/kernelight/internal/finding"
)

// ErrFinding ends a command that found what --fail-on looks for.
var ErrFinding = errors.New("a finding is at or above the --fail-on severity")

// Style says how a result is printed, and which findings make its command fail.
type Style struct {
	JSON bool
	// FailOn is the lowest severity that makes the command fail. If it is "", no finding does.
	FailOn finding.Severity
}

// Result is what a command prints: as text through WriteText, or else as JSON.
type Result interface {
	WriteText(io.Writer) error
}

// Print writes a result to standard output. It then returns ErrFinding if any of the findings is severe enough.
func (s Style) Print(result Result, findings ...finding.Finding) (err error) {
	if s.JSON {
		encoder := json.NewEncoder(os.Stdout)
		encoder.SetEscapeHTML(false)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(result)
	} else {
		err = result.WriteText(os.Stdout)
	}
	if err != nil {
		return err
	}
	return s.CheckFailOn(findings)
}

// CheckFailOn returns ErrFinding if any of the findings is at or above the FailOn severity.
func (s Style) CheckFailOn(findings []finding.Finding) error {
	if s.FailOn != "" && finding.AnyAtLeast(findings, s.FailOn) {
		return ErrFinding
	}
	return nil
}
