package demo

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/child"
)

// logFile is kept in memory, so that a killed demo leaves nothing behind.
type logFile struct {
	mu   sync.Mutex
	text []byte
}

func (l *logFile) Write(data []byte) (int, error) {
	const limit = 64 << 20
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.text) < limit {
		l.text = append(l.text, data...)
	}
	return len(data), nil
}

func (l *logFile) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}

// engine is a running `kernelight serve`.
type engine struct {
	command     *exec.Cmd
	address     string
	exited      chan struct{}
	stopped     bool // by us
	interrupted <-chan struct{}
	log         logFile
}

var readyLine = regexp.MustCompile(`engine ready address=(\S+) `)

func startEngine(ctx context.Context, flags ...string) (*engine, error) {
	command := child.Self(append([]string{"serve"}, flags...)...)
	e := &engine{command: command, exited: make(chan struct{}), interrupted: ctx.Done()}
	e.command.Stderr = &e.log
	e.command.WaitDelay = 100 * time.Millisecond // A rank that is stopped keeps the log's pipe open.
	if err := e.command.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the engine: %w", err)
	}
	go func() {
		_ = e.command.Wait() // its log says more
		close(e.exited)
	}()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		if match := readyLine.FindStringSubmatch(e.log.String()); match != nil {
			e.address = match[1]
			return e, nil
		}
		select {
		case <-time.After(10 * time.Millisecond):
		case <-e.exited:
			return nil, e.explain(errors.New("it exited before it was ready"))
		case <-ctx.Done():
			return nil, e.explain(ctx.Err())
		}
	}
}

func (e *engine) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	if strings.HasPrefix(e.address, "@") {
		network = "unix"
	}
	return new(net.Dialer).DialContext(ctx, network, e.address)
}

func (e *engine) hasExited() bool {
	select {
	case <-e.exited:
		return true
	default:
		return false
	}
}

// stop returns when the engine has exited, which it does after its other ranks.
func (e *engine) stop() {
	const (
		stopTime = 10 * time.Second
		// After an interrupt the demo has 2 s in all, and most of that may have gone to the capture.
		interruptedStopTime = 200 * time.Millisecond
	)
	e.stopped = true
	_ = e.command.Process.Signal(syscall.SIGTERM) // it may have exited
	select {
	case <-e.exited:
	case <-e.interrupted:
	case <-time.After(stopTime):
	}
	select {
	case <-e.exited:
	case <-time.After(interruptedStopTime):
		_ = e.command.Process.Kill()
		<-e.exited
	}
}

func (e *engine) hasDied() bool { return e.hasExited() && !e.stopped }

// explain stops the engine, to add its last words to an error.
func (e *engine) explain(err error) error {
	e.stop()
	log := strings.TrimSpace(e.log.String())
	return fmt.Errorf("the engine failed: %w; its log ends: %s", err, log[strings.LastIndexByte(log, '\n')+1:])
}
