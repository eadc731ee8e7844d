package report

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
)

// Kernels is the work of kernels.
type Kernels struct {
	analyze.KernelOptions
	Style  Style
	Opener Opener
	// EagerPath and ConfigPath, if set, are read into ShapesFrom and ModelConfig.
	EagerPath, ConfigPath string
}

// Print reports on the inputs' kernels.
func (k *Kernels) Print(ctx context.Context, paths []string) error {
	if k.ConfigPath != "" {
		if err := k.readModelConfig(); err != nil {
			return fmt.Errorf("--model-config %s: %w", k.ConfigPath, err)
		}
	}
	var report *analyze.KernelReport
	summarize := func(eager *trace.Reader) error {
		k.ShapesFrom = eager
		return k.Opener.With(ctx, paths, func(reader *trace.Reader) (err error) {
			report, err = analyze.Kernels(ctx, reader, k.KernelOptions)
			k.Opener.Out.Warn(inspect.Losses(reader))
			return err
		})
	}
	var err error
	if k.EagerPath == "" {
		err = summarize(nil)
	} else {
		err = k.Opener.With(ctx, []string{k.EagerPath}, summarize)
	}
	if err != nil {
		return err
	}
	return k.Style.Print(report)
}

func (k *Kernels) readModelConfig() error {
	const maxSize = 16 << 20 // a file of weights, given by mistake, could fill memory
	path := k.ConfigPath
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, "config.json")
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	k.ModelConfig, err = io.ReadAll(
		transform.NewReader(io.LimitReader(file, maxSize), unicode.BOMOverride(transform.Nop)),
	)
	if err != nil {
		return err
	}
	return k.Validate()
}
