package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kernelight/kernelight/cmd/internal/console"
)

// benchFlags holds the flags of bench: those of the load, and those of the capture that --attach adds.
type benchFlags struct {
	loadFlags
	attach    bool
	recording captureFlags
	// recordingFlags are the names of the flags that need --attach.
	recordingFlags []string
}

// benchCommand returns `kernelight bench`, which measures a server under load.
func benchCommand(out *console.Console) *cobra.Command {
	var flags benchFlags
	command := &cobra.Command{
		Use:   "bench URL",
		Short: "Load an OpenAI-compatible server, and report its latency and throughput",
		Long: `Load an OpenAI-compatible server, and report time to first token (TTFT), time per output
token (TPOT), end-to-end latency, throughput, cache hits and errors. It warns when its
own figures may mislead. It sends the server the key in KERNELIGHT_API_KEY
or, if that is not set, the one in OPENAI_API_KEY. If that is a key to an OpenAI
account, it goes only to OpenAI.

TPOT is each request's mean time per token, so it does not show single long gaps as
inter-token latency (ITL) does. Throughput counts every successful request, however
slow, so it is an upper bound on goodput.

A level is one amount of load: one value of --concurrency or --rate. Sizes are in
tokens; 4K is 4,000. Failed requests do not change the exit status, unless you pass
--fail-on.`,
		Example: `  kernelight bench http://127.0.0.1:8000 -c 1,8,32 --input-tokens 1K --output-tokens 200
  kernelight bench URL --workload cold --rate 0.5,1 -d 4m
  kernelight bench URL --workload agent --concurrency 16,64 --markdown
  kernelight bench URL --prompts mine.jsonl --attach --ssh 'n[41-44]' -o run.trace
  kernelight bench URL --attach --engine-url URL -o run.trace`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one server by its URL, such as http://127.0.0.1:8000")
			}
			return nil
		},
		PreRunE: func(command *cobra.Command, args []string) error { return flags.resolve(command, args[0]) },
		RunE:    runAction(func(ctx context.Context, _ []string) error { return flags.Run(ctx, out) }),
	}
	flags.add(command)
	set := command.Flags()
	addJSONFlag(command, &flags.Style.JSON)
	set.BoolVar(&flags.Markdown, "markdown", false, "Print the report as Markdown")
	command.MarkFlagsMutuallyExclusive("json", "markdown")
	addFailOnFlag(command, &flags.Style.FailOn)
	set.BoolVar(&flags.attach, "attach", false,
		"Record the workers during the run, as attach does, with the flags below")
	flags.addRecordingFlags(command)
	return command
}

// addRecordingFlags adds the flags of attach, and remembers their names.
func (f *benchFlags) addRecordingFlags(command *cobra.Command) {
	set := command.Flags()
	isLoadFlag := map[string]bool{}
	set.VisitAll(func(flag *pflag.Flag) { isLoadFlag[flag.Name] = true })
	set.IntSliceVar(&f.recording.PIDs, "pid", nil, "Record only the processes `PID,...` and their descendants")
	f.recording.add(command)
	set.VisitAll(func(flag *pflag.Flag) {
		if !isLoadFlag[flag.Name] {
			f.recordingFlags = append(f.recordingFlags, flag.Name)
		}
	})
}

// resolve checks the flags against each other, and completes the settings from them.
func (f *benchFlags) resolve(command *cobra.Command, url string) error {
	for _, name := range f.recordingFlags {
		if command.Flags().Changed(name) && !f.attach {
			return fmt.Errorf("--%s and the other flags that say what to record go with --attach", name)
		}
	}
	if f.attach {
		f.Recording = &f.recording.Options
		f.recording.Sampling.MetricsURLs = f.MetricsURLs
	}
	return cmp.Or(f.recording.resolve(command), f.loadFlags.resolve(command.Flags().Changed, url))
}
