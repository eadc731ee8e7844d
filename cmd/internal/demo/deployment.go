package demo

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/trace"
)

// deployment holds a scenario's running engines, with their logs and the clients' logs.
type deployment struct {
	engines []*engineProcess // The one that takes requests is last.
	logs    map[string]fmt.Stringer
	sysfs   *scratch.Dir // It is nil if there are no rails.
}

// frontEngine returns the engine that takes the requests.
func (d *deployment) frontEngine() *engineProcess { return d.engines[len(d.engines)-1] }

// start starts the scenario's engine, after its prefill engine if it has one.
func (d *deployment) start(ctx context.Context, scenario Scenario) (err error) {
	// An abstract socket needs no free port, no loopback interface and no cleaning up.
	listenFlags := []string{"--socket", "@kernelight.demo." + rand.Text()}
	anyPort := []string{"--port", "0"}
	if scenario.overTCP {
		listenFlags = anyPort
	}
	if scenario.prefillFlags == nil {
		return d.addEngine(ctx, "engine", slices.Concat(scenario.flags, listenFlags))
	}
	d.sysfs, err = scratch.Temp("rails")
	if err != nil {
		return err
	}
	if err := d.addEngine(
		ctx,
		"prefill",
		slices.Concat(scenario.prefillFlags, d.roleFlags("prefill"), anyPort),
	); err != nil {
		return err
	}
	prefillURL := []string{"--prefill-url", "http://" + d.frontEngine().address}
	return d.addEngine(ctx, "decode", slices.Concat(scenario.flags, listenFlags, d.roleFlags("decode"), prefillURL))
}

func (d *deployment) roleFlags(role string) []string {
	return []string{"--role", role, "--sysfs", filepath.Join(d.sysfs.Path, role)}
}

// addEngine starts one engine, and keeps its log under the given name.
func (d *deployment) addEngine(ctx context.Context, name string, flags []string) error {
	e, err := startEngine(ctx, flags...)
	if err != nil {
		return err
	}
	d.engines = append(d.engines, e)
	d.logs[name+".log"] = &e.log
	return nil
}

func (d *deployment) pids() (pids []int) {
	for _, e := range d.engines {
		pids = append(pids, e.command.Process.Pid)
	}
	return pids
}

// crashError returns an error that describes an engine that has exited by itself, or nil if none has.
func (d *deployment) crashError() error {
	if i := slices.IndexFunc(d.engines, (*engineProcess).hasDied); i >= 0 {
		return d.engines[i].stopWithError(errors.New("it exited"))
	}
	return nil
}

func (d *deployment) stop() {
	for _, e := range slices.Backward(d.engines) {
		e.stop()
	}
}

func (d *deployment) close() {
	d.stop()
	if d.sysfs != nil {
		_ = d.sysfs.Remove() // A later run removes what stays.
	}
}

// save puts the client's figures, the logs and the rails' counters in the trace's directory.
func (d *deployment) save(writer *trace.Writer, report *load.Report) error {
	figures, _ := json.MarshalIndent(report, "", "  ") // Its numbers are all finite, so this cannot fail.
	if err := writer.AddFile("bench.json", append(figures, '\n'), 0o666); err != nil {
		return err
	}
	for name, log := range d.logs {
		if err := writer.AddFile("logs/"+name, []byte(log.String()), 0o666); err != nil {
			return err
		}
	}
	if d.sysfs == nil {
		return nil
	}
	counters := os.DirFS(d.sysfs.Path)
	return fs.WalkDir(counters, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || name == scratch.LockFile {
			return err
		}
		content, err := fs.ReadFile(counters, name)
		if err != nil {
			return err
		}
		return writer.AddFile("sysfs/"+name, content, 0o666)
	})
}
