package analyze

import (
	"bytes"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/verdict"
	"github.com/kernelight/kernelight/internal/format"
)

// unreadRole is that of evidence which names a log, and no line of it.
const unreadRole = "unread"

// maskedRole is that of a line whose text is withheld.
const maskedRole = "masked"

var roleHeadings = map[string]string{
	unreadRole: "Not read", maskedRole: "The first such line in each log",

	verdict.Cause: "The logs show", verdict.Fact: "The logs show", verdict.RedHerring: "Do not be misled", verdict.Consequence: "What followed",
	verdict.LaterError: "Later errors", verdict.FirstError: "The first error", verdict.LastProgress: "The last progress", verdict.Rare: "Rare lines before the error",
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
		fmt.Fprintf(&out, "Root cause: %s%s, from %s.\n", d.RootCause.ID, d.RootCause.qualifier(), read)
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
		f.writeChain(&out, folder)
	}
	if len(d.Survived) > 0 {
		fmt.Fprint(&out, "\n  These look alarming, but did no harm that shows\n")
	}
	for _, e := range d.Survived {
		e.writeLine(&out, folder)
	}
	d.writeSkipped(&out, folder)
	for _, caveat := range d.Caveats {
		fmt.Fprint(&out, "\nNote: ", Printable(caveat), "\n")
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
		fmt.Fprint(out, "    ", Printable(strings.TrimPrefix(file.File, folder)), ": ", file.Reason, "\n")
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

func (f Finding) qualifier() (text string) {
	if f.Rank.Known() {
		text = " on rank " + f.Rank.String()
	}
	if f.Certainty == verdict.Suggested {
		text += " (suggested, not proven)"
	}
	return text
}

func (f Finding) writeChain(out io.Writer, folder string) {
	const indent, deeper = "  ", "      "
	fmt.Fprintln(out)
	writeWrapped(out, "", "         ", fmt.Sprintf("%-8s %s  %s", f.Severity, f.ID, f.Summary))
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
		e.writeLine(out, folder)
	}
	if len(f.Checks) > 0 {
		fmt.Fprint(out, "\n", indent, "Not proven, but worth checking\n")
	}
	for _, check := range f.Checks {
		writeWrapped(out, indent+indent+"- ", deeper, check)
	}
	if f.Advice != "" {
		fmt.Fprint(out, "\n", indent, "What to do\n")
		writeWrapped(out, indent+indent, indent+indent, f.Advice)
	}
}

func (e Evidence) writeLine(out io.Writer, folder string) {
	writeWrapped(out, "    ", "    ", e.place(folder))
	fmt.Fprint(out, "      | ", e.Text, "\n") // unwrapped, so that it can be searched for
}

func (e Evidence) place(folder string) string {
	var details []string
	if e.Rank.Known() {
		details = append(details, "rank "+e.Rank.String())
	}
	if e.Count > 1 {
		details = append(details, format.Count(e.Count)+" times")
	}
	if offset := e.TraceOffsetNS.Or(0); offset < 0 {
		details = append(details, format.Duration(-offset)+" before the trace")
	} else if e.TraceOffsetNS.Known() {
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
