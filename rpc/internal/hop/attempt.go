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

const (
	// userActionTimeout is how long we wait for the user to act where we cannot see it. sshd waits as long.
	userActionTimeout = 2 * time.Minute
	// slowNoticeDelay is how long a connection may take before the user is told that it is still under way.
	slowNoticeDelay = 5 * time.Second
)

// timeoutAdvice ends the fix for each step that stayed silent.
const timeoutAdvice = "If it is only slow, raise --connect-timeout."

var errHung = errors.New("it does not answer")

// attempt is one attempt to connect to one target. Each of its steps adds a check, and returns false if that failed.
type attempt struct {
	*Connector
	host   hostlist.Host
	ctx    context.Context
	cancel context.CancelCauseFunc
	// watchdog cancels the attempt with errHung when a step stays silent for StepTimeout.
	watchdog   watchdog.Watchdog
	slowNotice *time.Timer
	// releaseSlot lets another attempt begin. It may be called more than once.
	releaseSlot func()
	// followLog, if set, is given the target's log as it grows, and no agent is started.
	followLog func(name string, log io.Reader) error

	// shell is the shell behind the hops crossed so far. It is nil until the first hop.
	shell  *shell.Shell
	user   string
	isRoot bool
	// inContainer is set if the login itself lands in a container.
	inContainer bool

	// hasRemoteCommand is set if the user's ssh configuration has a RemoteCommand, which must be turned off.
	hasRemoteCommand bool
	loginRefused     bool

	target Target
	checks []collector.Check

	mu        sync.Mutex
	finished  bool
	leftovers []*os.Process
}

// newAttempt begins an attempt, once fewer than Parallel others are under way. The caller must finish it.
func (c *Connector) newAttempt(ctx context.Context, host hostlist.Host) *attempt {
	c.slots <- struct{}{} // This need not watch ctx, because an interrupt ends the others and so frees a slot.
	a := &attempt{Connector: c, host: host, releaseSlot: sync.OnceFunc(func() { <-c.slots })}
	a.ctx, a.cancel = context.WithCancelCause(ctx)
	a.target = c.newTarget(host, destination{})
	go a.watchdog.Run(a.ctx, c.StepTimeout, func() { a.cancel(errHung) })
	a.slowNotice = time.AfterFunc(slowNoticeDelay, func() {
		if !a.watchdog.IsPaused() {
			c.Note("Still connecting to " + cmp.Or(host.String(), "the workers") + ".")
		}
	})
	return a
}

// finish ends the attempt and returns its result. If there is no agent, it closes the shell.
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

// refusedBySudo reports whether a check is a failure of sudo.
func refusedBySudo(c collector.Check) bool {
	return c.Name == "sudo" && c.Failed()
}

// loginLink matches a line in which ssh or kubectl asks the user to log in through a browser.
var loginLink = regexp.MustCompile(
	`(?i)^\W*https://\S+$|\b(visit|open|browser|sign in|log in|authenticate)\b.* https?://`,
)

// showLoginLink is a shell.LineHandler. It shows a request to log in through a browser, and allows time for that.
func (a *attempt) showLoginLink(line string) (consumed bool) {
	if a.terminal != nil && loginLink.MatchString(line) {
		a.watchdog.Reset(userActionTimeout)
		a.Note(line)
	}
	return false
}

// passedCheck returns the check for a step that worked, with a detail that is formatted as by fmt.Sprintf.
func passedCheck(step, format string, args ...any) collector.Check {
	return collector.Check{Name: step, Status: "ok", Detail: fmt.Sprintf(format, args...)}
}

// failedCheck returns the check for a step that failed, with its cause and its fix.
func failedCheck(step, cause, fix string) collector.Check {
	return collector.Check{Name: step, Status: "failed", Detail: cause, Fix: fix}
}

// addCheck adds a check and gives the next step a full timeout. It reports whether the attempt can go on.
func (a *attempt) addCheck(check collector.Check) bool {
	a.watchdog.Reset(0)
	a.checks = append(a.checks, check)
	return !check.Failed()
}

// pass adds a check that passed, with a detail that is formatted as by fmt.Sprintf. It returns true.
func (a *attempt) pass(step, format string, args ...any) bool {
	return a.addCheck(passedCheck(step, format, args...))
}

// fail adds a check that failed. It returns false.
func (a *attempt) fail(step, cause, fix string) bool {
	return a.addCheck(failedCheck(step, cause, fix))
}

// machineName names the machine that commands now run on.
func (a *attempt) machineName() string {
	if a.target.SlurmJob != "" {
		return a.target.Host
	}
	return cmp.Or(a.host.Name, "this machine")
}

// explainError returns the failed check for an error that any step can meet: a timeout, a program that is not
// installed, or a refusal by sudo. Any other error is quoted as it is.
func (a *attempt) explainError(step, program string, err error) collector.Check {
	problem, isProblem := errors.AsType[*deliver.FixableError](err)
	switch {
	case isProblem:
		return failedCheck(step, problem.Cause, problem.Fix)
	case errors.Is(err, errHung):
		cause := fmt.Sprintf("%s has not answered for %v", program, a.StepTimeout)
		return failedCheck(step, cause, timeoutAdvice)
	case isNotInstalled(err):
		return failedCheck(step, program+" is not on the PATH on "+a.machineName(), a.installAdvice(program))
	}
	if check, ok := a.explainSudo(err); ok {
		return check
	}
	return failedCheck(step, fmt.Sprintf("%s failed: %v", program, err), "")
}

// installAdvice returns the fix for a program that is not on the PATH.
func (a *attempt) installAdvice(program string) string {
	if a.host.Name == "" {
		return fmt.Sprintf("Install it, or pass --ssh with a host that has %s.", program)
	}
	return fmt.Sprintf("Check `ssh %s %s --version`: a command gets a shorter PATH than a login does.",
		a.host.Name, program)
}

// isNotInstalled reports whether a command failed because its program was not found.
func isNotInstalled(err error) bool {
	failure, ok := errors.AsType[*shell.Error](err)
	// If it is sudo itself that is missing, that says nothing of the command.
	shellLacksIt := ok && failure.Status == shell.NotFound && !errorMatches(err, sudoMissingPattern)
	return shellLacksIt || errorMatches(err, `sudo: \S+: command not found`)
}

// errorMatches reports whether a failed command's message matches a regular expression, ignoring case.
func errorMatches(err error, pattern string) bool {
	failure, ok := errors.AsType[*shell.Error](err)
	return ok && regexp.MustCompile("(?i)"+pattern).MatchString(failure.Message)
}

// runner returns where commands now run: in the shell behind the last hop, or else on this machine.
func (a *attempt) runner() shell.Runner {
	if a.shell == nil {
		return shell.Local{Hooks: shell.Hooks{OnStderr: a.showLoginLink}}
	}
	return a.shell
}

// enter crosses one hop, by a command such as `docker exec -i NAME`. Later commands run behind it.
func (a *attempt) enter(runner shell.Runner, words ...string) error {
	next, err := runner.Enter(a.ctx, words...)
	if err == nil {
		a.shell = next
	}
	return err
}

// identifyScript prints four lines: the user's name, the uid, "container" or "host", and $SSH_CONNECTION.
const identifyScript = `id -un 2>/dev/null || echo "$USER"; id -u 2>/dev/null || echo
if [ -e /.dockerenv ] || [ -e /run/.containerenv ] || [ -d /run/secrets/kubernetes.io ]
then echo container; else echo host; fi
echo "$SSH_CONNECTION"`

// identifyShell learns which user the shell runs as, and whether it is in a container.
// It returns the port that sshd itself listens on, if that is known.
func (a *attempt) identifyShell() (sshdPort string, err error) {
	output, err := a.shell.Script(a.ctx, identifyScript)
	var lines [4]string
	copy(lines[:], strings.Split(output, "\n"))
	a.user = lines[0]
	a.isRoot = lines[1] == "0"
	a.inContainer = lines[2] == "container"
	if connection := strings.Fields(lines[3]); len(connection) == 4 {
		sshdPort = connection[3]
	}
	return sshdPort, err
}

// startAgent replaces the shell with the agent, and first copies that to the target if it is not there yet.
func (a *attempt) startAgent() bool {
	name := cmp.Or(a.target.Name, "this machine")
	delivery := deliver.Delivery{
		Binaries:  a.binaries,
		Shell:     a.shell,
		Directory: a.AgentDirectory,
		// The link's buffers can hold megabytes after our last write, so that gets extra time.
		OnProgress: func() { a.watchdog.Reset(a.StepTimeout) },
		OnUpload: func(size int64) {
			a.slowNotice.Stop()
			a.Note(fmt.Sprintf("Sending the agent to %s (%d MB).", name, size/1e6))
		},
	}
	detail, err := delivery.Run(a.ctx)
	if err != nil {
		return a.addCheck(a.explainError("agent", "the remote shell", err))
	}
	return a.pass("agent", "%s", detail)
}
