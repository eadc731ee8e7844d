// Package report reads a command's inputs, and prints what the analyzers say of them.
package report

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/kernelight/kernelight/internal/finding"
)

// ErrFinding ends a command that found what --fail-on looks for.
var ErrFinding = errors.New("a finding is at or above the --fail-on severity")

// Style says how a result is printed, and which findings fail its command.
type Style struct {
	JSON   bool
	FailOn finding.Severity
}

// Print writes a result to standard output, and then judges its findings.
func (s Style) Print(result interface{ WriteText(io.Writer) error }, findings ...finding.Finding) (err error) {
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
	return s.Judge(findings)
}

// Judge returns ErrFinding if one is grave enough.
func (s Style) Judge(findings []finding.Finding) error {
	if s.FailOn != "" &&
		slices.ContainsFunc(findings, func(found finding.Finding) bool { return found.Severity.AtLeast(s.FailOn) }) {
		return ErrFinding
	}
	return nil
}
