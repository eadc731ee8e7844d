package logs

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/rootcause"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
)

// roleHeadings gives the heading under which the evidence of each role is shown.
var roleHeadings = map[string]string{
	roleUnread: "Not read",
	roleMasked: "The first such line in each log",

	rootcause.RoleCause:        "The logs show",
	rootcause.RoleFact:         "The logs show",
	rootcause.RoleRedHerring:   "Do not be misled",
	rootcause.RoleConsequence:  "What followed",
	rootcause.RoleLaterError:   "Later errors",
	rootcause.RoleFirstError:   "The first error",
	rootcause.RoleLastProgress: "The last progress",
	rootcause.RoleRare:         "Rare lines before the error",
}

const (
	itemIndent = "    "
	// maxSkippedShown keeps a model's directory, with its hundreds of files, from filling the screen.
	maxSkippedShown = 20
)

// WriteText writes the diagnosis for a terminal.
func (d *Diagnosis) WriteText(w io.Writer) error {
	out := &textWriter{commonDirectory: d.commonDirectory()}
	fmt.Fprintln(out, d.headline())
	for _, f := range d.Findings {
		out.writeFinding(f)
	}
	if len(d.Survived) > 0 {
		out.writeHeading("These look alarming, but did no harm that shows")
	}
	for _, e := range d.Survived {
		out.writeEvidence(e)
	}
	out.writeSkipped(d.Skipped)
	for _, caveat := range d.Caveats {
		fmt.Fprintf(out, "\nNote: %s\n", format.Printable(caveat))
	}
	_, err := w.Write(out.Bytes())
	return err
}

// headline returns the first line of the report, which gives the status and how much was read.
func (d *Diagnosis) headline() string {
	var lines int64
	for _, log := range d.Logs {
		lines += log.Lines
	}
	read := format.CountOf(lines, "line", "lines") + " in " + format.CountOf(len(d.Logs), "log", "logs")
	switch {
	case d.RootCause != nil:
		cause := d.RootCause.ID
		if d.RootCause.Rank != nil {
			cause += fmt.Sprint(" on rank ", *d.RootCause.Rank)
		}
		if d.RootCause.Certainty == rootcause.Suggested {
			cause += " (suggested, not proven)"
		}
		return fmt.Sprintf("Root cause: %s, from %s.", cause, read)
	case d.Status == statusHealthy:
		return fmt.Sprintf("Healthy: no failure shows in %s.", read)
	case d.Status == statusIncomplete && len(d.Unread) == 0:
		return fmt.Sprintf("Incomplete: a masked line may be a failure. No other shows in %s.", read)
	case d.Status == statusIncomplete:
		return fmt.Sprintf("Incomplete: not every log could be read. No failure shows in %s.", read)
	}
	return fmt.Sprintf("The cause is unknown, from %s.", read)
}

// commonDirectory returns the longest directory that holds all the logs, with its final separator.
func (d *Diagnosis) commonDirectory() string {
	if len(d.Logs) == 0 {
		return ""
	}
	directory, _ := filepath.Split(d.Logs[0].File)
	for _, log := range d.Logs {
		for !strings.HasPrefix(log.File, directory) {
			directory, _ = filepath.Split(directory[:len(directory)-1])
		}
	}
	return directory
}

// textWriter builds the text report.
type textWriter struct {
	bytes.Buffer
	// commonDirectory is left out of the names of files, since it would repeat on every line.
	commonDirectory string
}

func (w *textWriter) writeHeading(heading string) { fmt.Fprintf(w, "\n  %s\n", heading) }

// writeFinding writes a finding with its evidence grouped by role, then its open questions and its advice.
func (w *textWriter) writeFinding(f finding.Finding) {
	f.WriteHeadline(w)
	previousHeading := ""
	for _, e := range f.Evidence {
		heading := roleHeadings[e.Role]
		if f.Certainty == rootcause.Suggested && heading == roleHeadings[rootcause.RoleCause] {
			heading = "The logs suggest it"
		}
		if heading != previousHeading {
			w.writeHeading(heading)
			previousHeading = heading
		}
		w.writeEvidence(e)
	}
	if len(f.Checks) > 0 {
		w.writeHeading("Not proven, but worth checking")
	}
	for _, check := range f.Checks {
		format.WriteWrapped(w, itemIndent+"- ", itemIndent+"  ", check)
	}
	if f.Advice != "" {
		w.writeHeading("What to do")
		format.WriteWrapped(w, itemIndent, itemIndent, f.Advice)
	}
}

// writeEvidence writes where a line is, and then the line itself. That is not wrapped, so that it can be searched for.
func (w *textWriter) writeEvidence(e finding.Evidence) {
	format.WriteWrapped(w, itemIndent, itemIndent, strings.TrimSpace(w.location(e)+"  "+e.Note))
	fmt.Fprintf(w, "%s  | %s\n", itemIndent, e.Text)
}

// location returns a text such as "node2.log:14 (rank 5, 3 times)".
func (w *textWriter) location(e finding.Evidence) string {
	var details []string
	if e.Rank != nil {
		details = append(details, fmt.Sprint("rank ", *e.Rank))
	}
	if e.Count > 1 {
		details = append(details, format.Count(e.Count)+" times")
	}
	switch offset := e.TraceOffsetNS; {
	case offset == nil:
	case *offset < 0:
		details = append(details, format.Duration(-*offset)+" before the trace")
	default:
		details = append(details, "at "+format.Duration(*offset)+" of the trace")
	}
	location := strings.TrimPrefix(e.File, w.commonDirectory)
	if e.Role != roleUnread {
		location += fmt.Sprint(":", e.Line)
	}
	if len(details) > 0 {
		location += " (" + strings.Join(details, ", ") + ")"
	}
	return location
}

// writeSkipped lists the first few files that were not read because they are not logs.
func (w *textWriter) writeSkipped(skipped []OmittedFile) {
	if len(skipped) > 0 {
		w.writeHeading("Skipped, since they are not logs (name one to read it)")
	}
	for _, file := range skipped[:min(len(skipped), maxSkippedShown)] {
		name := format.Printable(strings.TrimPrefix(file.File, w.commonDirectory))
		fmt.Fprintf(w, "%s%s: %s\n", itemIndent, name, file.Reason)
	}
	if more := len(skipped) - maxSkippedShown; more > 0 {
		fmt.Fprintf(w, "%sand %d more, which --json lists\n", itemIndent, more)
	}
}
