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

// Examination is what `kernelight doctor` prints.
type Examination struct {
	OK     bool            `json:"ok"`
	Places []examinedPlace `json:"places"`
}

type examinedPlace struct {
	Name   string            `json:"name"`
	Failed nullable          `json:"failed"` // the check's name
	Checks []collector.Check `json:"checks"`
}

// Examine tries each step on the way to the workers, in every place.
func Examine(ctx context.Context, route Route, pids []int, out *console.Console) (Examination, error) {
	cluster, err := route.connect(ctx, out)
	if err != nil {
		return Examination{}, err
	}
	defer cluster.Close()
	places := onEach(cluster, func(link rpc.Link) examinedPlace {
		place := examinedPlace{Name: cmp.Or(link.Name, "this machine"), Checks: link.Checks}
		if link.Client != nil {
			more, err := link.Client.Examine(ctx, pids)
			if err != nil {
				more = []collector.Check{{Name: "worker", Status: "failed", Detail: err.Error()}}
			}
			place.Checks = append(place.Checks, more...)
		}
		if last := place.Checks[len(place.Checks)-1]; last.Failed() {
			place.Failed = nullable(last.Name)
		}
		return place
	})
	return Examination{
		!slices.ContainsFunc(places, func(p examinedPlace) bool { return p.Failed != "" }),
		places,
	}, ctx.Err()
}

// Err names the first step that failed.
func (e Examination) Err() error {
	var failures []string
	for _, place := range e.Places {
		if place.Failed != "" {
			failures = append(failures, fmt.Sprintf("%s fails at %q", place.Name, string(place.Failed)))
		}
	}
	if len(failures) == 0 {
		return nil
	}
	return fmt.Errorf("%.1000s", strings.Join(failures, "; "))
}

// WriteText gives a line to each step. In a cluster, a healthy place gets one line in all.
func (e Examination) WriteText(out io.Writer) error {
	var text strings.Builder
	for _, place := range e.Places {
		name := format.Printable(place.Name)
		if len(e.Places) > 1 &&
			!slices.ContainsFunc(place.Checks, func(c collector.Check) bool { return c.Fix != "" || c.Failed() }) {
			fmt.Fprintf(&text, "%s: all %d steps pass\n", name, len(place.Checks))
			continue
		}
		fmt.Fprintln(&text, name)
		for _, check := range place.Checks {
			status := check.Status
			if check.Failed() {
				status = "FAILED"
			}
			fmt.Fprintf(
				&text,
				"  %-8s %-12s %s\n",
				format.Printable(status),
				format.Printable(check.Name),
				format.Printable(check.Detail),
			)
			if check.Fix != "" {
				fmt.Fprintf(&text, "%24s%s\n", "", format.Printable(check.Fix))
			}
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

// needsEngineURL reports whether some worker can be recorded only through its engine's profiler.
func (e Examination) needsEngineURL() bool {
	return slices.ContainsFunc(e.Places, func(place examinedPlace) bool {
		return slices.ContainsFunc(
			place.Checks,
			func(c collector.Check) bool { return c.Name == "probe" && c.Status == "warning" },
		)
	})
}
