package demo

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/kernelight/kernelight/engine/load"
)

// stage is a scenario's engines, and what they and the clients leave behind.
type stage struct {
	engines []*engine // the one that takes requests is last
	logs    map[string]fmt.Stringer
	sysfs   string // a temporary folder, if there are rails
}

func (s *stage) front() *engine { return s.engines[len(s.engines)-1] }

func (s *stage) start(ctx context.Context, scenario Scenario) (err error) {
	// An abstract socket needs no free port, no loopback interface and no cleaning up.
	name, flags := "engine", []string{"--socket", "@kernelight.demo." + rand.Text()}
	if scenario.overTCP {
		flags = []string{"--port", "0"}
	}
	if scenario.prefillFlags != nil {
		if s.sysfs, err = os.MkdirTemp("", "kernelight-rails-"); err != nil {
			return err
		}
		if err := s.add(ctx, "prefill", slices.Concat(scenario.prefillFlags, s.roleFlags("prefill"), []string{"--port", "0"})); err != nil {
			return err
		}
		name, flags = "decode", slices.Concat(flags, s.roleFlags("decode"), []string{"--prefill-url", "http://" + s.front().address})
	}
	return s.add(ctx, name, slices.Concat(scenario.flags, flags))
}

func (s *stage) roleFlags(role string) []string {
	return []string{"--role", role, "--sysfs", filepath.Join(s.sysfs, role)}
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
	if i := slices.IndexFunc(s.engines, (*engine).hasExited); i >= 0 {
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
	if s.stop(); s.sysfs != "" {
		_ = os.RemoveAll(s.sysfs)
	}
}

// save puts the client's figures, the logs and the rails' counters in the trace's folder, where its readers pass over them.
func (s *stage) save(tracePath string, report *load.Report) error {
	figures, _ := json.MarshalIndent(report, "", "  ") // its numbers are all finite
	err := errors.Join(os.WriteFile(filepath.Join(tracePath, "bench.json"), append(figures, '\n'), 0o666), os.Mkdir(filepath.Join(tracePath, "logs"), 0o777))
	for name, log := range s.logs {
		if err == nil {
			err = os.WriteFile(filepath.Join(tracePath, "logs", name), []byte(log.String()), 0o666)
		}
	}
	if err == nil && s.sysfs != "" {
		err = os.CopyFS(filepath.Join(tracePath, "sysfs"), os.DirFS(s.sysfs))
	}
	return err
}
