package hop

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/rpc/internal/deliver"
	"github.com/kernelight/kernelight/rpc/internal/hostlist"
	"github.com/kernelight/kernelight/rpc/internal/shell"
	"github.com/kernelight/kernelight/rpc/internal/watchdog"
)

// personTime is how long we wait for someone to act where we cannot see it. sshd gives as long.
const personTime = 2 * time.Minute

var errHung = errors.New("it does not answer")

// journey is the way to one agent. Its steps return false once a check has failed.
type journey struct {
	*walker
	host   hostlist.Host
	ctx    context.Context
	cancel context.CancelCauseFunc
	dog    watchdog.Dog
	nag    *time.Timer
	// makeRoom lets another journey set out.
	makeRoom  func()
	followLog func(name string, log io.Reader) error

	shell       *shell.Shell // nil while still on this machine
	user        string
	isRoot      bool
	inContainer bool // before any that we enter

	hasRemoteCommand, refused bool // of its ssh

	site   Site
	checks []collector.Check

	mu        sync.Mutex
	arrived   bool
	leftovers []*os.Process
}

// setOut waits until few enough others are on their way.
func (w *walker) setOut(ctx context.Context, host hostlist.Host) *journey {
	w.slots <- struct{}{} // an interrupt ends the others, and so frees one
	j := &journey{walker: w, host: host, makeRoom: sync.OnceFunc(func() { <-w.slots })}
	j.ctx, j.cancel = context.WithCancelCause(ctx)
	j.name(stop{})
	go j.dog.Run(j.ctx, w.Patience, func() { j.cancel(errHung) })
	const quietTime = 5 * time.Second
	j.nag = time.AfterFunc(quietTime, func() {
		if !j.dog.Held() {
			w.Note("Still connecting to " + cmp.Or(host.String(), "the workers") + ".")
		}
	})
	return j
}

func (j *journey) arrive(agent *shell.Process) Arrival {
	j.nag.Stop()
	if agent == nil && j.shell != nil {
		j.shell.Stop()
	}
	j.cancel(nil)
	j.makeRoom()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.arrived = true
	return Arrival{
		Site:      j.site,
		Checks:    j.checks,
		Agent:     agent,
		Leftovers: j.leftovers,
		Refused:   j.refused || slices.ContainsFunc(j.checks, refusedBySudo),
	}
}

func refusedBySudo(c collector.Check) bool {
	return c.Name == "sudo" && c.Failed()
}

var loginLink = regexp.MustCompile(
	`(?i)^\W*https://\S+$|\b(visit|open|browser|sign in|log in|authenticate)\b.* https?://`,
)

// passOnLoginLinks shows a request to log in through a browser, and waits for that.
func (j *journey) passOnLoginLinks(line string) (consumed bool) {
	if j.terminal != nil && loginLink.MatchString(line) {
		j.dog.Allow(personTime)
		j.Note(line)
	}
	return false
}

func passed(step, format string, args ...any) collector.Check {
	return collector.Check{Name: step, Status: "ok", Detail: fmt.Sprintf(format, args...)}
}

func failed(step, cause, fix string) collector.Check {
	return collector.Check{Name: step, Status: "failed", Detail: cause, Fix: fix}
}

// note adds a check, and reports whether the journey goes on.
func (j *journey) note(check collector.Check) bool {
	j.dog.Allow(0)
	j.checks = append(j.checks, check)
	return !check.Failed()
}

// here names the machine that commands now run on.
func (j *journey) here() string {
	if j.site.SlurmJob != "" {
		return j.site.Host
	}
	return cmp.Or(j.host.Name, "this machine")
}

// failure explains an error that is no particular step's own.
func (j *journey) failure(step, program string, err error) collector.Check {
	problem, isProblem := errors.AsType[*deliver.Problem](err)
	switch {
	case isProblem:
		return failed(step, problem.Cause, problem.Fix)
	case errors.Is(err, errHung):
		return failed(
			step,
			fmt.Sprintf("%s has not answered for %v", program, j.Patience),
			"If it is only slow, raise --connect-timeout.",
		)
	case isMissing(err):
		return failed(step, fmt.Sprintf("%s is not on the PATH on %s", program, j.here()), j.installAdvice(program))
	}
	if check, ok := j.sudoFailure(err); ok {
		return check
	}
	return failed(step, fmt.Sprintf("%s failed: %v", program, err), "")
}

func (j *journey) installAdvice(program string) string {
	if j.host.Name == "" {
		return fmt.Sprintf("Install it, or pass --ssh with a host that has %s.", program)
	}
	return fmt.Sprintf(
		"Check `ssh %s %s --version`: a command gets a shorter PATH than a login does.",
		j.host.Name,
		program,
	)
}

func isMissing(err error) bool {
	failure, ok := errors.AsType[*shell.Error](err)
	return ok &&
		(failure.Status == shell.NotFound && !says(err, `sudo: (command )?not found`) || says(err, `sudo: \S+: command not found`))
}

// says reports whether a failed command's words match the pattern.
func says(err error, pattern string) bool {
	failure, ok := errors.AsType[*shell.Error](err)
	return ok && regexp.MustCompile("(?i)"+pattern).MatchString(failure.Said)
}

func (j *journey) place() shell.Place {
	if j.shell == nil {
		return shell.Local{Hooks: shell.Hooks{Listen: j.passOnLoginLinks}}
	}
	return j.shell
}

// enter moves the journey behind a command.
func (j *journey) enter(place shell.Place, words ...string) error {
	next, err := place.Enter(j.ctx, words...)
	if err == nil {
		j.shell = next
	}
	return err
}

const surveyScript = `id -un 2>/dev/null || echo "$USER"; id -u 2>/dev/null || echo
if [ -e /.dockerenv ] || [ -e /run/.containerenv ] || [ -d /run/secrets/kubernetes.io ]; then echo container; else echo host; fi
echo "$SSH_CONNECTION"`

// survey learns who and where the shell is, and returns sshd's own port if it is known.
func (j *journey) survey() (port string, err error) {
	output, err := j.shell.Script(j.ctx, surveyScript)
	lines := append(strings.Split(output, "\n"), "", "", "")
	j.user, j.isRoot, j.inContainer = lines[0], lines[1] == "0", lines[2] == "container"
	if connection := strings.Fields(lines[3]); len(connection) == 4 {
		port = connection[3]
	}
	return port, err
}

func (j *journey) startAgent() bool {
	name := cmp.Or(j.site.Name, "this machine")
	delivery := deliver.Delivery{
		Stock: j.stock, Shell: j.shell, Folder: j.AgentFolder,
		Alive: func() { j.dog.Allow(j.Patience) }, // the link's buffers hold megabytes after our last write
		Sending: func(size int64) {
			j.nag.Stop()
			j.Note(fmt.Sprintf("Sending the agent to %s (%d MB).", name, size/1e6))
		},
	}
	detail, err := delivery.Run(j.ctx)
	if err != nil {
		return j.note(j.failure("agent", "the far shell", err))
	}
	return j.note(passed("agent", "%s", detail))
}
