package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/watch"
	"github.com/kernelight/kernelight/collector"
)

// minWatchDiskBytes is the smallest --max-disk in which a trace can fit.
const minWatchDiskBytes = 10_000

// watchCommand returns the command that stays attached to workers, and saves a trace when something goes wrong.
func watchCommand(out *console.Console) *cobra.Command {
	var options watch.Options
	var asJSON bool
	command := &cobra.Command{
		Use:   "watch [PID...]",
		Short: "Stay attached: serve metrics, and save a trace when something goes wrong",
		Long: `Stay attached to the workers, and to any that start later. Serve the metrics of each rail,
pipeline stage and rank to Prometheus, and keep the last seconds of events.

An alarm saves those seconds as a trace. It is raised when a rule of diagnose matches a log,
a step is much slower than usual, an engine hangs, or a worker is lost. To save a trace
yourself, send SIGUSR1 or POST /save. By default, a CUDA worker's kernels are recorded only
for 3 s after an alarm or such a request; see --kernels.

It follows the logs of containers and pods, and whatever a worker prints to a file.
--logs adds files on this machine, such as a client's.`,
		Example: `  kernelight watch -o incidents/
  kernelight watch --ssh 'n[41-54]' --container sglang --kernels 5s --logs client.log`,
		Args: pidsOrLogs(&options.PIDs, &options.Logs),
		PreRunE: func(command *cobra.Command, _ []string) error {
			if !command.Flags().Changed("keep") { // By default, a saved trace always holds a whole burst.
				options.Keep = max(options.Keep, options.Schedule.Period+options.Schedule.Burst)
			}
			return cmp.Or(options.Route.Validate(), checkSysfs(&options.Sampling, options.Route))
		},
		RunE: runAction(func(ctx context.Context, _ []string) error {
			ignoreBrokenPipes()
			options.OnSave = func(saved watch.SavedTrace) error {
				if asJSON {
					return json.NewEncoder(os.Stdout).Encode(saved)
				}
				return saved.WriteText(os.Stdout)
			}
			return watch.Run(ctx, options, out)
		}),
	}
	addWatchRecordingFlags(command, &options)
	addWatchSavingFlags(command, &options)
	command.Flags().BoolVar(&asJSON, "json", false, "Print a line of JSON for each saved trace")
	addCollectiveFlag(command, &options.Collectives)
	addLevelFlag(command, &options.DeviceOnly)
	addSysfsFlag(command, &options.Sampling)
	addMetricsURLFlag(command, &options.Sampling.MetricsURLs,
		"Read engines' metrics at this URL, instead of their own ports")
	addOTLPFlag(command, &options.Sampling)
	addSetFlag(command, &options.Overrides)
	addWhereFlags(command, &options.Route)
	return command
}

// addWatchRecordingFlags adds the flags that say what watch records, for how long, and where it serves its metrics.
func addWatchRecordingFlags(command *cobra.Command, options *watch.Options) {
	flags := command.Flags()
	options.Listen = "127.0.0.1:9765"
	flags.Var(&parsedFlag{kind: "ADDRESS", text: options.Listen, parse: func(text string) (err error) {
		options.Listen = ""
		if text != "off" {
			options.Listen, err = listenAddress(text)
		}
		return err
	}}, "listen", "Serve the metrics on this [HOST:]PORT, or off")
	flags.Var(&parsedFlag{kind: "WHEN", text: "auto", parse: func(text string) (err error) {
		options.Schedule, err = parseSchedule(text)
		return err
	}}, "kernels", "When to record kernels: auto (CUDA workers for 3 s after an alarm), always, never, "+
		"5s (in each minute) or 5s/10m")
	flags.StringArrayVar(&options.Logs, "logs", nil,
		"Also follow `LOG...`: files, directories, or - for standard input")
	addEncodingFlag(command, &options.Encoding)
	addRulesFlag(command, &options.Rules)
	parseDuration := durationFlag(&options.Duration, 0).parse
	flags.VarP(&parsedFlag{kind: "duration", parse: parseDuration}, "duration", "d",
		"How long to watch (default: until Ctrl-C)")
}

// addWatchSavingFlags adds the flags that say when watch saves a trace, where, and how much it keeps.
func addWatchSavingFlags(command *cobra.Command, options *watch.Options) {
	flags := command.Flags()
	options.Output = "kernelight-watch"
	flags.VarP(outputDirectoryFlag(&options.Output, "DIR"), "output", "o", "The directory for saved traces")
	flags.Var(durationFlag(&options.Keep, 30*time.Second), "keep", "How much time before a fault a saved trace holds")
	flags.Var(durationFlag(&options.Stall, 10*time.Second), "stall",
		"Save when an engine with requests makes no progress for this long")
	options.SlowStepFactor = 5
	flags.Var(&parsedFlag{kind: "N", text: "5", parse: func(text string) (err error) {
		options.SlowStepFactor, err = strconv.ParseFloat(text, 64)
		if err != nil || math.IsNaN(options.SlowStepFactor) || options.SlowStepFactor <= 1 {
			return errors.New("give a number above 1")
		}
		return nil
	}}, "slow-step", "Save when a step takes N times as long as usual")
	flags.Var(durationFlag(&options.Cooldown, 5*time.Minute), "cooldown",
		"Save for the same finding at most this often, unless a slow step is over twice as long")
	options.MaxDiskBytes = 2e9
	flags.Var(&parsedFlag{kind: "SIZE", text: "2GB", parse: func(text string) error {
		bytes, err := humanize.ParseBytes(text)
		options.MaxDiskBytes = int64(bytes)
		if err != nil || options.MaxDiskBytes < minWatchDiskBytes {
			return errors.New("give a size of 10kB or more, such as 500MB")
		}
		return nil
	}}, "max-disk", "Remove saved traces to stay under this size: requested ones first, then the oldest")
}

// parseSchedule reads the value of --kernels: auto, always, never, BURST or BURST/PERIOD.
func parseSchedule(text string) (s collector.Schedule, err error) {
	switch text {
	case "auto":
		return s, nil
	case "always":
		return collector.Schedule{Always: true}, nil
	case "never":
		return collector.Schedule{Never: true}, nil
	}
	burst, period, _ := strings.Cut(text, "/")
	s.Burst, err = time.ParseDuration(burst)
	if err == nil {
		s.Period, err = time.ParseDuration(cmp.Or(period, "1m"))
	}
	if err != nil || s.Burst <= 0 || s.Burst >= s.Period {
		return s, errors.New("give auto, always, never, a time under a minute such as 5s, " +
			"or a time and a longer period such as 5s/10m")
	}
	return s, nil
}
