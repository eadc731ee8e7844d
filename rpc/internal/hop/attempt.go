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
	"github.com/kernelight/kernelight/internal/hostlist"
	"github.com/kernelight/kernelight/rpc/internal/deliver"
	"github.com/kernelight/kernelight/rpc/internal/shell"
	"github.com/kernelight/kernelight/rpc/internal/watchdog"
)

// userActionTimeout is how long we wait for someone to act where we cannot see it. sshd gives as long.
const userActionTimeout = 2 * time.Minute

var errHung = errors.New("it does not answer")

// attempt is the way to one agent. Its steps return false once a check has failed.
type attempt struct {
	*Connector
	host       hostlist.Host
	ctx        context.Context
	cancel     context.CancelCauseFunc
	watchdog   watchdog.Watchdog
	slowNotice *time.Timer
	// releaseSlot lets another journey set out.
	releaseSlot func()
	followLog   func(name string, log io.Reader) error

	shell       *shell.Shell // nil while still on this machine
	user        string
	isRoot      bool
	inContainer bool // before any that we enter

	hasRemoteCommand, loginRefused bool // of its ssh

	target Target
	checks []collector.Check

	mu        sync.Mutex
	finished  bool
	leftovers []*os.Process
}

// newAttempt waits until few enough others are on their way.
func (w *Connector) newAttempt(ctx context.Context, host hostlist.Host) *attempt {
	w.slots <- struct{}{} // an interrupt ends the others, and so frees one
	a := &attempt{Connector: w, host: host, releaseSlot: sync.OnceFunc(func() { <-w.slots })}
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	a.target = w.newTarget(host, destination{})
	go a.watchdog.Run(a.ctx, w.StepTimeout, func() { a.cancel(errHung) })
	const quietTime = 5 * time.Second
	a.slowNotice = time.AfterFunc(quietTime, func() {
		if !a.watchdog.IsPaused() {
			w.Note("Still connecting to " + cmp.Or(host.String(), "the workers") + ".")
		}
	})
	return a
}

func (a *attempt) finish(agent *shell.Process) Connection {
	a.slowNotice.Stop()
	if agent == nil && a.shell != nil {
		a.shell.Stop()
	}
	a.cancel(nil)
	a.releaseSlot()
	a.mu.Lock()
	defer a.mu.Unlock()
	a.finished = true
	return Connection{
		Target:       a.target,
		Checks:       a.checks,
		Agent:        agent,
		Leftovers:    a.leftovers,
		LoginRefused: a.loginRefused || slices.ContainsFunc(a.checks, refusedBySudo),
	}
}

func refusedBySudo(c collector.Check) bool {
	return c.Name == "sudo" && c.Failed()
}

var loginLink = regexp.MustCompile(
	`(?i)^\W*https://\S+$|\b(visit|open|browser|sign in|log in|authenticate)\b.* https?://`,
)

// showLoginLink shows a request to log in through a browser, and waits for that.
func (a *attempt) showLoginLink(line string) (consumed bool) {
	if a.terminal != nil && loginLink.MatchString(line) {
		a.watchdog.Reset(userActionTimeout)
		a.Note(line)
	}
	return false
}

func passedCheck(step, format string, args ...any) collector.Check {
	return collector.Check{Name: step, Status: "ok", Detail: fmt.Sprintf(format, args...)}
}

func failedCheck(step, cause, fix string) collector.Check {
	return collector.Check{Name: step, Status: "failed", Detail: cause, Fix: fix}
}

// addCheck adds a check, and reports whether the journey goes on.
func (a *attempt) addCheck(check collector.Check) bool {
	a.watchdog.Reset(0)
	a.checks = append(a.checks, check)
	return !check.Failed()
}

// machineName names the machine that commands now run on.
func (a *attempt) machineName() string {
	if a.target.SlurmJob != "" {
		return a.target.Host
	}
	return cmp.Or(a.host.Name, "this machine")
}

// explainError explains an error that is no particular step's own.
func (a *attempt) explainError(step, program string, err error) collector.Check {
	problem, isProblem := errors.AsType[*deliver.FixableError](err)
	switch {
	case isProblem:
		return failedCheck(step, problem.Cause, problem.Fix)
	case errors.Is(err, errHung):
		return failedCheck(
			step,
			fmt.Sprintf("%s has not answered for %v", program, a.StepTimeout),
			"If it is only slow, raise --connect-timeout.",
		)
	case isNotInstalled(err):
		return failedCheck(step, fmt.Sprintf("%s is not on the PATH on %s", program, a.machineName()), a.installAdvice(program))
	}
	if check, ok := a.explainSudo(err); ok {
		return check
	}
	return failedCheck(step, fmt.Sprintf("%s failed: %v", program, err), "")
}

func (a *attempt) installAdvice(program string) string {
	if a.host.Name == "" {
		return fmt.Sprintf("Install it, or pass --ssh with a host that has %s.", program)
	}
	return fmt.Sprintf(
		"Check `ssh %s %s --version`: a command gets a shorter PATH than a login does.",
		a.host.Name,
		program,
	)
}

func isNotInstalled(err error) bool {
	failure, ok := errors.AsType[*shell.Error](err)
	return ok &&
		(failure.Status == shell.NotFound && !errorMatches(err, `sudo: (command )?not found`) || errorMatches(err, `sudo: \S+: command not found`))
}

// errorMatches reports whether a failed command's words match the pattern.
func errorMatches(err error, pattern string) bool {
	failure, ok := errors.AsType[*shell.Error](err)
	return ok && regexp.MustCompile("(?i)"+pattern).MatchString(failure.Message)
}

func (a *attempt) runner() shell.Runner {
	if a.shell == nil {
		return shell.Local{Hooks: shell.Hooks{OnStderr: a.showLoginLink}}
	}
	return a.shell
}

// enter moves the journey behind a command.
func (a *attempt) enter(place shell.Runner, words ...string) error {
	next, err := place.Enter(a.ctx, words...)
	if err == nil {
		a.shell = next
	}
	return err
}

const surveyScript = `id -un 2>/dev/null || echo "$USER"; id -u 2>/dev/null || echo
if [ -e /.dockerenv ] || [ -e /run/.containerenv ] || [ -d /run/secrets/kubernetes.io ]; then echo container; else echo host; fi
echo "$SSH_CONNECTION"`

// identifyShell learns who and where the shell is, and returns sshd's own port if it is known.
func (a *attempt) identifyShell() (port string, err error) {
	output, err := a.shell.Script(a.ctx, surveyScript)
	lines := append(strings.Split(output, "\n"), "", "", "")
	a.user, a.isRoot, a.inContainer = lines[0], lines[1] == "0", lines[2] == "container"
	if connection := strings.Fields(lines[3]); len(connection) == 4 {
		port = connection[3]
	}
	return port, err
}

func (a *attempt) startAgent() bool {
	name := cmp.Or(a.target.Name, "this machine")
	delivery := deliver.Delivery{
		Stock: a.binaries, Shell: a.shell, Folder: a.AgentDirectory,
		Alive: func() { a.watchdog.Reset(a.StepTimeout) }, // the link's buffers hold megabytes after our last write
		Sending: func(size int64) {
			a.slowNotice.Stop()
			a.Note(fmt.Sprintf("Sending the agent to %s (%d MB).", name, size/1e6))
		},
	}
	detail, err := delivery.Run(a.ctx)
	if err != nil {
		return a.addCheck(a.explainError("agent", "the far shell", err))
	}
	return a.addCheck(passedCheck("agent", "%s", detail))
}
