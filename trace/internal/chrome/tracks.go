package chrome

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/traceevent"
)

// process is a pid, which may be a number or any text.
type process struct {
	label  string // its name, or else its pid
	pid    trace.Optional
	rank   trace.Optional
	tracks map[string]*track

	hasDeviceWork, hasHostWork bool
	// owner numbers the real process. Some tools give each device a pid of its own.
	owner int64
}

// track is a tid.
type track struct {
	*process
	name   string
	number int64 // the tid, or one made up for a tid that is text

	hasDeviceCategory, hasHostCategory, hasNoCategory bool

	// Its events are device work, or else a summary of such work, unless their category says otherwise.
	isDevice, isSummary bool
	device, stream      trace.Optional
	open                []trace.Event // begun, and not yet ended
}

// layout is what a first reading shows, since a track can be named after its events.
type layout struct {
	processes []*process
	byPID     map[string]*process
	tracks    int
}

const maxTracks = 1 << 18

// trackOf returns nil for a new track past the limit.
func (l *layout) trackOf(r *traceevent.Record) *track {
	p := l.byPID[r.Text(traceevent.Process)]
	if p != nil {
		if t := p.tracks[r.Text(traceevent.Thread)]; t != nil {
			return t
		}
	}
	l.tracks++
	if l.tracks > maxTracks {
		return nil
	}
	if p == nil {
		p = &process{
			label:  strings.Clone(r.Text(traceevent.Process)),
			pid:    r.Number(traceevent.Process),
			tracks: map[string]*track{},
		}
		l.byPID[p.label], l.processes = p, append(l.processes, p)
	}
	t := &track{
		process: p,
		name:    strings.Clone(r.Text(traceevent.Thread)),
		number:  r.Number(traceevent.Thread).Or(int64(-l.tracks)),
	}
	p.tracks[t.name] = t
	return t
}

func (l *layout) observe(r *traceevent.Record) bool {
	phase := r.Phase()
	if !strings.ContainsRune("MXBbC", rune(phase)) {
		return true
	}
	t := l.trackOf(r)
	switch kind := kindOf(r.Text(traceevent.Category)); {
	case t == nil, phase == 'C':
	case phase != 'M':
		t.hasDeviceCategory = t.hasDeviceCategory || kind.OnDevice()
		t.hasHostCategory = t.hasHostCategory || kind != 0 && !kind.OnDevice()
		t.hasNoCategory = t.hasNoCategory || kind == 0
	case r.Text(traceevent.Name) == "process_name":
		t.label, t.rank = strings.Clone(r.Text(label)), r.Number(rank)
	case r.Text(traceevent.Name) == "thread_name":
		t.name = strings.Clone(r.Text(label))
	}
	return true
}

var (
	// A bare "GPU Process", as a browser has, runs on the host.
	deviceLabel = regexp.MustCompile(
		`(?i)(?:^|[^a-z])(?:[gnxt]pu|cuda|device)[ :#_-]{0,2}(\d+)|^(?:gpu|cuda functions)$`,
	)
	streamLabel = regexp.MustCompile(`(?i)(?:^|[^a-z])stream[ :#_-]{0,2}(\d+)`)
	rankLabel   = regexp.MustCompile(`(?i)(?:^|[^a-z])rank[ :#_=-]?(\d+)`)
	hostLabel   = regexp.MustCompile(`(?i)(^|[^a-z])(cpu|host|python)|stream:all`)
)

func numberIn(pattern *regexp.Regexp, text string) trace.Optional {
	if match := pattern.FindStringSubmatch(text); match != nil {
		if n, err := strconv.ParseInt(match[1], 10, 64); err == nil {
			return trace.Some(n)
		}
	}
	return trace.Optional{}
}

// settle decides what each track is, and which processes are one.
func (l *layout) settle() {
	var hosts []*process
	mixed := false
	for i, p := range l.processes {
		p.owner = int64(i)
		if !p.rank.Known() {
			p.rank = numberIn(rankLabel, p.label)
		}
		p.settleTracks()
		if p.hasHostWork {
			hosts, mixed = append(hosts, p), mixed || p.hasDeviceWork
		}
	}
	if len(hosts) == 1 && !mixed &&
		!slices.ContainsFunc(l.processes, func(p *process) bool { return p.rank.Known() && p.rank != hosts[0].rank }) {
		for _, p := range l.processes {
			p.owner = hosts[0].owner
		}
	}
}

func (p *process) settleTracks() {
	onDevice, labelled, hasStreams := deviceLabel.MatchString(p.label) && !hostLabel.MatchString(p.label), false, false
	for _, t := range p.tracks {
		t.stream, t.device = numberIn(streamLabel, t.name), numberIn(deviceLabel, t.name+" "+p.label)
		labelled, hasStreams = labelled || t.hasDeviceCategory, hasStreams || t.stream.Known()
	}
	for _, t := range p.tracks {
		// XLA repeats a device's kernels as operators and modules, on tracks beside its streams.
		t.isDevice = !labelled &&
			(onDevice && (t.stream.Known() || !hasStreams) || deviceLabel.MatchString(t.name) && !hostLabel.MatchString(t.name))
		t.isSummary = onDevice && !t.isDevice && !t.hasHostCategory
		p.hasDeviceWork = p.hasDeviceWork || t.hasDeviceCategory || t.hasNoCategory && t.isDevice
		p.hasHostWork = p.hasHostWork || t.hasHostCategory || t.hasNoCategory && !t.isDevice && !t.isSummary
	}
}
