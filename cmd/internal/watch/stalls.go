package watch

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/finding"
)

// staleInSGLang outlasts the 30 s for which an idle SGLang may still report its last requests.
const staleInSGLang = 35 * time.Second

// stalls notices an engine that has stopped working while it has requests. Its
// ranks are judged together, since data-parallel ones may idle beside the others.
type stalls struct {
	limit   time.Duration
	engines map[engineKey]*silence
}

type engineKey struct{ role, replica string }

type silence struct {
	last   member        // the worker whose work arrived last
	length time.Duration // counting only time in which kernels were recorded
	raised bool
}

// check is called each time that so much more has been recorded.
func (s *stalls) check(
	workers map[int32]member,
	running map[int32]float64,
	recorded time.Duration,
	now time.Time,
) (alarms []alarm) {
	latest, requests, total := map[engineKey]member{}, map[engineKey]float64{}, 0.0
	for id, m := range workers {
		key := engineKey{m.Role, m.Replica}
		if count, known := running[id]; known {
			requests[key], total = requests[key]+count, total+count
		}
		if m.worked.After(latest[key].worked) {
			latest[key] = m
		}
	}
	silences := map[engineKey]*silence{}
	for key, m := range latest {
		count, known := requests[key]
		if !known && len(latest) == 1 && len(requests) > 0 { // as from --metrics-url
			count, known = total, true
		}
		quiet := s.engines[key]
		if quiet == nil || !quiet.last.worked.Equal(m.worked) {
			quiet = &silence{last: m}
		}
		// A host that only follows another has no counters of its own.
		silences[key] = quiet
		if known && count == 0 || !known && len(requests) > 0 && total == 0 {
			quiet.length = 0
		} else if quiet.length += recorded; quiet.length >= s.limit && !quiet.raised && (m.Engine != "sglang" || now.Sub(m.worked) >= staleInSGLang) {
			quiet.raised, alarms = true, append(alarms, quiet.alarm(key, count, known, now))
		}
	}
	s.engines = silences
	return alarms
}

func (s *silence) alarm(key engineKey, requests float64, known bool, now time.Time) alarm {
	name := "The " + cmp.Or(strings.TrimSpace(key.role+" "+key.replica), "engine's") + " workers"
	f := finding.Finding{
		ID:       "steps-stopped",
		Severity: finding.Error,
		Summary: fmt.Sprintf(
			"%s were seen to finish no device work for %.0f s, with %.0f request(s) in hand.",
			name,
			now.Sub(s.last.worked).Seconds(),
			requests,
		),
		Evidence: []finding.Evidence{
			{
				Text:    "The last work ended here. A kernel that never ends leaves no record.",
				Worker:  new(int64(s.last.ID)),
				StartNS: new(s.last.workedUntil),
			},
		},
		Advice: "The rank that launched the fewest collectives is the one that the others wait for. `py-spy dump` shows where it is.",
	}
	if !known {
		f.Severity = finding.Info
		f.Summary = fmt.Sprintf(
			"%s were seen to finish no device work for %.0f s. No counter says whether they had requests.",
			name,
			now.Sub(s.last.worked).Seconds(),
		)
		f.Advice = "Turn the engine's metrics on, or name them with --metrics-url, so that an idle engine is not taken for a hung one."
	}
	return alarm{Finding: f, reason: byStall, at: s.last.worked, subject: name}
}
