package demo

import (
	"context"
	"strings"
	"sync"
	"time"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/view"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/trace"
)

// View keeps the scenario's engines under load, and follows them in the terminal browser.
func View(
	ctx context.Context,
	scenario Scenario,
	recording capture.Options,
	options view.Options,
	out *console.Console,
) error {
	if err := view.CheckTerminal("kernelight demo, or kernelight analyze on its trace"); err != nil {
		return err
	}
	d := &deployment{}
	defer d.close()
	defer out.EndProgress()
	// The load goes in rounds, since each keeps its results until it ends.
	sessions, err := d.prepare(ctx, scenario, time.Minute, func(load.Result) {}, out)
	if err != nil {
		return err
	}
	loading, stop := context.WithCancel(ctx)
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	clients.Go(func() {
		for loading.Err() == nil && !d.frontEngine().hasExited() {
			scenario.run(loading, sessions)
		}
	})
	options.Title = "demo: " + scenario.Name
	options.Diagnose = d.diagnose
	d.configureCapture(&recording)
	return view.Live(ctx, recording, options, out)
}

// diagnose diagnoses the engines' and the clients' logs so far, for the time that the trace covers.
func (d *deployment) diagnose(ctx context.Context, reader *trace.Reader) (*analyze.Diagnosis, error) {
	diagnoser, err := analyze.NewDiagnoser(ctx)
	for name, log := range d.logs {
		if err == nil {
			err = diagnoser.Read(ctx, name, strings.NewReader(log.String()))
		}
	}
	if err != nil {
		return nil, err
	}
	return diagnoser.DiagnoseDuring(ctx, reader)
}
