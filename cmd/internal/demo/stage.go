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

// stage is a scenario's engines, and what they and the clients leave behind.
type stage struct {
	engines []*engine // the one that takes requests is last
	logs    map[string]fmt.Stringer
	sysfs   *scratch.Folder // if there are rails
}

func (s *stage) front() *engine { return s.engines[len(s.engines)-1] }

func (s *stage) start(ctx context.Context, scenario Scenario) (err error) {
	// An abstract socket needs no free port, no loopback interface and no cleaning up.
	name, flags := "engine", []string{"--socket", "@kernelight.demo." + rand.Text()}
	if scenario.overTCP {
		flags = []string{"--port", "0"}
	}
	if scenario.prefillFlags != nil {
		s.sysfs, err = scratch.Temp("rails")
		if err != nil {
			return err
		}
		if err := s.add(
			ctx,
			"prefill",
			slices.Concat(scenario.prefillFlags, s.roleFlags("prefill"), []string{"--port", "0"}),
		); err != nil {
			return err
		}
		name, flags = "decode", slices.Concat(
			flags,
			s.roleFlags("decode"),
			[]string{"--prefill-url", "http://" + s.front().address},
		)
	}
	return s.add(ctx, name, slices.Concat(scenario.flags, flags))
}

func (s *stage) roleFlags(role string) []string {
	return []string{"--role", role, "--sysfs", filepath.Join(s.sysfs.Path, role)}
}

func (s *stage) add(ctx context.Context, name string, flags []string) error {
	e, err := startEngine(ctx, flags...)
	if err == nil {
		s.engines, s.logs[name+".log"] = append(s.engines, e), &e.log
	}
	return err
}

func (s *stage) pids() (pids []int) {
	for _, e := range s.engines {
		pids = append(pids, e.command.Process.Pid)
	}
	return pids
}

// death explains an engine that has exited by itself.
func (s *stage) death() error {
	if i := slices.IndexFunc(s.engines, (*engine).hasDied); i >= 0 {
		return s.engines[i].explain(errors.New("it exited"))
	}
	return nil
}

func (s *stage) stop() {
	for _, e := range slices.Backward(s.engines) {
		e.stop()
	}
}

func (s *stage) close() {
	s.stop()
	if s.sysfs != nil {
		_ = s.sysfs.Remove() // A later run removes what stays.
	}
}

// save puts the client's figures, the logs and the rails' counters in the trace's folder.
func (s *stage) save(writer *trace.Writer, report *load.Report) error {
	figures, _ := json.MarshalIndent(report, "", "  ") // its numbers are all finite
	if err := writer.AddFile("bench.json", append(figures, '\n'), 0o666); err != nil {
		return err
	}
	for name, log := range s.logs {
		if err := writer.AddFile("logs/"+name, []byte(log.String()), 0o666); err != nil {
			return err
		}
	}
	if s.sysfs == nil {
		return nil
	}
	counters := os.DirFS(s.sysfs.Path)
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
