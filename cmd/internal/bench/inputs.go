package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kernelight/kernelight/cmd/internal/interrupt"
	"github.com/kernelight/kernelight/cmd/internal/outfile"
	"github.com/kernelight/kernelight/engine/load"
)

// checkOutput refuses a trace that would replace anything that the run reads.
func (j Job) checkOutput() error {
	if j.Recording == nil {
		return nil
	}
	named := []string{j.PromptsPath, j.Recording.Route.SSHConfig}
	if j.PromptsPath == "-" {
		named[0] = "/dev/stdin"
	}
	if j.Recording.Route.IsLocal() { // Otherwise these are on another machine.
		named = append(named, j.Recording.Sampling.Sysfs)
		if j.Recording.Engine != nil {
			named = append(named, j.Recording.Engine.ProfileFolder)
		}
	}
	var inputs []string
	for _, path := range named {
		// A link may lead into the output. An input that does not exist cannot be lost.
		if target, err := filepath.EvalSymlinks(path); path != "" && err == nil {
			inputs = append(inputs, path, target)
		}
	}
	return outfile.SparesInputs(j.Recording.Output, inputs)
}

// readPrompts returns as soon as ctx ends, though a read from a pipe or a terminal cannot be interrupted.
func readPrompts(ctx context.Context, path string) ([]load.Prompt, error) {
	var prompts []load.Prompt
	err := interrupt.Run(ctx, 0, func() (err error) {
		prompts, err = readPromptsFile(path)
		return err
	})
	if err != nil {
		return nil, err
	}
	return prompts, nil
}

func readPromptsFile(path string) (prompts []load.Prompt, err error) {
	file := os.Stdin
	if path != "-" {
		file, err = os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
	}
	prompts, err = load.ReadPrompts(file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return prompts, nil
}
