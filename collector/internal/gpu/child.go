package gpu

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// silenceLimit leaves room for NVML to start on a host whose driver has gone to sleep.
const silenceLimit = 30 * time.Second

// unreaped counts those that were killed and have yet to exit. A long watch must not pile them up.
var unreaped atomic.Int32

const mostUnreaped = 4

// Follow runs the program, and passes on its readings until ctx ends or it fails.
// It never waits for the program to exit, which one stuck in the driver cannot.
func Follow(ctx context.Context, program string, take func(Message)) error {
	if unreaped.Load() >= mostUnreaped {
		return errors.New("kernelight-nvml is stuck in the driver, and cannot be killed")
	}
	output, theirs, err := os.Pipe()
	if err != nil {
		return err
	}
	defer output.Close()
	command := exec.Command(program)
	// It names functions that a driver may lack, so they must be looked up only when they are called.
	command.Env = slices.DeleteFunc(
		os.Environ(),
		func(setting string) bool { return strings.HasPrefix(setting, "LD_BIND_NOW=") },
	)
	command.Stdout, command.Stderr, command.SysProcAttr = theirs, theirs, detached()
	_, err = command.StdinPipe()
	if err == nil {
		err = command.Start()
	}
	_ = theirs.Close()
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("kernelight-nvml cannot start: it is not there, or it needs glibc")
	} else if err != nil {
		return fmt.Errorf("kernelight-nvml cannot start: %w", err)
	}
	exited := make(chan error, 1)
	reaped := make(chan struct{})
	go func() { exited <- command.Wait(); close(reaped) }()
	defer func() {
		_ = command.Process.Kill() // it may have exited
		unreaped.Add(1)
		go func() { <-reaped; unreaped.Add(-1) }()
	}()
	defer context.AfterFunc(ctx, func() { _ = output.Close() })()

	said, err := readAll(output, take)
	switch {
	case errors.Is(err, errNoReading) || ctx.Err() == nil && errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New(cmp.Or(said, "NVML does not answer"))
	case ctx.Err() != nil:
		return nil
	}
	select {
	case err = <-exited:
	case <-time.After(time.Second):
	}
	return fmt.Errorf(
		"kernelight-nvml ended (%w): %.200s",
		cmp.Or(err, errors.New("exit status 0")),
		cmp.Or(said, "it said nothing"),
	)
}

var errNoReading = errors.New("no reading")

// readAll returns the fault that the program named, or else the first line that is no message.
func readAll(output *os.File, take func(Message)) (said string, err error) {
	lines := bufio.NewScanner(output)
	for _ = output.SetReadDeadline(time.Now().Add(silenceLimit)); lines.Scan(); _ = output.SetReadDeadline(time.Now().Add(silenceLimit)) {
		var message Message
		switch {
		case json.Unmarshal(lines.Bytes(), &message) != nil:
			said = cmp.Or(said, lines.Text())
		case message.Fault != "":
			return message.Fault, errNoReading
		case message.GPU.GPU != "":
			take(message)
		}
	}
	return said, lines.Err()
}
