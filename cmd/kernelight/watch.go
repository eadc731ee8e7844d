package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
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

func watchCommand(out *console.Console) *cobra.Command {
	options := watch.Options{Listen: "127.0.0.1:9765", SlowStep: 5, DiskBytes: 2e9}
	var asJSON bool
	command := &cobra.Command{
		Use:   "watch [PID...]",
		Short: "Stay attached: serve metrics, and save a trace when something goes wrong",
		Long: `Stay attached to the workers, and to any that start later. Serve the figures of each rail,
stage and rank to Prometheus. Keep the last seconds, and save them as a trace when a rule
of diagnose fires on a log, a step is far slower than usual, steps stop, a worker is lost,
or you ask. By default, a CUDA worker's kernels are recorded only for 3 s after such an
alarm; see --kernels.

It follows the logs of containers and pods, and whatever a worker prints to a file.
--logs adds files on this machine, such as a client's.`,
		Example: `  kernelight watch -o incidents/
  kernelight watch --ssh 'n[41-54]' --container sglang --kernels 5s --logs client.log`,
		Args: pidsOrLogs(&options.PIDs, &options.Logs),
		PreRunE: func(command *cobra.Command, _ []string) error {
			if s := options.Schedule; !command.Flags().Changed("keep") { // so that it always holds a burst
				options.Keep = max(options.Keep, s.Period+s.Burst)
			}
			return cmp.Or(options.Route.Validate(), checkSysfs(&options.Sampling, options.Route))
		},
		RunE: work(func(ctx context.Context, _ []string) error {
			outliveReaders()
			options.Saved = func(saved watch.Saved) error {
				if asJSON {
					return json.NewEncoder(os.Stdout).Encode(saved)
				}
				return saved.WriteText(os.Stdout)
			}
			return watch.Run(ctx, options, out)
		}),
	}
	set := command.Flags()
	options.Output = "kernelight-watch"
	set.VarP(folderFlag(&options.Output, "FOLDER"), "output", "o", "the folder for saved traces")
	set.Var(&parsedFlag{kind: "ADDRESS", text: options.Listen, parse: func(text string) (err error) {
		options.Listen = ""
		if text != "off" {
			options.Listen, err = listenAddress(text)
		}
		return err
	}}, "listen", "serve the metrics on this [HOST:]PORT, or off")
	set.Var(&parsedFlag{kind: "WHEN", text: "auto", parse: func(text string) (err error) {
		options.Schedule, err = parseSchedule(text)
		return err
	}}, "kernels", "record kernels: auto (CUDA workers for 3 s after an alarm), always, never, 5s in each minute, or 5s/10m")
	set.StringArrayVar(&options.Logs, "logs", nil, "also follow each `LOG...`: a file, a folder, or -")
	addRulesFlag(command, &options.Rules)
	set.Var(durationFlag(&options.Keep, 30*time.Second), "keep", "how much of the time before a fault a trace holds")
	set.Var(
		durationFlag(&options.Stall, 10*time.Second),
		"stall",
		"save when an engine with requests does nothing for this long",
	)
	set.Var(&parsedFlag{kind: "N", text: "5", parse: func(text string) (err error) {
		options.SlowStep, err = strconv.ParseFloat(text, 64)
		if err != nil || !(options.SlowStep > 1) {
			return errors.New("give a number above 1")
		}
		return nil
	}}, "slow-step", "save when a step takes N times as long as usual")
	set.Var(durationFlag(&options.Cooldown, 5*time.Minute), "cooldown", "save for the same finding at most this often")
	set.Var(&parsedFlag{kind: "SIZE", text: "2GB", parse: func(text string) error {
		bytes, err := humanize.ParseBytes(text)
		options.DiskBytes = int64(bytes)
		if err != nil || options.DiskBytes < 1e4 {
			return errors.New("give a size of 10kB or more, such as 500MB")
		}
		return nil
	}}, "max-disk", "remove saved traces to stay under this: requested ones first, then the oldest")
	set.VarP(
		&parsedFlag{kind: "duration", parse: durationFlag(&options.Duration, 0).parse},
		"duration",
		"d",
		"end after this long",
	)
	set.BoolVar(&asJSON, "json", false, "print a line of JSON for each trace")
	addCollectiveFlag(command, &options.Collectives)
	addLevelFlag(command, &options.DeviceOnly)
	addSysfsFlag(command, &options.Sampling)
	addMetricsURLFlag(
		command,
		&options.Sampling.MetricsURLs,
		"read engines' counters at this URL instead of their own ports",
	)
	addOTLPFlag(command, &options.Sampling)
	addSetFlag(command, &options.Overrides)
	addWhereFlags(command, &options.Route)
	return command
}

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
		return s, errors.New(
			"give auto, always, never, a time under a minute such as 5s, or a time and a longer period such as 5s/10m",
		)
	}
	return s, nil
}
