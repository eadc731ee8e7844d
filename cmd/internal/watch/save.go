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

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/analyze/live"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/trace"
)

const (
	// minLeadTime is the time before a fault below which a trace is not shortened any further to make it fit.
	minLeadTime = 100 * time.Millisecond
	// minBurstAge is how long a burst must have run to be the one that is saved. A younger one holds too little.
	minBurstAge = time.Second
	// maxLogNameBytes keeps the name of a saved log well within any file system's limit.
	maxLogNameBytes = 100
)

// SavedTrace describes a trace that watch has saved. It is one line of the command's JSON output.
type SavedTrace struct {
	// Trace is the path of the trace.
	Trace string `json:"trace"`
	// Reason is the reason of the first alarm, and Findings lists all that the trace was saved for.
	Reason   string            `json:"reason"`
	Findings []finding.Finding `json:"findings"`
	StartNS  int64             `json:"start_ns"`
	EndNS    int64             `json:"end_ns"`
	Bytes    int64             `json:"bytes"`
	// Removed lists the older traces that were removed to make room for it.
	Removed []string `json:"removed"`
}

// WriteText writes a few lines for a person about the trace, its findings and what was removed for it.
func (s SavedTrace) WriteText(out io.Writer) error {
	text := fmt.Sprintf("%s Saved %.1f s in %s\n", time.Unix(0, s.EndNS).Format(time.DateTime),
		seconds(s.EndNS-s.StartNS), format.Printable(console.QuotePath(s.Trace)))
	for _, f := range s.Findings {
		text += fmt.Sprintf("  %-8s %s  %s\n", f.Severity, format.Printable(f.ID), format.Printable(f.Summary))
	}
	for _, removed := range s.Removed {
		text += fmt.Sprintf("  Removed %s, to stay under --max-disk.\n", format.Printable(console.QuotePath(removed)))
	}
	_, err := io.WriteString(out, text)
	return err
}

// traceContent is what goes into one saved trace.
type traceContent struct {
	events         *trace.Reader
	startNS, endNS int64
	alarms         []alarm
	// logs is keyed by the logs' paths in the trace.
	logs map[string][]byte
}

// saveTrace stores the events around the alarms in the archive. It halves the time before the earliest alarm until the
// trace fits.
func (s *session) saveTrace(ctx context.Context, snapshot *trace.Reader, alarms []alarm) (SavedTrace, error) {
	scratchDir, err := s.archive.newScratchDir()
	if err != nil {
		return SavedTrace{}, err
	}
	defer func() { _ = scratchDir.Remove() }() // A later run removes what stays.
	draft := filepath.Join(scratchDir.Path, "draft.trace")
	now := time.Now()
	content := traceContent{endNS: now.UnixNano(), logs: s.logs.maskedLogs()}
	earliest := slices.MinFunc(alarms, func(a, b alarm) int { return a.At.Compare(b.At) })
	events := s.withoutEarlierOnDemandWork(snapshot)

	for lead := min(s.Keep, earliest.At.Sub(time.Unix(0, s.Schedule.StartNS))); ; lead /= 2 {
		wantedStartNS := earliest.At.Add(-lead).UnixNano()
		content.events = s.eventsForAlarm(events, wantedStartNS, earliest)
		content.startNS = max(wantedStartNS, firstEventNS(content.events, content.endNS))
		content.alarms, err = s.refreshFindings(ctx, alarms, content)
		if err != nil {
			return SavedTrace{}, err
		}
		saved := SavedTrace{Reason: alarms[0].reason, StartNS: content.startNS, EndNS: content.endNS}
		for _, a := range content.alarms {
			saved.Findings = append(saved.Findings, a.Finding)
		}
		err = s.writeTrace(ctx, draft, content)
		if err == nil {
			err = s.archive.store(draft, now, idForTraceName(content.alarms), &saved)
		}
		if errors.Is(err, trace.ErrWrite) {
			err = fmt.Errorf("%w to %s: %w", trace.ErrWrite, s.archive.dir, systemCause(err))
		}
		mayFitIfShorter := errors.Is(err, errTooLarge) || errors.Is(err, errNoRoom) || errors.Is(err, trace.ErrWrite)
		if !mayFitIfShorter || lead < minLeadTime {
			return saved, err
		}
	}
}

// idForTraceName returns the id of the first alarm that is not a user's request. It returns requestedID only if there
// is no such alarm, because the archive removes traces with that name first.
func idForTraceName(alarms []alarm) string {
	for _, a := range alarms {
		switch {
		case a.reason == reasonUser:
		case a.ID == requestedID: // A user's log rule may have any id.
			return a.reason + "-" + a.ID
		default:
			return a.ID
		}
	}
	return requestedID
}

// eventsForAlarm narrows a reader to the events from startNS on. If kernels are recorded in bursts, it keeps only
// those of the alarm's burst, because the gap between two bursts would look like a hang.
func (s *session) eventsForAlarm(reader *trace.Reader, startNS int64, a alarm) *trace.Reader {
	moment := a.At.UnixNano()
	if a.reason != reasonSlowStep { // A slow step must be saved with the very burst that holds it.
		moment = max(moment-int64(minBurstAge), s.Schedule.StartNS)
	}
	burstStartNS := live.BurstStartNS(s.Schedule, time.Unix(0, moment))
	inBurst := trace.Query{From: trace.Some(max(startNS, burstStartNS))}
	if burstStartNS != 0 {
		inBurst.To = trace.Some(burstStartNS + int64(s.Schedule.Period))
	}
	alwaysRecorded := trace.Query{From: trace.Some(startNS), Kinds: []trace.Kind{trace.Counter, trace.Request}}
	return reader.Narrow(alwaysRecorded, inBurst)
}

// firstEventNS returns the earliest start in a trace's index, or limit if nothing starts before that.
func firstEventNS(reader *trace.Reader, limit int64) int64 {
	first := limit
	for _, extent := range reader.Extents() {
		first = min(first, extent.Start)
	}
	return first
}

// refreshFindings returns the distinct alarms, most severe first. It diagnoses the logs again as they will be saved, so
// that findings from logs have the saved line numbers, and show what followed too.
func (s *session) refreshFindings(ctx context.Context, alarms []alarm, content traceContent) ([]alarm, error) {
	diagnosis, err := s.logs.diagnoserFor(content.logs).DiagnoseDuring(ctx, content.events)
	if err != nil {
		return nil, err
	}
	var refreshed []alarm
	for _, a := range alarms {
		if i := slices.IndexFunc(diagnosis.Findings, func(f finding.Finding) bool { return f.ID == a.ID }); i >= 0 {
			a.Finding = diagnosis.Findings[i]
		} else {
			a.Evidence = append([]finding.Evidence{}, a.Evidence...) // In JSON it must be a list, never null.
			for i := range a.Evidence {
				a.Evidence[i].Line = 0 // It counted from the first unreported line, and not from the saved log's start.
			}
		}
		if !slices.ContainsFunc(refreshed, a.repeats) {
			refreshed = append(refreshed, a)
		}
	}
	slices.SortStableFunc(refreshed, func(a, b alarm) int {
		return cmp.Or(b.Severity.Compare(a.Severity), cmp.Compare(b.Length, a.Length))
	})
	return refreshed, nil
}

// writeTrace writes the content as a trace at path, replacing an earlier attempt. Each alarm becomes an annotation on
// an extra worker, so that reports and the timeline show it.
func (s *session) writeTrace(ctx context.Context, path string, content traceContent) error {
	if err := os.RemoveAll(path); err != nil {
		return err
	}
	writer, err := trace.Create(path, trace.WriteOptions{})
	if err != nil {
		return err
	}
	defer writer.Abort()
	workers, warnings := s.recent.MetadataSince(time.Unix(0, content.startNS))
	annotator := trace.Worker{Role: trace.HostRole, Replica: "watch"}
	for _, worker := range slices.Concat(content.events.Workers(), workers) {
		annotator.ID = max(annotator.ID, worker.ID+1)
	}
	for _, worker := range append(workers, annotator) {
		writer.SetWorker(worker)
	}
	for _, warning := range warnings {
		writer.Warn(warning)
	}
	var annotations trace.Batch
	for _, a := range content.alarms {
		if a.reason != reasonWorkerLost { // A lost worker is among the warnings already.
			annotations.Append(new(inspect.Mark(a.Finding, annotator.ID, content.annotationTimeNS(a))))
		}
	}
	if err := writer.Write(&annotations); err != nil {
		return err
	}
	if err := content.events.Scan(ctx, trace.Query{Columns: trace.AllColumns}, writer.Write); err != nil {
		return err
	}
	for name, text := range content.logs {
		if err := writer.AddFile(name, text, 0o600); err != nil {
			return err
		}
	}
	return writer.Close()
}

// annotationTimeNS returns where on the trace's timeline to show an alarm. It prefers the time of the evidence, such
// as a log line's own timestamp, to the time at which we noticed it.
func (c traceContent) annotationTimeNS(a alarm) int64 {
	for _, evidence := range a.Evidence {
		if at := evidence.StartNS; at != nil && *at >= c.startNS && *at <= c.endNS {
			return *at
		}
	}
	return max(a.At.UnixNano(), c.startNS)
}

var unsafeNameCharacters = regexp.MustCompile(`[^\w.]+`)

// logPathInTrace returns a safe path under logs/ for a log whose name an agent may have chosen.
// The path is not among the keys of taken.
func logPathInTrace(name string, taken map[string][]byte) string {
	if target, file, isRemote := strings.Cut(name, ":"); isRemote {
		name = target + "-" + path.Base(file)
	} else if filepath.IsAbs(name) {
		name = filepath.Base(name)
	}
	name = unsafeNameCharacters.ReplaceAllString(name, "-")
	name = strings.TrimSuffix(strings.Trim(name, "-."), ".log")
	name = "logs/" + cmp.Or(name[max(len(name)-maxLogNameBytes, 0):], "unnamed")
	unique := name + ".log"
	for n := 2; taken[unique] != nil; n++ {
		unique = fmt.Sprintf("%s-%d.log", name, n)
	}
	return unique
}
