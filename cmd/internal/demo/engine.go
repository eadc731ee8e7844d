package demo

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/kernelight/kernelight/cmd/internal/child"
)

const engineURL = "http://engine" // the client dials a socket whatever the name

// engine is a running `kernelight serve`.
type engine struct {
	command *exec.Cmd
	client  *http.Client
	exited  chan struct{}
	log     bytes.Buffer // read only once it has exited
}

// startEngine uses an abstract Unix socket, which needs no free port, no
// loopback interface and no cleaning up.
func startEngine(ctx context.Context) (*engine, error) {
	socket := "@kernelight.demo." + rand.Text()
	e := &engine{
		command: child.Self("serve", "--tp", strconv.Itoa(ranks), "--socket", socket),
		exited:  make(chan struct{}),
		client: &http.Client{Transport: &http.Transport{
			MaxIdleConnsPerHost: clients,
			DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
				return new(net.Dialer).DialContext(ctx, "unix", socket)
			},
		}},
	}
	e.command.Stderr = &e.log
	if err := e.command.Start(); err != nil {
		return nil, fmt.Errorf("cannot start the engine: %w", err)
	}
	go func() {
		_ = e.command.Wait() // its log says more
		close(e.exited)
	}()
	if err := e.waitUntilReady(ctx); err != nil {
		return nil, e.explain(err)
	}
	return e, nil
}

func (e *engine) waitUntilReady(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	for exchange(ctx, e.client, http.MethodGet, "/health", nil) != nil {
		select {
		case <-time.After(20 * time.Millisecond):
		case <-e.exited:
			return errors.New("it exited before it was ready")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}

// stop returns when the engine has exited, which it does after its other ranks.
func (e *engine) stop() {
	_ = e.command.Process.Signal(syscall.SIGTERM) // it may have exited
	select {
	case <-e.exited:
	case <-time.After(10 * time.Second):
		_ = e.command.Process.Kill()
		<-e.exited
	}
}

// explain stops the engine, to add its last words to an error.
func (e *engine) explain(err error) error {
	e.stop()
	log := strings.TrimSpace(e.log.String())
	return fmt.Errorf("the engine failed: %w; its log ends: %s", err, log[strings.LastIndexByte(log, '\n')+1:])
}
