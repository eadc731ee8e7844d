package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

// Saved is what is said of one trace.
type Saved struct {
	Trace string `json:"trace"`
	// Reason is that of the first alarm, and Findings are all that the trace was saved for.
	Reason   string            `json:"reason"`
	Findings []finding.Finding `json:"findings"`
	StartNS  int64             `json:"start_ns"`
	EndNS    int64             `json:"end_ns"`
	Bytes    int64             `json:"bytes"`
	// Removed are older traces that made room for it.
	Removed []string `json:"removed"`
}

// WriteText writes it for a person.
func (s Saved) WriteText(out io.Writer) error {
	text := fmt.Sprintf(
		"%s Saved %.1f s in %s\n",
		time.Unix(0, s.EndNS).Format(time.DateTime),
		float64(s.EndNS-s.StartNS)/1e9,
		format.Printable(console.QuotePath(s.Trace)),
	)
	for _, f := range s.Findings {
		text += fmt.Sprintf("  %-8s %s  %s\n", f.Severity, format.Printable(f.ID), format.Printable(f.Summary))
	}
	for _, removed := range s.Removed {
		text += fmt.Sprintf("  Removed %s, to stay under --max-disk.\n", format.Printable(console.QuotePath(removed)))
	}
	_, err := io.WriteString(out, text)
	return err
}

// save halves the time before the first alarm until the trace fits on the disk.
func (w *watch) save(ctx context.Context, reader *trace.Reader, due []alarm) (Saved, error) {
	folder, err := w.archive.newScratch()
	if err != nil {
		return Saved{}, err
	}
	defer func() { _ = folder.Remove() }() // A later run removes what stays.
	now, logs := time.Now(), w.logs.snapshot()
	earliest := slices.MinFunc(due, func(a, b alarm) int { return a.at.Compare(b.at) })
	first := earliest.at
	draft := filepath.Join(folder.Path, "draft.trace")
	latest := w.withoutEarlierDemands(reader)
	for lead := min(w.Keep, first.Sub(time.Unix(0, w.Schedule.StartNS))); ; lead /= 2 {
		saved := Saved{Reason: due[0].reason, StartNS: first.Add(-lead).UnixNano(), EndNS: now.UnixNano()}
		part := w.excerpt(latest, saved.StartNS, earliest)
		saved.StartNS = max(saved.StartNS, startOf(part, saved.EndNS))
		explained, err := w.explain(ctx, due, logs, part)
		for _, a := range explained {
			saved.Findings = append(saved.Findings, a.Finding)
		}
		if err == nil {
			err = w.write(ctx, draft, part, saved, explained, logs)
		}
		if err == nil {
			err = w.archive.store(draft, now, nameFor(explained), &saved)
		}
		if errors.Is(err, trace.ErrWrite) {
			err = fmt.Errorf("%w to %s: %w", trace.ErrWrite, w.archive.folder, rootCause(err))
		}
		mayFitIfShorter := errors.Is(err, errTooLarge) || errors.Is(err, errNoRoom) || errors.Is(err, trace.ErrWrite)
		if !mayFitIfShorter || lead < 100*time.Millisecond {
			return saved, err
		}
	}
}

// nameFor returns the id of the gravest alarm, and requestedID only if nothing went wrong.
func nameFor(alarms []alarm) string {
	for _, a := range alarms {
		switch {
		case a.reason == byUser:
		case a.ID == requestedID: // A user's rule may have any id.
			return a.reason + "-" + a.ID
		default:
			return a.ID
		}
	}
	return requestedID
}

// excerpt keeps the kernels of the alarm's burst alone, since the gap between two would pass for a stall.
func (w *watch) excerpt(reader *trace.Reader, from int64, of alarm) *trace.Reader {
	moment := of.at.UnixNano()
	if of.reason != bySlowStep { // a burst that has only begun holds little
		moment = max(moment-int64(time.Second), w.Schedule.StartNS)
	}
	burst := startOfBurst(w.Schedule, time.Unix(0, moment))
	events := trace.Query{From: trace.Some(max(from, burst))}
	if next := burst + int64(w.Schedule.Period); burst != 0 {
		events.To = trace.Some(next)
	}
	return reader.Narrow(trace.Query{From: trace.Some(from), Kinds: []trace.Kind{trace.Counter, trace.Request}}, events)
}

func startOf(part *trace.Reader, otherwise int64) int64 {
	for _, x := range part.Extents() {
		otherwise = min(otherwise, x.Start)
	}
	return otherwise
}

// explain returns the alarms, the gravest first. The findings from logs are found
// again in the lines as they are saved, which now show what followed too.
func (w *watch) explain(
	ctx context.Context,
	due []alarm,
	logs map[string][]byte,
	part *trace.Reader,
) (explained []alarm, err error) {
	diagnosis, err := w.logs.read(logs).DiagnoseDuring(ctx, part)
	if err != nil {
		return nil, err
	}
	for _, a := range due {
		if i := slices.IndexFunc(
			diagnosis.Findings,
			func(again finding.Finding) bool { return again.ID == a.ID },
		); i >= 0 {
			a.Finding = diagnosis.Findings[i]
		} else if a.Evidence = append(
			[]finding.Evidence{},
			a.Evidence...); a.reason == byLog {
			for i := range a.Evidence {
				a.Evidence[i].Line = 0 // it counted from wherever we last looked
			}
		}
		if !slices.ContainsFunc(explained, func(other alarm) bool { return other.key() == a.key() }) {
			explained = append(explained, a)
		}
	}
	slices.SortStableFunc(explained, func(a, b alarm) int { return b.Severity.Compare(a.Severity) })
	return explained, nil
}

func (w *watch) write(
	ctx context.Context,
	draft string,
	part *trace.Reader,
	saved Saved,
	due []alarm,
	logs map[string][]byte,
) error {
	if err := os.RemoveAll(draft); err != nil {
		return err
	}
	writer, err := trace.Create(draft, trace.WriteOptions{})
	if err != nil {
		return err
	}
	defer writer.Abort()
	workers, warnings := w.ring.since(time.Unix(0, saved.StartNS))
	marker := trace.Worker{Role: trace.HostRole, Replica: "watch"}
	for _, worker := range slices.Concat(part.Workers(), workers) {
		marker.ID = max(marker.ID, worker.ID+1)
	}
	for _, worker := range append(workers, marker) {
		writer.SetWorker(worker)
	}
	for _, warning := range warnings {
		writer.Warn(warning)
	}
	var marks trace.Batch
	for _, raised := range due {
		if raised.reason != byLoss { // which is among the warnings
			marks.Append(new(analyze.Mark(raised.Finding, marker.ID, momentOf(raised, saved))))
		}
	}
	if err := writer.Write(&marks); err != nil {
		return err
	}
	if err := part.Scan(ctx, trace.Query{Columns: trace.AllColumns}, writer.Write); err != nil {
		return err
	}
	for name, text := range logs {
		if err := writer.AddFile(name, text, 0o600); err != nil {
			return err
		}
	}
	return writer.Close()
}

// momentOf prefers a line's own time to that at which we saw it.
func momentOf(raised alarm, saved Saved) int64 {
	for _, e := range raised.Evidence {
		if at := trace.OptionalFrom(e.StartNS).Or(0); at >= saved.StartNS && at <= saved.EndNS {
			return at
		}
	}
	return max(raised.at.UnixNano(), saved.StartNS)
}

var unsafeInName = regexp.MustCompile(`[^\w.]+`)

// fileNameFor makes a path within a trace from a name that an agent may have chosen.
func fileNameFor(name string, taken map[string][]byte) string {
	if place, file, isFar := strings.Cut(name, ":"); isFar {
		name = place + "-" + path.Base(file)
	} else if filepath.IsAbs(name) {
		name = filepath.Base(name)
	}
	name = strings.TrimSuffix(strings.Trim(unsafeInName.ReplaceAllString(name, "-"), "-."), ".log")
	name = "logs/" + cmp.Or(name[max(len(name)-100, 0):], "unnamed")
	unique := name + ".log"
	for n := 2; taken[unique] != nil; n++ {
		unique = fmt.Sprintf("%s-%d.log", name, n)
	}
	return unique
}
