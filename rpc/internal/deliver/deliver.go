// Package deliver turns a far shell into the agent, which it sends there if need be.
package deliver

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed" // for the scripts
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

// FixableError is a failure that the user can mend.
type FixableError struct{ Cause, Fix string }

func (p *FixableError) Error() string { return p.Cause }

// Delivery is one agent's way to one place.
type Delivery struct {
	Stock *Binaries
	Shell *shell.Shell
	// Folder, if set, is the only place to keep the agent.
	Folder string
	// Sending is called before each upload, and Alive as it goes.
	Sending func(size int64)
	Alive   func()

	agent        *agent
	architecture string
	tools        []string
	obstacles    []string
}

// Run leaves the agent speaking on the shell's streams, and says where it is kept.
func (d *Delivery) Run(ctx context.Context) (string, error) {
	if err := d.survey(ctx); err != nil {
		return "", err
	}
	name, marker := "kernelight-"+d.agent.hash[:16], shell.NewMarker()
	folder, how, err := d.place(ctx, name)
	switch {
	case err != nil:
		return "", err
	case folder != "":
		err = d.Shell.Exec(ctx, "./"+name+" agent --sent "+marker, marker, nil)
	case slices.Contains(d.tools, "python3") && d.Folder == "":
		how, err = "run from memory, as no folder can hold it", d.runFromMemory(ctx, marker)
	default:
		return "", &FixableError{
			"no folder can hold the agent: " + strings.Join(d.obstacles, "; "),
			"Name one that is writable and allows programs with --agent-dir. In a container, mount a tmpfs with exec, or an emptyDir.",
		}
	}
	return fmt.Sprintf("linux/%s, %s%s; its hash is right", d.architecture, how, folder), d.whyNotRunning(err)
}

// place returns the folder that holds the agent, or "" if none can.
func (d *Delivery) place(ctx context.Context, name string) (folder, how string, err error) {
	const attempts = 3
	for attempt := 1; ; attempt++ {
		d.obstacles = nil
		folder, err = d.search(ctx, "kl_expect "+name+" "+d.agent.hash+"; kl_each kl_find")
		if folder != "" || err != nil {
			return folder, "cached in ", err
		}
		folder, err = d.upload(ctx)
		if folder != "" || err != nil || attempt == attempts ||
			!strings.Contains(strings.Join(d.obstacles, ""), "No space left") {
			return folder, "sent to ", err
		}
		select {
		case <-time.After(mathrand.N(2 * time.Second)): // other clients' drafts may have filled it
		case <-ctx.Done():
		}
	}
}

func (d *Delivery) survey(ctx context.Context) error {
	output, err := d.Shell.Script(ctx, cacheScript+"kl_survey; :")
	if err != nil {
		return err
	}
	words := append(strings.Fields(output), "", "")
	if words[0] != "Linux" {
		return &FixableError{
			fmt.Sprintf("its system is %.40q, and workers are recorded only on Linux", words[0]),
			"Name the host or container where the workers run.",
		}
	}
	d.architecture, d.tools = architectures[words[1]].name, words[2:]
	d.agent, err = d.Stock.forProcessor(words[1])
	return err
}

// search runs kl_each, and returns "" if no folder would do.
func (d *Delivery) search(ctx context.Context, script string) (folder string, err error) {
	output, err := d.Shell.Script(ctx, script+" "+shell.Quote(d.Folder)+"; :")
	for line := range strings.Lines(output) {
		line = strings.TrimSpace(line)
		if folder, found := strings.CutPrefix(line, "found "); found {
			return folder, err
		}
		d.obstacles = append(d.obstacles, line)
	}
	return "", err
}

func (d *Delivery) upload(ctx context.Context) (folder string, err error) {
	const mostFolders = 8
	for range mostFolders {
		folder, err = d.search(ctx, "kl_each kl_prepare")
		if folder == "" || err != nil {
			return "", err
		}
		err = d.withContent(slices.Contains(d.tools, "gzip"), func(content io.Reader, size int64, filter string) error {
			_, err := d.Shell.ScriptWithInput(ctx, fmt.Sprintf("kl_receive %d '%s' .draft-%s", size, filter, rand.Text()), content)
			return err
		})
		failure, ok := errors.AsType[*shell.Error](err)
		if !ok || failure.Status != 1 {
			return folder, err
		}
		if failure.Message == "" {
			failure.Message = "the agent arrived with the wrong hash"
		}
		d.obstacles = append(d.obstacles, folder+": "+failure.Error())
	}
	return "", nil
}

func (d *Delivery) runFromMemory(ctx context.Context, marker string) error {
	return d.withContent(false, func(content io.Reader, size int64, _ string) error {
		command := shell.Quote(
			"python3",
			"-I",
			"-S",
			"-c",
			memoryScript,
			fmt.Sprint(size),
			d.agent.hash,
			"kernelight",
			"agent",
			"--sent",
			marker,
		)
		return d.Shell.Exec(ctx, command, marker, content)
	})
}

// withContent gives the agent's bytes, and the command that unpacks them.
func (d *Delivery) withContent(compress bool, send func(content io.Reader, size int64, filter string) error) error {
	if compress {
		packed, err := d.agent.packed()
		if err != nil {
			return err
		}
		d.Sending(int64(len(packed)))
		return send(lively{bytes.NewReader(packed), d.Alive}, int64(len(packed)), "gzip -dc")
	}
	file, err := os.Open(d.agent.path)
	if err != nil {
		return err
	}
	defer file.Close()
	d.Sending(d.agent.size)
	return send(lively{io.LimitReader(file, d.agent.size), d.Alive}, d.agent.size, "cat")
}

func (d *Delivery) whyNotRunning(err error) error {
	failure, ok := errors.AsType[*shell.Error](err)
	if !ok || failure.Cause != nil {
		return err
	}
	if !d.agent.static {
		return &FixableError{
			"this build of kernelight needs a C library, and cannot run there: " + failure.Error(),
			releaseAdvice(d.architecture),
		}
	}
	return &FixableError{
		"the agent cannot run there: " + failure.Error(),
		"If a security policy forbids programs in that folder, name another with --agent-dir.",
	}
}

// lively shows that a slow link is still moving.
type lively struct {
	io.Reader
	alive func()
}

func (l lively) Read(into []byte) (int, error) {
	l.alive()
	return l.Reader.Read(into)
}
