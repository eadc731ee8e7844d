package analyze

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/verdict"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// unreadRole is that of evidence which names a log, and no line of it.
const unreadRole = "unread"

// maskedRole is that of a line whose text is withheld.
const maskedRole = "masked"

var roleHeadings = map[string]string{
	unreadRole: "Not read",
	maskedRole: "The first such line in each log",

	verdict.Cause:        "The logs show",
	verdict.Fact:         "The logs show",
	verdict.RedHerring:   "Do not be misled",
	verdict.Consequence:  "What followed",
	verdict.LaterError:   "Later errors",
	verdict.FirstError:   "The first error",
	verdict.LastProgress: "The last progress",
	verdict.Rare:         "Rare lines before the error",
}

// WriteText writes the diagnosis for a person to read.
func (d *Diagnosis) WriteText(w io.Writer) error {
	var out bytes.Buffer
	var lines int64
	for _, log := range d.Logs {
		lines += log.Lines
	}
	read := format.CountOf(lines, "line", "lines") + " in " + format.CountOf(int64(len(d.Logs)), "log", "logs")
	switch {
	case d.RootCause != nil:
		fmt.Fprintf(&out, "Root cause: %s%s, from %s.\n", d.RootCause.ID, qualifier(*d.RootCause), read)
	case d.Status == "healthy":
		fmt.Fprintf(&out, "Healthy: no failure shows in %s.\n", read)
	case d.Status == "incomplete" && len(d.Unread) == 0:
		fmt.Fprintf(&out, "Incomplete: a masked line may be a failure. No other shows in %s.\n", read)
	case d.Status == "incomplete":
		fmt.Fprintf(&out, "Incomplete: not every log could be read. No failure shows in %s.\n", read)
	default:
		fmt.Fprintf(&out, "The cause is unknown, from %s.\n", read)
	}
	folder := d.sharedFolder()
	for _, f := range d.Findings {
		writeChain(f, &out, folder)
	}
	if len(d.Survived) > 0 {
		fmt.Fprint(&out, "\n  These look alarming, but did no harm that shows\n")
	}
	for _, e := range d.Survived {
		writeLine(e, &out, folder)
	}
	d.writeSkipped(&out, folder)
	for _, caveat := range d.Caveats {
		fmt.Fprint(&out, "\nNote: ", format.Printable(caveat), "\n")
	}
	_, err := w.Write(out.Bytes())
	return err
}

func (d *Diagnosis) writeSkipped(out io.Writer, folder string) {
	const maxShown = 20 // A model's folder has hundreds of files.
	if len(d.Skipped) > 0 {
		fmt.Fprint(out, "\n  Skipped, since they are not logs (name one to read it)\n")
	}
	for _, file := range d.Skipped[:min(len(d.Skipped), maxShown)] {
		fmt.Fprint(out, "    ", format.Printable(strings.TrimPrefix(file.File, folder)), ": ", file.Reason, "\n")
	}
	if more := len(d.Skipped) - maxShown; more > 0 {
		fmt.Fprintf(out, "    and %d more, which --json lists\n", more)
	}
}

// sharedFolder is left out of the logs' names, where it would repeat on every line.
func (d *Diagnosis) sharedFolder() string {
	if len(d.Logs) == 0 {
		return ""
	}
	folder, _ := filepath.Split(d.Logs[0].File)
	for _, log := range d.Logs {
		for !strings.HasPrefix(log.File, folder) {
			folder, _ = filepath.Split(folder[:len(folder)-1])
		}
	}
	return folder
}

func qualifier(f finding.Finding) (text string) {
	if f.Rank != nil {
		text = " on rank " + trace.OptionalFrom(f.Rank).String()
	}
	if f.Certainty == verdict.Suggested {
		text += " (suggested, not proven)"
	}
	return text
}

func writeChain(f finding.Finding, out io.Writer, folder string) {
	const indent, deeper = "  ", "      "
	fmt.Fprintln(out)
	format.WriteWrapped(out, "", "         ", fmt.Sprintf("%-8s %s  %s", f.Severity, f.ID, f.Summary))
	heading := ""
	for _, e := range f.Evidence {
		next := roleHeadings[e.Role]
		if f.Certainty == verdict.Suggested && next == roleHeadings[verdict.Cause] {
			next = "The logs suggest it"
		}
		if next != heading {
			heading = next
			fmt.Fprint(out, "\n", indent, heading, "\n")
		}
		writeLine(e, out, folder)
	}
	if len(f.Checks) > 0 {
		fmt.Fprint(out, "\n", indent, "Not proven, but worth checking\n")
	}
	for _, check := range f.Checks {
		format.WriteWrapped(out, indent+indent+"- ", deeper, check)
	}
	if f.Advice != "" {
		fmt.Fprint(out, "\n", indent, "What to do\n")
		format.WriteWrapped(out, indent+indent, indent+indent, f.Advice)
	}
}

func writeLine(e finding.Evidence, out io.Writer, folder string) {
	format.WriteWrapped(out, "    ", "    ", place(e, folder))
	fmt.Fprint(out, "      | ", e.Text, "\n") // unwrapped, so that it can be searched for
}

func place(e finding.Evidence, folder string) string {
	var details []string
	if e.Rank != nil {
		details = append(details, "rank "+trace.OptionalFrom(e.Rank).String())
	}
	if e.Count > 1 {
		details = append(details, format.Count(e.Count)+" times")
	}
	if offset := trace.OptionalFrom(e.TraceOffsetNS).Or(0); offset < 0 {
		details = append(details, format.Duration(-offset)+" before the trace")
	} else if e.TraceOffsetNS != nil {
		details = append(details, "at "+format.Duration(offset)+" of the trace")
	}
	place := strings.TrimPrefix(e.File, folder)
	if e.Role != unreadRole {
		place += fmt.Sprint(":", e.Line)
	}
	if len(details) > 0 {
		place += " (" + strings.Join(details, ", ") + ")"
	}
	return strings.TrimSpace(place + "  " + e.Note)
}
