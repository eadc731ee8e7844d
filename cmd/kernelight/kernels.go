package main

import (
	"errors"
	"regexp"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/report"
)

type kernelFlags struct{ report.Kernels }

func kernelsCommand(out *console.Console) *cobra.Command {
	var f kernelFlags
	f.Opener.Out = out
	command := &cobra.Command{
		Use:   "kernels INPUT...",
		Short: "Report what each kernel spends its time on",
		Long: `Report each kernel and shape: its times, its occupancy, and an estimate of whether data
movement or arithmetic binds it. INPUT is a trace, another profiler's file, Nsight Compute's
CSV, or a folder of them. Given beside a trace, the CSV's measured figures replace estimates.`,
		Example: `  kernelight kernels run.trace --model-config Qwen3-8B/config.json
  kernelight kernels run.trace ncu.csv --name attention`,
		Args: inputArguments,
		PreRunE: func(command *cobra.Command, _ []string) error {
			if f.Style.JSON && !command.Flags().Changed("top") {
				f.Top = 0
			}
			switch {
			case f.TensorRanks != 0 && f.ConfigPath == "":
				return errors.New("--tp needs --model-config")
			case f.Tokens != 0 && f.ConfigPath == "" && f.EagerPath == "":
				return errors.New("--tokens needs --model-config or --shapes-from")
			}
			return f.Validate()
		},
		RunE: interruptible(f.Print),
	}
	flags := command.Flags()
	flags.IntVar(&f.Top, "top", 10, "how many rows to list; 0, or --json alone, lists all")
	flags.Var(
		patternFlag(func(name *regexp.Regexp) { f.Name = name }),
		"name",
		"show in full the kernels whose name or operator matches (any case)",
	)
	addJSONFlag(command, &f.Style.JSON)
	addCollectiveFlag(command, &f.Opener.Collectives)
	flags.StringVar(
		&f.EagerPath,
		"shapes-from",
		"",
		"an eager `TRACE` of the same model, to size kernels that have no shapes",
	)
	flags.StringVar(
		&f.ConfigPath,
		"model-config",
		"",
		"the `PATH` of the model's Hugging Face config.json, or of its folder, to size them too",
	)
	flags.IntVar(&f.TensorRanks, "tp", 0, "the ranks that share each layer of --model-config (default: from the trace)")
	flags.IntVar(&f.Tokens, "tokens", 0, "the tokens in a step, where the trace does not say")
	flags.IntVar(
		&f.SequenceLength,
		"sequence-length",
		0,
		"the mean length of a decoding request, where the trace does not say",
	)
	flags.StringVar(&f.Device, "device", "", "the `MODEL` whose peaks to use, such as MI300X (default: from the trace)")
	flags.Var(
		&parsedFlag{kind: "RATES", parse: f.parseRates},
		"peak-tflops",
		"dense TFLOP/s: one number, or by precision as in bf16=989,fp32=67",
	)
	flags.Float64Var(&f.PeakBandwidth, "peak-bandwidth", 0, "the memory's bandwidth in GB/s")
	return command
}

func (f *kernelFlags) parseRates(text string) error {
	if f.PeakTFLOPS == nil {
		f.PeakTFLOPS = map[string]float64{}
	}
	for entry := range strings.SplitSeq(strings.ToLower(text), ",") {
		precision, number, named := strings.Cut(strings.TrimSpace(entry), "=")
		if !named {
			precision, number = "", precision
		}
		rate, err := strconv.ParseFloat(number, 64)
		if _, repeated := f.PeakTFLOPS[precision]; err != nil || rate <= 0 || repeated {
			return errors.New(
				"give one positive number, without commas, or one for each precision as in bf16=989,fp32=67",
			)
		}
		f.PeakTFLOPS[precision] = rate
	}
	return nil
}
