package hop

import (
	"cmp"
	"regexp"
	"strings"
	"sync"

	"github.com/kernelight/kernelight/rpc/internal/shell"
	"github.com/kernelight/kernelight/rpc/internal/watchdog"
)

// These are the stages of a login, in order.
const (
	stageName = iota
	stageTCP
	stageHostKey
	stageLogin
	stageShell
)

// sshProgress is how far a login has come, as ssh's own log shows it.
type sshProgress struct {
	// stage is the stage that is under way.
	stage int
	// ignoresAskpass is set if ssh is older than 8.4, and so asks its questions at the terminal by itself.
	ignoresAskpass      bool
	connected, proxied  bool
	address, port, user string
	hostName, jumpHost  string
	// otherService is the first line from a server that is not an sshd.
	otherService string
	hostKey      string
	// methods lists the ways to authenticate that the server takes, and method is the one that worked.
	methods, method string
	keysOffered     int
	// badModes names the file for whose ownership or modes sshd ignored the user's key.
	badModes string
}

// proxyName names the jump host or the ProxyCommand, for a message.
func (p sshProgress) proxyName() string {
	if p.jumpHost == "" {
		return "the ProxyCommand"
	}
	return "the jump host " + p.jumpHost
}

// sshLog follows OpenSSH's messages at level DEBUG1, and keeps them out of our error messages.
type sshLog struct {
	watchdog *watchdog.Watchdog
	// mayAsk is set if ssh can ask the user a question, and relayed if a new enough ssh asks through us.
	mayAsk, relayed bool
	// otherLines handles what ssh prints beside its log, until the login is done.
	otherLines shell.LineHandler

	mu    sync.Mutex
	state sshProgress
}

// progress returns how far the login has come by now.
func (l *sshLog) progress() sshProgress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

// sshMessages lists the messages in ssh's log that show its progress. Each shows that a stage has been
// reached, and has a function that stores what the pattern's groups matched.
var sshMessages = []struct {
	pattern *regexp.Regexp
	reaches int
	store   func(p *sshProgress, match []string)
}{
	{regexp.MustCompile(`^Connecting to \S+ \[(.*)\] port (\d+)`), stageTCP,
		func(p *sshProgress, m []string) { p.address, p.port = m[1], m[2] }},
	{regexp.MustCompile(`^Setting implicit ProxyCommand from ProxyJump: .* (\S+)$`), stageName,
		func(p *sshProgress, m []string) { p.jumpHost = m[1] }},
	{regexp.MustCompile(`^Executing proxy (?:dialer )?command`), stageTCP,
		func(p *sshProgress, _ []string) { p.proxied = true }},
	{regexp.MustCompile(`^Connection established`), stageTCP,
		func(p *sshProgress, _ []string) { p.connected = true }},
	{regexp.MustCompile(`^Local version string \S*OpenSSH\D*([1-7]\.|8\.[0-3])`), stageName,
		func(p *sshProgress, _ []string) { p.ignoresAskpass = true }},
	{regexp.MustCompile(`banner line 0: (.{1,60})`), stageTCP,
		func(p *sshProgress, m []string) { p.otherService = m[1] }},
	{regexp.MustCompile(`^Authenticating to (.*):(\d+) as '(.*)'`), stageHostKey,
		func(p *sshProgress, m []string) { p.hostName, p.port, p.user = m[1], m[2], m[3] }},
	{regexp.MustCompile(`^Server host (?:key|certificate): (\S+ [^\s,]+)`), stageHostKey,
		func(p *sshProgress, m []string) { p.hostKey = m[1] }},
	{regexp.MustCompile(`^Authentications that can continue: (\S+)`), stageLogin,
		func(p *sshProgress, m []string) { p.methods = m[1] }},
	{regexp.MustCompile(`^Offering (?:\w+ )?public key`), stageLogin,
		func(p *sshProgress, _ []string) { p.keysOffered++ }},
	{regexp.MustCompile(`^Authenticated to .*?(?: using "(.*)")?\.$|^Authentication succeeded \((.*)\)`), stageShell,
		func(p *sshProgress, m []string) { p.method = cmp.Or(m[1], m[2], p.method) }},
	{regexp.MustCompile(`^mux_client_request_session: master session id`), stageShell,
		func(*sshProgress, []string) {}},
	{regexp.MustCompile(`^Remote: .*bad ownership or modes for (.*)`), stageShell,
		func(p *sshProgress, m []string) { p.badModes = m[1] }},
}

// unprefixedLogLine matches the lines of ssh's log that do not begin with "debug1:".
var unprefixedLogLine = regexp.MustCompile(
	`^(?:OpenSSH_\S+|Authenticated (?:to|using) |Transferred: sent |Bytes per second: )`,
)

// handleLine is a shell.LineHandler. It consumes the lines of ssh's log, and takes the progress from them.
func (l *sshLog) handleLine(line string) (consumed bool) {
	before, message, isDebug := strings.Cut(line, "debug1: ")
	if !isDebug {
		message = before
		if !unprefixedLogLine.MatchString(line) {
			return l.progress().stage < stageShell && l.otherLines(line)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, kind := range sshMessages {
		if match := kind.pattern.FindStringSubmatch(message); match != nil {
			kind.store(&l.state, match)
			l.advance(kind.reaches)
		}
	}
	return true
}

// advance moves on to a later stage, and gives that stage a full timeout.
func (l *sshLog) advance(stage int) {
	if stage <= l.state.stage {
		return
	}
	l.state.stage = stage
	asksByItself := l.mayAsk && (!l.relayed || l.state.ignoresAskpass)
	if asksByItself && stage == stageLogin { // ssh may now be waiting for a password, and we cannot see that.
		l.watchdog.Reset(userActionTimeout)
	} else {
		l.watchdog.Reset(0)
	}
}
