package capture

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/internal/format"
	"github.com/kernelight/kernelight/rpc"
)

// DoctorReport is what `kernelight doctor` prints.
type DoctorReport struct {
	OK      bool           `json:"ok"`
	Targets []targetChecks `json:"places"`
}

// targetChecks holds the steps that were tried on the way to one target's workers.
type targetChecks struct {
	Name string `json:"name"`
	// FailedStep is the name of the check that failed, if any did.
	FailedStep nullable          `json:"failed"`
	Checks     []collector.Check `json:"checks"`
}

// Doctor tries each step on the way to the workers, on every target.
func Doctor(ctx context.Context, route Route, pids []int, out *console.Console) (DoctorReport, error) {
	cluster, err := route.connect(ctx, out)
	if err != nil {
		return DoctorReport{}, err
	}
	defer cluster.Close()
	targets := mapLinks(cluster, func(link rpc.Link) targetChecks { return checkTarget(ctx, link, pids) })
	anyFailed := slices.ContainsFunc(targets, func(target targetChecks) bool { return target.FailedStep != "" })
	return DoctorReport{OK: !anyFailed, Targets: targets}, ctx.Err()
}

// checkTarget returns the checks of a link's hops and, if those reached an agent, the agent's checks of its workers.
func checkTarget(ctx context.Context, link rpc.Link, pids []int) targetChecks {
	target := targetChecks{Name: cmp.Or(link.Name, "this machine"), Checks: link.Checks}
	if link.Client != nil {
		workerChecks, err := link.Client.Examine(ctx, pids)
		if err != nil {
			workerChecks = []collector.Check{{Name: "worker", Status: "failed", Detail: err.Error()}}
		}
		target.Checks = append(target.Checks, workerChecks...)
	}
	if last := target.Checks[len(target.Checks)-1]; last.Failed() {
		target.FailedStep = nullable(last.Name)
	}
	return target
}

// Err returns an error that names each target's failed step, or nil if none failed.
func (e DoctorReport) Err() error {
	var failures []string
	for _, target := range e.Targets {
		if target.FailedStep != "" {
			failures = append(failures, fmt.Sprintf("%s fails at %q", target.Name, string(target.FailedStep)))
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return fmt.Errorf("%.1000s", strings.Join(failures, "; "))
}

// WriteText writes a line for each step. If there are several targets, a healthy one gets a single line.
func (e DoctorReport) WriteText(out io.Writer) error {
	needsAttention := func(check collector.Check) bool { return check.Fix != "" || check.Failed() }
	var text strings.Builder
	for _, target := range e.Targets {
		name := format.Printable(target.Name)
		if len(e.Targets) > 1 && !slices.ContainsFunc(target.Checks, needsAttention) {
			fmt.Fprintf(&text, "%s: all %d steps pass\n", name, len(target.Checks))
			continue
		}
		fmt.Fprintln(&text, name)
		for _, check := range target.Checks {
			writeCheck(&text, check)
		}
	}
	switch {
	case e.OK && e.needsEngineURL():
		fmt.Fprintln(&text, "Ready: `kernelight attach`, with the same flags and --engine-url, can record.")
	case e.OK:
		fmt.Fprintln(&text, "Ready: `kernelight attach`, with the same flags, can record.")
	}
	_, err := io.WriteString(out, text.String())
	return err
}

// writeCheck writes a step's status, name and detail on one line, and its fix under the detail.
func writeCheck(out io.Writer, check collector.Check) {
	const layout = "  %-8s %-12s %s\n"
	status := format.Printable(check.Status)
	if check.Failed() {
		status = "FAILED"
	}
	fmt.Fprintf(out, layout, status, format.Printable(check.Name), format.Printable(check.Detail))
	if check.Fix != "" {
		fmt.Fprintf(out, layout, "", "", format.Printable(check.Fix))
	}
}

// needsEngineURL reports whether some worker can be recorded only through its engine's profiler.
func (e DoctorReport) needsEngineURL() bool {
	lacksProbe := func(check collector.Check) bool { return check.Name == "probe" && check.Status == "warning" }
	return slices.ContainsFunc(e.Targets, func(target targetChecks) bool {
		return slices.ContainsFunc(target.Checks, lacksProbe)
	})
}
