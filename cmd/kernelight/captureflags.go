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

// captureFlags say what attach and bench --attach record, and how.
type captureFlags struct {
	capture.Options
	engine collector.Engine
}

func (f *captureFlags) add(command *cobra.Command) {
	set := command.Flags()
	addTraceOutputFlags(command, &f.Output, &f.Replace, "the trace to write (default: kernelight-DATE-TIME.trace)")
	addCollectiveFlag(command, &f.Collectives)
	set.StringVar(
		&f.engine.URL,
		"engine-url",
		"",
		"record through the own profiler of the vLLM or SGLang server at this `URL`",
	)
	set.StringVar(
		&f.engine.ProfileFolder,
		"profile-dir",
		"",
		"with --engine-url: the `FOLDER` that the engine writes profiles to",
	)
	set.Var(&parsedFlag{kind: "N", parse: f.parseMaxSteps}, "max-steps", fmt.Sprintf(
		"with --engine-url: end the profile after this many steps; 0 for no limit (default %d; %d if vLLM records Python stacks)",
		collector.DefaultProfileSteps,
		collector.DefaultProfileStepsWithStacks,
	))
	set.Var(&parsedFlag{kind: "duration", text: collector.DefaultProfileTime.String(), parse: f.parseMaxTime},
		"max-profile-time", "with --engine-url: end the profile after this long; 0 for no limit")
	set.BoolVar(
		&f.Inject,
		"inject",
		false,
		"load the probe into CUDA workers that were launched without it (experimental)",
	)
	addLevelFlag(command, &f.DeviceOnly)
	addSysfsFlag(command, &f.Sampling)
	addOTLPFlag(command, &f.Sampling)
	addSetFlag(command, &f.Overrides)
	addWhereFlags(command, &f.Route)
}

// noLimit is how collector.Engine says what the flags' 0 does.
const noLimit = -1

func (f *captureFlags) parseMaxSteps(text string) error {
	steps, err := strconv.ParseInt(text, 10, 32)
	if err != nil || steps < 0 {
		return errors.New("give a number of steps, or 0 for no limit")
	}
	f.engine.MaxSteps = cmp.Or(int(steps), noLimit)
	return nil
}

func (f *captureFlags) parseMaxTime(text string) error {
	limit, err := time.ParseDuration(text)
	if err != nil || limit < 0 {
		return errors.New("give a time with its unit, such as 30s, or 0 for no limit")
	}
	f.engine.MaxTime = cmp.Or(limit, noLimit)
	return nil
}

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

func (f *captureFlags) resolveEngine() (err error) {
	switch {
	case f.Inject:
		return errors.New("--inject and --engine-url are two ways in; choose one")
	case len(f.PIDs) > 0:
		return errors.New("--engine-url records every rank of that engine, so it takes no PID")
	case f.engine.ProfileFolder != "" && !f.Route.IsLocal() && !path.IsAbs(f.engine.ProfileFolder):
		return errors.New("--profile-dir is a folder on the far side, so it must begin with /")
	case f.engine.ProfileFolder != "" && f.Route.IsLocal():
		f.engine.ProfileFolder, err = filepath.Abs(f.engine.ProfileFolder) // the engine has its own working folder
	}
	f.engine.APIKey = strings.TrimSpace(os.Getenv("KERNELIGHT_API_KEY"))
	f.engine.AdminKey = strings.TrimSpace(os.Getenv("KERNELIGHT_ADMIN_API_KEY"))
	f.Engine = &f.engine
	return err
}
