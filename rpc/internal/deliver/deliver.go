// Package deliver starts the agent in place of a remote shell. It first uploads the agent, unless the target has an
// intact copy already. cache.sh is the half that runs on the target.
package deliver

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed" // The scripts are embedded.
	"errors"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/rpc/internal/shell"
)

var (
	//go:embed cache.sh
	cacheScript string
	//go:embed from_memory.py
	memoryScript string
)

// FixableError is a failure that comes with what the user can do about it.
type FixableError struct{ Cause, Fix string }

func (e *FixableError) Error() string { return e.Cause }

// Delivery starts one agent on one target.
type Delivery struct {
	Binaries *Binaries
	Shell    *shell.Shell
	// Directory, if set, is the only directory in which the agent may be kept.
	Directory string
	// OnUpload is called before each upload, and OnProgress repeatedly during it.
	OnUpload   func(size int64)
	OnProgress func()

	agent        *binary
	architecture string
	// tools lists which of gzip and python3 the target has.
	tools []string
	// rejections says why each directory that was tried cannot hold the agent.
	rejections []string
}

// Run replaces the shell with the agent, which then speaks on the shell's streams.
// It returns a sentence for doctor that says where the agent is kept.
func (d *Delivery) Run(ctx context.Context) (string, error) {
	if err := d.inspectTarget(ctx); err != nil {
		return "", err
	}
	name := "kernelight-" + d.agent.hash[:16]
	marker := shell.NewMarker()
	directory, how, err := d.findOrUpload(ctx, name)
	switch {
	case err != nil:
		return "", err
	case directory != "":
		err = d.Shell.Exec(ctx, "./"+name+" agent --sent "+marker, marker, nil)
	case slices.Contains(d.tools, "python3") && d.Directory == "":
		how = "run from memory, as no directory can hold it"
		err = d.runFromMemory(ctx, marker)
	default:
		return "", &FixableError{
			Cause: "no directory can hold the agent: " + strings.Join(d.rejections, "; "),
			Fix: "Name one that is writable and allows execution with --agent-dir. " +
				"In a container, mount a tmpfs with exec, or an emptyDir.",
		}
	}
	return fmt.Sprintf("linux/%s, %s%s; its hash is right", d.architecture, how, directory), d.explainStart(err)
}

// findOrUpload returns the directory that holds the agent, or "" if none can. how is "cached in " or "sent to ".
func (d *Delivery) findOrUpload(ctx context.Context, name string) (directory, how string, err error) {
	// A disk may be full only for a moment, with the partial uploads of other clients.
	const maxTries, maxRetryDelay = 3, 2 * time.Second
	for try := 1; ; try++ {
		d.rejections = nil
		directory, err = d.searchDirectories(ctx, "kl_expect "+name+" "+d.agent.hash+"; kl_each_directory kl_find")
		if directory != "" || err != nil {
			return directory, "cached in ", err
		}
		directory, err = d.upload(ctx)
		diskWasFull := strings.Contains(strings.Join(d.rejections, ""), "No space left")
		if directory != "" || err != nil || !diskWasFull || try == maxTries {
			return directory, "sent to ", err
		}
		select {
		case <-time.After(mathrand.N(maxRetryDelay)):
		case <-ctx.Done():
		}
	}
}

// inspectTarget loads cache.sh into the shell, learns the target's system and tools, and chooses the agent for it.
func (d *Delivery) inspectTarget(ctx context.Context) error {
	output, err := d.Shell.Script(ctx, cacheScript+"kl_describe_system; :")
	if err != nil {
		return err
	}
	words := append(strings.Fields(output), "", "")
	system, processor := words[0], words[1]
	if system != "Linux" {
		return &FixableError{
			Cause: fmt.Sprintf("its system is %.40q, and workers are recorded only on Linux", system),
			Fix:   "Name the host or container where the workers run.",
		}
	}
	d.architecture = architectures[processor].name
	d.tools = words[2:]
	d.agent, err = d.Binaries.agentFor(processor)
	return err
}

// searchDirectories runs a script that ends in a call of kl_each_directory, and returns the directory that it found.
// If it found none, the result is "", and the reasons are added to rejections.
func (d *Delivery) searchDirectories(ctx context.Context, script string) (string, error) {
	output, err := d.Shell.Script(ctx, script+" "+shell.Quote(d.Directory)+"; :")
	for line := range strings.Lines(output) {
		line = strings.TrimSpace(line)
		if directory, found := strings.CutPrefix(line, "found "); found {
			return directory, err
		}
		d.rejections = append(d.rejections, line)
	}
	return "", err
}

// upload sends the agent to each usable directory in turn, until it arrives intact in one.
// It returns that directory, or "" if there is none.
func (d *Delivery) upload(ctx context.Context) (string, error) {
	const maxDirectories = 8 // cache.sh has this many candidates.
	receive := func(content io.Reader, size int64, filter string) error {
		script := fmt.Sprintf("kl_receive %d '%s' .draft-%s", size, filter, rand.Text())
		_, err := d.Shell.ScriptWithInput(ctx, script, content)
		return err
	}
	for range maxDirectories {
		directory, err := d.searchDirectories(ctx, "kl_each_directory kl_prepare")
		if directory == "" || err != nil {
			return "", err
		}
		err = d.sendAgent(slices.Contains(d.tools, "gzip"), receive)
		failure, ok := errors.AsType[*shell.Error](err)
		if !ok || failure.Status != 1 { // kl_receive returns 1 if the file could not be stored intact.
			return directory, err
		}
		if failure.Message == "" {
			failure.Message = "the agent arrived with the wrong hash"
		}
		d.rejections = append(d.rejections, directory+": "+failure.Error())
	}
	return "", nil
}

// runFromMemory has python3 read the agent into an anonymous file and execute it, so that no directory is needed.
func (d *Delivery) runFromMemory(ctx context.Context, marker string) error {
	return d.sendAgent(false, func(content io.Reader, size int64, _ string) error {
		python := shell.Quote("python3", "-I", "-S", "-c", memoryScript, fmt.Sprint(size), d.agent.hash)
		agent := shell.Quote("kernelight", "agent", "--sent", marker)
		return d.Shell.Exec(ctx, python+" "+agent, marker, content)
	})
}

// sendAgent calls send with the agent's bytes, their size, and the command that unpacks them on the target.
func (d *Delivery) sendAgent(useGzip bool, send func(content io.Reader, size int64, filter string) error) error {
	if useGzip {
		packed, err := d.agent.packed()
		if err != nil {
			return err
		}
		d.OnUpload(int64(len(packed)))
		return send(progressReader{bytes.NewReader(packed), d.OnProgress}, int64(len(packed)), "gzip -dc")
	}
	file, err := os.Open(d.agent.path)
	if err != nil {
		return err
	}
	defer file.Close()
	d.OnUpload(d.agent.size)
	return send(progressReader{io.LimitReader(file, d.agent.size), d.OnProgress}, d.agent.size, "cat")
}

// explainStart adds a fix to the error of an agent that was delivered but exited at once. It keeps any other error.
func (d *Delivery) explainStart(err error) error {
	failure, ok := errors.AsType[*shell.Error](err)
	if !ok || failure.Cause != nil {
		return err
	}
	if !d.agent.static {
		return &FixableError{
			Cause: "this build of kernelight needs a C library, and cannot run there: " + failure.Error(),
			Fix:   releaseAdvice(d.architecture),
		}
	}
	return &FixableError{
		Cause: "the agent cannot run there: " + failure.Error(),
		Fix:   "If a security policy forbids programs in that directory, name another with --agent-dir.",
	}
}

// progressReader calls onRead before each read, which shows that a slow upload is still moving.
type progressReader struct {
	io.Reader
	onRead func()
}

func (r progressReader) Read(into []byte) (int, error) {
	r.onRead()
	return r.Reader.Read(into)
}
