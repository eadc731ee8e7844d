// Package hop finds its way to each agent: through ssh, then srun, then sudo,
// then kubectl, Docker or Podman. It notes each step as a check, so that any
// command can say which one failed.
package hop

import (
	"context"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/deliver"
	"github.com/kernelight/kernelight/rpc/internal/hostlist"
	"github.com/kernelight/kernelight/rpc/internal/prompt"
	"github.com/kernelight/kernelight/rpc/internal/shell"
)

// Plan says where to go, and how.
type Plan struct {
	Hosts     []hostlist.Host
	SSHConfig string
	SlurmJob  string

	Pods                         []string
	Selector, Namespace, Context string

	Containers []string
	Runtime    string
	Sudo       bool

	Program     string
	AgentFolder string
	Parallel    int
	Patience    time.Duration // for each step
	Note        func(string)

	// ReadLog, if set, is given each place's log, one at a time, and no agent is started.
	ReadLog func(name string, log io.Reader) error
}

// Arrival is the end of one journey.
type Arrival struct {
	Site
	Checks []collector.Check
	// Agent is nil if the last check failed.
	Agent *shell.Process
	// Refused is set if a password or a key was turned down.
	Refused bool
	// Leftovers must be killed once all the other links have closed.
	Leftovers []*os.Process
	// Again makes the same journey anew.
	Again func(context.Context) Arrival
	// FollowLog is set for a container that a Patrol has reached.
	FollowLog LogFollower
}

// LogFollower passes a log's new lines to read, until the log or ctx ends.
type LogFollower func(ctx context.Context, read func(name string, log io.Reader) error) Arrival

// Visit makes the journeys behind one host, but for those to places that skip names.
type Visit func(ctx context.Context, host hostlist.Host, skip func(name string) bool) []Arrival

// Site is what the way to an agent has shown, and the agent cannot see.
type Site struct {
	Name           string // in messages
	Host           string
	Container      string
	Image, ImageID string
	SlurmJob       string
	HostPIDs       map[int]int // by pid in the container
}

// stop is one place behind a login.
type stop struct {
	node, job string
	jobName   string // as squeue shows it: 4217_3 in an array, 4217+1 in a heterogeneous job
	oneOfJobs bool
	pod       *pod
	container string
	checks    []collector.Check // that found it
}

// walker holds what a plan's journeys share.
type walker struct {
	Plan
	stock    *deliver.Stock
	terminal *prompt.Terminal // nil if there is none
	slots    chan struct{}
	reading  sync.Mutex // of a log
}

func (p Plan) withWalker(use func(*walker)) {
	w := &walker{
		Plan:     p,
		stock:    &deliver.Stock{Program: p.Program},
		terminal: prompt.Open(),
		slots:    make(chan struct{}, p.Parallel),
	}
	if w.terminal != nil {
		defer w.terminal.Close()
	}
	use(w)
}

// Patrol lets use visit the hosts as often as it likes. Passwords are remembered until it returns.
func (p Plan) Patrol(use func([]hostlist.Host, Visit)) {
	hosts := p.Hosts
	if len(hosts) == 0 {
		hosts = []hostlist.Host{{}}
	}
	p.withWalker(func(w *walker) { use(hosts, w.visit) })
}

// Walk makes every journey, a few at a time, and returns them in the order given.
func (p Plan) Walk(ctx context.Context) []Arrival {
	var byHost [][]Arrival
	p.Patrol(func(hosts []hostlist.Host, visit Visit) {
		byHost = make([][]Arrival, len(hosts))
		var group sync.WaitGroup
		for i, host := range hosts {
			group.Go(func() { byHost[i] = visit(ctx, host, func(string) bool { return false }) })
		}
		group.Wait()
	})
	return slices.Concat(byHost...)
}

// visit goes to each stop behind a host. The login that lists them goes on to
// the first, so that a single stop takes a single password.
func (w *walker) visit(ctx context.Context, host hostlist.Host, skip func(name string) bool) []Arrival {
	first := w.setOut(ctx, host)
	var stops []stop
	if first.logIn() {
		stops = first.listStops()
	}
	if len(stops) == 0 {
		return []Arrival{first.arrive(nil)}
	}
	stops = slices.DeleteFunc(stops, func(to stop) bool {
		trial := &journey{walker: w, host: host}
		trial.name(to)
		return skip(trial.site.Name)
	})
	if len(stops) == 0 {
		for _, process := range first.arrive(nil).Leftovers {
			_ = process.Kill() // the links that we skipped were there first, so none rides on it
		}
		return nil
	}
	arrivals := make([]Arrival, len(stops))
	var group sync.WaitGroup
	for i := 1; i < len(stops); i++ {
		group.Go(func() { arrivals[i] = w.setOut(ctx, host).travel(stops[i]) })
	}
	arrivals[0] = first.goTo(stops[0])
	group.Wait()
	return arrivals
}

func (j *journey) travel(to stop) Arrival {
	j.name(to)
	if !j.logIn() {
		return j.arrive(nil)
	}
	return j.goTo(to)
}

func (j *journey) listStops() (stops []stop) {
	if len(j.Pods) > 0 || j.Selector != "" {
		return j.listPods()
	}
	places := []stop{{}}
	if j.SlurmJob != "" {
		places = j.listNodes()
	}
	if len(j.Containers) == 0 {
		return places
	}
	for _, place := range places {
		for _, place.container = range j.Containers {
			stops = append(stops, place)
		}
	}
	return stops
}

func (j *journey) goTo(to stop) Arrival {
	j.name(to)
	j.checks = append(j.checks, to.checks...)
	ok := !slices.ContainsFunc(to.checks, collector.Check.Failed) && (to.node == "" || j.enterNode(to))
	switch {
	case !ok:
	case j.ReadLog != nil || j.followLog != nil:
		j.readLogs(to)
		return j.arrive(nil)
	case to.pod != nil:
		ok = j.enterPod(to)
	case to.container != "":
		ok = j.enterContainer(to.container)
	case j.Sudo:
		ok = j.enterRootShell()
	}
	if !ok || !j.startAgent() {
		return j.arrive(nil)
	}
	arrival, plan, host := j.arrive(j.shell.Process), j.Plan, j.host
	arrival.Again = func(ctx context.Context) (again Arrival) {
		plan.withWalker(func(w *walker) { again = w.setOut(ctx, host).travel(to) })
		return again
	}
	if w := j.walker; to.container != "" {
		arrival.FollowLog = func(ctx context.Context, read func(string, io.Reader) error) Arrival {
			second := w.setOut(ctx, host)
			second.followLog = read
			return second.travel(to)
		}
	}
	return arrival
}

// name calls a place what the user would: by its pod, else its node, else its host.
func (j *journey) name(to stop) {
	site := &j.site
	site.Name, site.Host = j.host.String(), j.host.String()
	if slices.ContainsFunc(j.Hosts, func(h hostlist.Host) bool { return h != j.host && h.String() == site.Host }) {
		site.Name = j.host.User + "@" + site.Name
	}
	within := func(name string) {
		if site.Name == "" {
			site.Name = name
		} else {
			site.Name += "/" + name
		}
	}
	if (to.pod != nil || to.node != "") && len(j.Hosts) < 2 {
		site.Name = ""
	}
	switch {
	case to.pod != nil:
		site.Host = to.pod.Spec.NodeName
		within(to.pod.Metadata.Name)
	case to.node != "":
		site.Host = to.node
		within(to.node)
		if to.oneOfJobs {
			within(to.job)
		}
	}
	several := len(j.Containers) > 1 || to.pod != nil && len(j.Containers) == 0 && len(to.pod.workerContainers()) > 1
	if to.container != "" && (several || site.Name == "") {
		within(to.container)
	}
}
