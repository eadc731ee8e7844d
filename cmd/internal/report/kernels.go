package report

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/analyze/kernels"
	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
)

// Kernels holds the options of the kernels command, and runs it.
type Kernels struct {
	kernels.Options
	Style  Style
	Opener Opener
	// EagerPath, if set, is opened as ShapesFrom. ConfigPath, if set, is read into ModelConfig.
	EagerPath, ConfigPath string
}

// Print opens the inputs as one trace, and prints the report on its kernels.
func (k *Kernels) Print(ctx context.Context, paths []string) error {
	if k.ConfigPath != "" {
		if err := k.readModelConfig(); err != nil {
			return fmt.Errorf("--model-config: %w", err)
		}
	}
	// The report is printed only after all inputs are closed. A broken pipe ends the process at once,
	// and that would leave their temporary traces behind.
	report, err := k.analyze(ctx, paths)
	if err != nil {
		return err
	}
	return k.Style.Print(report)
}

// analyze opens the inputs and any eager trace, reports on the inputs' kernels, and closes them all again.
func (k *Kernels) analyze(ctx context.Context, paths []string) (report *kernels.Report, err error) {
	analyzeWith := func(eager *trace.Reader) error {
		k.ShapesFrom = eager
		return k.Opener.WithTrace(ctx, paths, func(reader *trace.Reader) (err error) {
			report, err = kernels.Analyze(ctx, reader, k.Options)
			k.Opener.Out.Warn(inspect.Losses(reader))
			return err
		})
	}
	if k.EagerPath == "" {
		err = analyzeWith(nil)
	} else {
		err = k.Opener.WithTrace(ctx, []string{k.EagerPath}, analyzeWith)
	}
	return report, err
}

// maxModelConfigBytes keeps a file of weights, given by mistake, from filling memory.
const maxModelConfigBytes = 16 << 20

// readModelConfig reads and checks the file at ConfigPath, or the config.json in it if it is a directory.
func (k *Kernels) readModelConfig() (err error) {
	path := k.ConfigPath
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "config.json")
	}
	k.ModelConfig, err = textio.ReadFile(path, k.Opener.Encoding, maxModelConfigBytes)
	if err != nil {
		return err
	}
	if err := k.Validate(); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
