package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/collector"
)

// captureFlags holds the flags that say what attach and bench --attach record, and how.
type captureFlags struct {
	capture.Options
	engine collector.Engine
}

// add adds the flags of the output, the way of recording, the counters and the targets.
func (f *captureFlags) add(command *cobra.Command) {
	set := command.Flags()
	addTraceOutputFlags(command, &f.Output, &f.Replace, "The trace to write (default: kernelight-DATE-TIME.trace)")
	addCollectiveFlag(command, &f.Collectives)
	set.StringVar(&f.engine.URL, "engine-url", "",
		"Record through the built-in profiler of the vLLM or SGLang server at this `URL`")
	set.StringVar(&f.engine.ProfileDirectory, "profile-dir", "",
		"With --engine-url: the engine writes its profiles under `DIR`")
	maxStepsHelp := fmt.Sprintf("With --engine-url: end the profile after this many steps; 0 for no limit "+
		"(default %d; %d if vLLM records Python stacks)",
		collector.DefaultProfileSteps, collector.DefaultProfileStepsWithStacks)
	set.Var(&parsedFlag{kind: "N", parse: f.parseMaxSteps}, "max-steps", maxStepsHelp)
	set.Var(&parsedFlag{kind: "duration", text: collector.DefaultProfileTime.String(), parse: f.parseMaxTime},
		"max-profile-time", "With --engine-url: end the profile after this long; 0 for no limit")
	set.BoolVar(&f.Inject, "inject", false,
		"Load the probe into CUDA workers that were launched without it (experimental)")
	addLevelFlag(command, &f.DeviceOnly)
	addSysfsFlag(command, &f.Sampling)
	addOTLPFlag(command, &f.Sampling)
	addSetFlag(command, &f.Overrides)
	addWhereFlags(command, &f.Route)
}

// noLimit is the value in collector.Engine for a limit that the user turned off with 0. There, 0 means the default.
const noLimit = -1

// parseMaxSteps reads the value of --max-steps.
func (f *captureFlags) parseMaxSteps(text string) error {
	steps, err := strconv.ParseInt(text, 10, 32)
	if err != nil || steps < 0 {
		return errors.New("give a number of steps, or 0 for no limit")
	}
	f.engine.MaxSteps = cmp.Or(int(steps), noLimit)
	return nil
}

// parseMaxTime reads the value of --max-profile-time.
func (f *captureFlags) parseMaxTime(text string) error {
	limit, err := time.ParseDuration(text)
	if err != nil || limit < 0 {
		return errors.New("give a time with its unit, such as 30s, or 0 for no limit")
	}
	f.engine.MaxTime = cmp.Or(limit, noLimit)
	return nil
}

// resolve checks the flags against each other, and fills in the default output.
func (f *captureFlags) resolve(command *cobra.Command) error {
	if err := cmp.Or(f.Route.Validate(), checkSysfs(&f.Sampling, f.Route)); err != nil {
		return err
	}
	f.Output = cmp.Or(f.Output, defaultTraceName(time.Now()))
	if f.engine.URL != "" {
		return f.resolveEngine()
	}
	for _, name := range []string{"profile-dir", "max-steps", "max-profile-time"} {
		if command.Flags().Changed(name) {
			return fmt.Errorf("--%s goes with --engine-url", name)
		}
	}
	return nil
}

// resolveEngine checks the flags that go with --engine-url, and takes the engine's keys from the environment.
func (f *captureFlags) resolveEngine() (err error) {
	switch {
	case f.Inject:
		return errors.New("--inject and --engine-url are two ways to record; choose one")
	case len(f.PIDs) > 0:
		return errors.New("--engine-url records every rank of that engine, so it takes no PID")
	case f.engine.ProfileDirectory != "" && !f.Route.IsLocal() && !path.IsAbs(f.engine.ProfileDirectory):
		return errors.New("--profile-dir is a remote directory, so it must begin with /")
	case f.engine.ProfileDirectory != "" && f.Route.IsLocal():
		f.engine.ProfileDirectory, err = filepath.Abs(
			f.engine.ProfileDirectory,
		) // The engine has its own working directory.
	}
	f.engine.APIKey = strings.TrimSpace(os.Getenv("KERNELIGHT_API_KEY"))
	f.engine.AdminKey = strings.TrimSpace(os.Getenv("KERNELIGHT_ADMIN_API_KEY"))
	f.Engine = &f.engine
	return err
}
