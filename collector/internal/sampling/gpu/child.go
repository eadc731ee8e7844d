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

const (
	// maxSilence leaves room for NVML to start on a host whose driver has gone to sleep.
	maxSilence = 30 * time.Second
	// maxUnreaped keeps a long watch from piling up programs that are stuck in the driver.
	maxUnreaped = 4
	// exitStatusTimeout is how long to wait for the exit status of a program whose output has closed.
	exitStatusTimeout = time.Second
)

// unreaped counts the programs that have been killed and have yet to exit.
var unreaped atomic.Int32

// errFault means that the program sent a Message with a Fault.
var errFault = errors.New("kernelight-nvml reported a fault")

// runProgram runs kernelight-nvml, and passes each reading to onReading until ctx ends or the program fails.
// It then kills the program but does not wait for it, because one that is stuck in the driver cannot exit.
func runProgram(ctx context.Context, path string, onReading func(Message)) error {
	if unreaped.Load() >= maxUnreaped {
		return errors.New("kernelight-nvml is stuck in the driver, and cannot be killed")
	}
	command, output, err := startProgram(path)
	if errors.Is(err, fs.ErrNotExist) {
		return errors.New("kernelight-nvml cannot start: it is not there, or it needs glibc")
	}
	if err != nil {
		return fmt.Errorf("kernelight-nvml cannot start: %w", err)
	}
	defer output.Close()
	exitStatus := make(chan error, 1)
	reaped := make(chan struct{})
	go func() {
		exitStatus <- command.Wait()
		close(reaped)
	}()
	defer func() {
		_ = command.Process.Kill() // It may have exited.
		unreaped.Add(1)
		go func() {
			<-reaped
			unreaped.Add(-1)
		}()
	}()
	stopClosing := context.AfterFunc(ctx, func() { _ = output.Close() })
	defer stopClosing()

	explanation, err := readMessages(output, onReading)
	wentSilent := ctx.Err() == nil && errors.Is(err, os.ErrDeadlineExceeded)
	if errors.Is(err, errFault) || wentSilent {
		return errors.New(cmp.Or(explanation, "NVML does not answer"))
	}
	if ctx.Err() != nil {
		return nil
	}
	select {
	case err = <-exitStatus:
	case <-time.After(exitStatusTimeout):
	}
	return fmt.Errorf("kernelight-nvml ended (%w): %.200s",
		cmp.Or(err, errors.New("exit status 0")), cmp.Or(explanation, "it said nothing"))
}

// startProgram starts kernelight-nvml, and returns the pipe that carries both its standard output and its errors.
func startProgram(path string) (*exec.Cmd, *os.File, error) {
	output, programsEnd, err := os.Pipe()
	if err != nil {
		return nil, nil, err
	}
	defer programsEnd.Close()
	command := exec.Command(path)
	// The program names functions that a driver may lack, so they must be looked up only when they are called.
	command.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return strings.HasPrefix(setting, "LD_BIND_NOW=")
	})
	command.Stdout = programsEnd
	command.Stderr = programsEnd
	command.SysProcAttr = ownProcessGroup()
	_, err = command.StdinPipe() // The program exits when its input closes, and so never outlives this process.
	if err == nil {
		err = command.Start()
	}
	if err != nil {
		_ = output.Close()
		return nil, nil, err
	}
	return command, output, nil
}

// readMessages passes on each reading until the output ends, stays silent for maxSilence, or holds a fault.
// The explanation is that fault, or else the first line that is not a Message, such as the loader's error.
func readMessages(output *os.File, onReading func(Message)) (explanation string, err error) {
	lines := bufio.NewScanner(output)
	for {
		_ = output.SetReadDeadline(time.Now().Add(maxSilence)) // Scan reports a closed pipe.
		if !lines.Scan() {
			return explanation, lines.Err()
		}
		var message Message
		err := json.Unmarshal(lines.Bytes(), &message)
		switch {
		case err != nil:
			explanation = cmp.Or(explanation, lines.Text())
		case message.Fault != "":
			return message.Fault, errFault
		case message.GPU.GPU != "":
			onReading(message)
		}
	}
}
