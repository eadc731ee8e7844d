package hop

import (
	"cmp"
	"regexp"
	"strings"
	"sync"

	"github.com/kernelight/kernelight/rpc/internal/shell"
	"github.com/kernelight/kernelight/rpc/internal/watchdog"
)

// The stages of a login, in order.
const (
	stageName = iota
	stageTCP
	stageHostKey
	stageLogin
	stageShell
)

// sshProgress is how far ssh's own log shows it to have come.
type sshProgress struct {
	stage               int  // the one under way
	ignoresAskpass      bool // it is older than 8.4
	connected, proxied  bool
	address, port, user string
	hostName, jumpHost  string
	otherService        string // the first line of a server that is no sshd
	hostKey             string
	methods, method     string // that the server takes; that worked
	keysOffered         int
	badModes            string
}

func (p sshProgress) proxyName() string {
	if p.jumpHost == "" {
		return "the ProxyCommand"
	}
	return "the jump host " + p.jumpHost
}

// sshLog reads OpenSSH's messages at level DEBUG1, and keeps them out of ours.
type sshLog struct {
	watchdog   *watchdog.Watchdog
	mayAsk     bool
	relayed    bool              // its questions come through us, if it is new enough
	otherLines shell.LineHandler // for what is not its log, until the login

	mu    sync.Mutex
	state sshProgress
}

func (l *sshLog) progress() sshProgress {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state
}

var sshMessages = []struct {
	pattern *regexp.Regexp
	reaches int
	note    func(p *sshProgress, match []string)
}{
	{
		regexp.MustCompile(`^Connecting to \S+ \[(.*)\] port (\d+)`),
		stageTCP,
		func(p *sshProgress, m []string) { p.address, p.port = m[1], m[2] },
	},
	{
		regexp.MustCompile(`^Setting implicit ProxyCommand from ProxyJump: .* (\S+)$`),
		stageName,
		func(p *sshProgress, m []string) { p.jumpHost = m[1] },
	},
	{
		regexp.MustCompile(`^Executing proxy (?:dialer )?command`),
		stageTCP,
		func(p *sshProgress, _ []string) { p.proxied = true },
	},
	{regexp.MustCompile(`^Connection established`), stageTCP, func(p *sshProgress, _ []string) { p.connected = true }},
	{
		regexp.MustCompile(`^Local version string \S*OpenSSH\D*([1-7]\.|8\.[0-3])`),
		stageName,
		func(p *sshProgress, _ []string) { p.ignoresAskpass = true },
	},
	{
		regexp.MustCompile(`banner line 0: (.{1,60})`),
		stageTCP,
		func(p *sshProgress, m []string) { p.otherService = m[1] },
	},
	{
		regexp.MustCompile(`^Authenticating to (.*):(\d+) as '(.*)'`),
		stageHostKey,
		func(p *sshProgress, m []string) { p.hostName, p.port, p.user = m[1], m[2], m[3] },
	},
	{
		regexp.MustCompile(`^Server host (?:key|certificate): (\S+ [^\s,]+)`),
		stageHostKey,
		func(p *sshProgress, m []string) { p.hostKey = m[1] },
	},
	{
		regexp.MustCompile(`^Authentications that can continue: (\S+)`),
		stageLogin,
		func(p *sshProgress, m []string) { p.methods = m[1] },
	},
	{
		regexp.MustCompile(`^Offering (?:\w+ )?public key`),
		stageLogin,
		func(p *sshProgress, _ []string) { p.keysOffered++ },
	},
	{regexp.MustCompile(`^Authenticated to .*?(?: using "(.*)")?\.$|^Authentication succeeded \((.*)\)`), stageShell,
		func(p *sshProgress, m []string) { p.method = cmp.Or(m[1], m[2], p.method) }},
	{regexp.MustCompile(`^mux_client_request_session: master session id`), stageShell, func(*sshProgress, []string) {}},
	{
		regexp.MustCompile(`^Remote: .*bad ownership or modes for (.*)`),
		stageShell,
		func(p *sshProgress, m []string) { p.badModes = m[1] },
	},
}

var sshChatter = regexp.MustCompile(
	`^(?:OpenSSH_\S+|Authenticated (?:to|using) |Transferred: sent |Bytes per second: )`,
)

func (l *sshLog) handleLine(line string) (consumed bool) {
	before, message, isDebug := strings.Cut(line, "debug1: ")
	if !isDebug {
		message = before
		if !sshChatter.MatchString(line) {
			return l.progress().stage < stageShell && l.otherLines(line)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, known := range sshMessages {
		if match := known.pattern.FindStringSubmatch(message); match != nil {
			known.note(&l.state, match)
			l.advance(known.reaches)
		}
	}
	return true
}

func (l *sshLog) advance(stage int) {
	if stage <= l.state.stage {
		return
	}
	// ssh may now be waiting for an answer that does not come through us.
	l.state.stage = stage
	if l.mayAsk && stage == stageLogin && (!l.relayed || l.state.ignoresAskpass) {
		l.watchdog.Reset(userActionTimeout)
	} else {
		l.watchdog.Reset(0)
	}
}
