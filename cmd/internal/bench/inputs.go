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

// checkOutput returns an error if the trace would replace anything that the run reads.
func (c Command) checkOutput() error {
	if c.Recording == nil {
		return nil
	}
	paths := []string{c.PromptsPath, c.Recording.Route.SSHConfig}
	if c.PromptsPath == "-" {
		paths[0] = "/dev/stdin"
	}
	if c.Recording.Route.IsLocal() { // Otherwise these are on another machine.
		paths = append(paths, c.Recording.Sampling.Sysfs)
		if c.Recording.Engine != nil {
			paths = append(paths, c.Recording.Engine.ProfileDirectory)
		}
	}
	var inputs []string
	for _, path := range paths {
		// A link may lead into the output. An input that does not exist cannot be lost.
		if target, err := filepath.EvalSymlinks(path); path != "" && err == nil {
			inputs = append(inputs, path, target)
		}
	}
	return outfile.CheckInputsAreSafe(c.Recording.Output, inputs)
}

// readPrompts reads the user's prompts. It returns as soon as ctx ends, even while a read from a pipe is blocked.
func (c Command) readPrompts(ctx context.Context) ([]load.Prompt, error) {
	var prompts []load.Prompt
	err := interrupt.Run(ctx, 0, func() (err error) {
		prompts, err = readPromptsFile(c.PromptsPath, c.PromptsEncoding)
		return err
	})
	if err != nil {
		return nil, err
	}
	return prompts, nil
}

// readPromptsFile reads prompts from a file, or from standard input if the path is "-".
func readPromptsFile(path, encodingName string) (prompts []load.Prompt, err error) {
	file := os.Stdin
	if path != "-" {
		file, err = os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
	}
	prompts, err = load.ReadPrompts(file, encodingName)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return prompts, nil
}
