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

// memoryLog collects a log in memory, so that a killed demo leaves no file behind.
type memoryLog struct {
	mu   sync.Mutex
	text []byte
}

func (l *memoryLog) Write(data []byte) (int, error) {
	const limit = 64 << 20 // A long `demo --view` must not fill the memory.
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.text) < limit {
		l.text = append(l.text, data...)
	}
	return len(data), nil
}

func (l *memoryLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return string(l.text)
}

// engineProcess is a running `kernelight serve`.
type engineProcess struct {
	command     *exec.Cmd
	address     string
	exited      chan struct{}
	stopped     bool // It is set once stop has been called.
	interrupted <-chan struct{}
	log         memoryLog
}

var readyLine = regexp.MustCompile(`engine ready address=(\S+) `)

// startEngine runs `kernelight serve` with the flags, and waits until its log says that it is ready.
func startEngine(ctx context.Context, flags ...string) (*engineProcess, error) {
	command := child.Self(append([]string{"serve"}, flags...)...)
	e := &engineProcess{command: command, exited: make(chan struct{}), interrupted: ctx.Done()}
	e.command.Stderr = &e.log
	e.command.WaitDelay = 100 * time.Millisecond // A rank that is stopped keeps the log's pipe open.
	if err := e.command.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the engine: %w", err)
	}
	go func() {
		_ = e.command.Wait() // The log says more than the exit status does.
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
			return nil, e.stopWithError(errors.New("it exited before it was ready"))
		case <-ctx.Done():
			return nil, e.stopWithError(ctx.Err())
		}
	}
}

// dial connects to the engine, whatever address the HTTP client asks for.
func (e *engineProcess) dial(ctx context.Context, network, _ string) (net.Conn, error) {
	if strings.HasPrefix(e.address, "@") {
		network = "unix"
	}
	return new(net.Dialer).DialContext(ctx, network, e.address)
}

func (e *engineProcess) hasExited() bool {
	select {
	case <-e.exited:
		return true
	default:
		return false
	}
}

// stop sends SIGTERM and waits for the engine to exit, which it does after its other ranks. It kills an engine that
// takes too long.
func (e *engineProcess) stop() {
	const (
		stopTime = 10 * time.Second
		// After an interrupt the demo has 2 s in all, and most of that may have gone to the capture.
		interruptedStopTime = 200 * time.Millisecond
	)
	e.stopped = true
	_ = e.command.Process.Signal(syscall.SIGTERM) // It may have exited already.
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

// hasDied reports whether the engine exited without being told to.
func (e *engineProcess) hasDied() bool { return e.hasExited() && !e.stopped }

// stopWithError stops the engine, and returns the error together with the last line of its log.
func (e *engineProcess) stopWithError(err error) error {
	e.stop()
	log := strings.TrimSpace(e.log.String())
	return fmt.Errorf("the engine failed: %w; its log ends: %s", err, log[strings.LastIndexByte(log, '\n')+1:])
}
