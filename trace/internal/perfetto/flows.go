package perfetto

import "github.com/kernelight/kernelight/trace"

// anchor is the start of a slice.
type anchor struct {
	pid  int
	tid  trace.Optional
	time int64
}

// launches holds those whose work has not begun. Many calls start none, so the oldest are forgotten.
type launches struct{ recent, older map[trace.Optional]anchor }

func (l *launches) add(correlation trace.Optional, at anchor) {
	const generation = 1 << 17
	if l.recent == nil || len(l.recent) == generation {
		l.recent, l.older = map[trace.Optional]anchor{}, l.recent
	}
	if _, seen := l.recent[correlation]; !seen {
		l.recent[correlation] = at
	}
}

// take succeeds once for a launch, so a graph has one arrow and not hundreds.
func (l *launches) take(correlation trace.Optional) (at anchor, found bool) {
	at, found = l.recent[correlation]
	if found {
		delete(l.recent, correlation)
	} else if at, found = l.older[correlation]; found {
		delete(l.older, correlation)
	}
	return at, found
}

// writeFlow must follow both slices, since Perfetto binds each end to the slice that is open on its track.
func (w *writer) writeFlow(from, to anchor) {
	w.flows++
	w.begin(
		's',
		"flow",
		"launch",
		from.pid,
	).integer(
		"tid",
		from.tid,
	).time(
		"ts",
		from.time,
	).integer(
		"id",
		trace.Some(w.flows),
	).end(
		"}",
	)
	w.begin(
		'f',
		"flow",
		"launch",
		to.pid,
	).integer(
		"tid",
		to.tid,
	).time(
		"ts",
		to.time,
	).integer(
		"id",
		trace.Some(w.flows),
	).end(
		`,"bp":"e"}`,
	)
}
