package rpc

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/hop"
	"github.com/kernelight/kernelight/rpc/internal/hostlist"
	"github.com/kernelight/kernelight/trace"
)

const (
	forever = 10 * 365 * 24 * time.Hour
	// A place that fails is tried again after the first of these, and then ever less often.
	leastRetryTime, mostRetryTime = 2 * time.Second, time.Minute
	// Logins that keep failing could lock the account.
	refusedRetryTime = 15 * time.Minute
	// lastLinesTime is how long a container's log may outlast its agent.
	lastLinesTime = time.Second
)

// Watcher takes what Watch yields. It must be safe for concurrent use, and copy what it keeps.
type Watcher interface {
	SetWorker(trace.Worker)
	Write(*trace.Batch) error
	Warn(trace.Warning)
	// Gone says that a worker has exited, or can no longer be reached.
	Gone(worker int32)
	// Log is given a log as it grows, in pieces that need not end with a line.
	Log(name string, text []byte)
	// SetPlace says that a host, pod or container is being watched, or else why not.
	SetPlace(name string, failure error)
}

// Watch records until ctx ends. It takes up new workers, and goes back to the places
// that it loses. It fails if no place can be watched at first, or the watcher cannot write.
// Of the options, it heeds neither Duration, Engine, Inject nor Progress.
func Watch(
	ctx context.Context,
	where Where,
	connect ConnectOptions,
	options RecordOptions,
	schedule collector.Schedule,
	watcher Watcher,
) error {
	plan, err := where.plan()
	if err != nil {
		return err
	}
	p := &patrol{
		Watcher:  watcher,
		options:  options,
		schedule: schedule,
		connect:  connect,
		roaming:  where.Selector != "",
	}
	p.options.Duration, p.options.Engine, p.options.Inject = forever, nil, false
	p.ctx, p.abort = context.WithCancelCause(ctx)
	defer p.abort(nil)
	if where.IsLocal() {
		p.run([]hostlist.Host{{}}, p.visitThisMachine)
	} else {
		connect.apply(plan).Patrol(func(hosts []hostlist.Host, visit hop.Visit) {
			p.run(hosts, func(host hostlist.Host, watched func(string) bool) (links []Link) {
				arrivals := visit(p.ctx, host, watched)
				for _, arrival := range arrivals {
					links = append(
						links,
						newLink(arrival, max(len(hosts)*len(arrivals), p.leastPlaces(where)), p.connect),
					)
				}
				return links
			})
		})
	}
	if ctx.Err() != nil {
		return nil
	}
	return context.Cause(p.ctx)
}

type patrol struct {
	Watcher
	options    RecordOptions
	schedule   collector.Schedule
	connect    ConnectOptions
	roaming    bool // new places can appear
	ctx        context.Context
	abort      context.CancelCauseFunc
	ids        atomic.Int32
	pageReader atomic.Pointer[receiver]
	adjust     sync.Mutex

	firstTries sync.WaitGroup
	mu         sync.Mutex
	everBegun  bool
	failures   []error
}

// leastPlaces keeps a worker's name from depending on how many places a later visit finds.
func (p *patrol) leastPlaces(where Where) int {
	if p.roaming || where.SlurmJob != "" || len(where.Containers) > 1 || len(where.Pods) > 0 {
		return 2
	}
	return 1
}

// A visitor links to the places behind a host, but for those that are being watched.
type visitor func(host hostlist.Host, watched func(name string) bool) []Link

func (p *patrol) visitThisMachine(hostlist.Host, func(string) bool) []Link {
	client, err := dialLocal(p.connect)
	if err != nil {
		return []Link{{Checks: []collector.Check{{Name: "agent", Status: "failed", Detail: err.Error()}}}}
	}
	return []Link{{Client: client}}
}

func (p *patrol) run(hosts []hostlist.Host, visit visitor) {
	var group sync.WaitGroup
	p.firstTries.Add(len(hosts))
	for _, host := range hosts {
		group.Go(func() { p.keep(host, visit) })
	}
	p.firstTries.Wait()
	p.mu.Lock()
	if !p.everBegun {
		p.abort(errors.Join(p.failures...))
	}
	p.mu.Unlock()
	group.Wait()
}

// keep visits a host again whenever one of its places is not being watched.
func (p *patrol) keep(host hostlist.Host, visit visitor) {
	var watched sync.Map
	var links sync.WaitGroup
	var leftovers []*os.Process
	lost, pause := make(chan struct{}, 1), leastRetryTime
	for first := true; p.ctx.Err() == nil; first = false {
		visited := visit(host, func(name string) bool { _, is := watched.Load(name); return is })
		var settled sync.WaitGroup
		for _, link := range visited {
			leftovers, link.leftovers = append(leftovers, link.leftovers...), nil
			watched.Store(link.Name, true)
			settled.Add(1)
			links.Go(func() {
				p.watch(link, first, sync.OnceFunc(settled.Done))
				watched.Delete(link.Name)
				select {
				case lost <- struct{}{}:
				default:
				}
			})
		}
		settled.Wait()
		if first {
			p.firstTries.Done()
		}
		if slices.ContainsFunc(visited, func(l Link) bool { return l.refused }) {
			pause = refusedRetryTime
		}
		pause = p.awaitNextVisit(lost, pause)
	}
	links.Wait()
	Cluster{{leftovers: leftovers}}.Close()
}

// awaitNextVisit returns the pause to make the next time.
func (p *patrol) awaitNextVisit(lost <-chan struct{}, pause time.Duration) time.Duration {
	began := time.Now()
	var lookAgain <-chan time.Time
	if p.roaming {
		lookAgain = time.After(mostRetryTime)
	}
	select {
	case <-lost:
	case <-lookAgain:
	case <-p.ctx.Done():
	}
	if time.Since(began) >= mostRetryTime {
		pause = leastRetryTime
	}
	select {
	case <-time.After(pause):
	case <-p.ctx.Done():
	}
	return min(2*pause, mostRetryTime)
}

// watch records one place for as long as its link lasts.
func (p *patrol) watch(link Link, first bool, settle func()) {
	defer settle()
	defer Cluster{link}.Close()
	r := &recording{
		RecordOptions: p.options,
		writer:        p.Watcher,
		watcher:       p.Watcher,
		schedule:      &p.schedule,
		ids:           &p.ids,
		pageReader:    &p.pageReader,
	}
	if !first && link.Client != nil && link.Client.site.Container != "" { // it may have been restarted
		r.PIDs = nil
	}
	if r.Adjust != nil {
		r.Adjust = func(w *trace.Worker) {
			p.adjust.Lock()
			defer p.adjust.Unlock()
			p.options.Adjust(w)
		}
	}
	following, stopFollowing := context.WithCancel(p.ctx)
	var logs sync.WaitGroup
	begin := sync.OnceFunc(func() {
		p.note(link.Name, nil)
		logs.Go(func() { p.followLog(following, link) })
		settle()
	})
	r.Progress = func(Progress) { begin() }
	_, err := r.run(p.ctx, Cluster{link})
	for _, worker := range r.sources[0].workers {
		p.Gone(worker.ID)
	}
	if errors.Is(err, trace.ErrWrite) {
		p.abort(err)
	} else if p.ctx.Err() == nil {
		p.note(link.Name, cmp.Or(err, errors.New("its capture has ended")))
	}
	defer time.AfterFunc(lastLinesTime, stopFollowing).Stop()
	logs.Wait()
	stopFollowing()
}

func (p *patrol) note(place string, failure error) {
	p.mu.Lock()
	p.everBegun = p.everBegun || failure == nil
	if !p.everBegun {
		p.failures = append(p.failures, failure)
	}
	p.mu.Unlock()
	p.SetPlace(place, failure)
}

func (p *patrol) followLog(ctx context.Context, link Link) {
	for pause := leastRetryTime; link.followLog != nil && ctx.Err() == nil; pause = min(2*pause, mostRetryTime) {
		began := time.Now()
		if p.followLogOnce(ctx, link).refused {
			pause = refusedRetryTime
		} else if time.Since(began) >= mostRetryTime { // as when the kubelet rotates it
			pause = leastRetryTime
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}

func (p *patrol) followLogOnce(ctx context.Context, link Link) Link {
	arrival := link.followLog(ctx, func(name string, log io.Reader) error {
		for piece := make([]byte, 64<<10); ; {
			n, err := log.Read(piece)
			p.Log(name, piece[:n])
			if errors.Is(err, io.EOF) {
				return nil
			} else if err != nil {
				return err
			}
		}
	})
	ended := newLink(arrival, 1, ConnectOptions{})
	(Cluster{ended}).Close()
	if ctx.Err() == nil && ended.Checks[len(ended.Checks)-1].Failed() {
		p.Warn(trace.Warning{ID: "log-not-followed", Message: "its log is not watched: " + ended.Err().Error()})
	}
	return ended
}
