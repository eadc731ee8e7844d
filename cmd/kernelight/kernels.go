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

// defaultKernelRows is about as many rows as fit a screen.
const defaultKernelRows = 10

// kernelFlags holds the flags of `kernelight kernels`.
type kernelFlags struct{ report.Kernels }

// kernelsCommand returns the command `kernelight kernels`.
func kernelsCommand(out *console.Console) *cobra.Command {
	var f kernelFlags
	f.Opener.Out = out
	command := &cobra.Command{
		Use:   "kernels INPUT...",
		Short: "Report each kernel's time, occupancy and position on the roofline",
		Long: `Report each kernel and shape: its times, its occupancy, and its position on the roofline.
The arithmetic intensity of a kernel (FLOPs per byte) tells whether it is compute-bound or
memory-bound. The report then gives its MFU or its MBU: the share of peak FLOP/s or of peak
memory bandwidth that it reaches.

INPUT is a trace, another profiler's file, a CSV from Nsight Compute, or a directory of them.
If the CSV is given beside a trace, its measured figures replace the estimates.`,
		Example: `  kernelight kernels run.trace --model-config Qwen3-8B/config.json
  kernelight kernels run.trace ncu.csv --name attention`,
		Args: inputArguments,
		PreRunE: func(command *cobra.Command, _ []string) error {
			if f.Style.JSON && !command.Flags().Changed("top") {
				f.Top = 0
			}
			return f.check()
		},
		RunE: interruptible(f.Print),
	}
	f.addTo(command)
	return command
}

// addTo defines the flags on a command.
func (f *kernelFlags) addTo(command *cobra.Command) {
	flags := command.Flags()
	flags.IntVar(&f.Top, "top", defaultKernelRows,
		"Number of rows to list; 0 lists all, as does --json without this flag")
	flags.Var(patternFlag(func(name *regexp.Regexp) { f.Name = name }), "name",
		"Show in full the kernels whose name or operator matches, ignoring case")
	flags.StringVar(&f.EagerPath, "shapes-from", "",
		"Take the shapes of kernels in CUDA graphs from `TRACE`, an eager run of the same model")
	flags.StringVar(&f.ConfigPath, "model-config", "",
		"Take the shapes of kernels from `PATH`, the model's Hugging Face config.json or its directory")
	flags.IntVar(&f.TensorRanks, "tp", 0, "Tensor-parallel size to use with --model-config (default: from the trace)")
	flags.IntVar(&f.Tokens, "tokens", 0, "Number of tokens in a step, where the trace does not say")
	flags.IntVar(&f.SequenceLength, "sequence-length", 0,
		"Mean length of a decoding request in tokens, where the trace does not say")
	flags.StringVar(&f.Device, "device", "",
		"Use the roofline of this `GPU`, such as MI300X (default: from the trace)")
	flags.Var(&parsedFlag{kind: "RATES", parse: f.parsePeakRates}, "peak-tflops",
		"Override the GPU's dense peak TFLOP/s: one number, or by precision as in bf16=989,fp32=67")
	flags.Float64Var(&f.PeakBandwidth, "peak-bandwidth", 0, "Override the GPU's peak memory bandwidth, in GB/s")
	addJSONFlag(command, &f.Style.JSON)
	addCollectiveFlag(command, &f.Opener.Collectives)
	addEncodingFlag(command, &f.Opener.Encoding)
}

// check returns an error if a flag has a wrong value, or needs another flag that was not given.
func (f *kernelFlags) check() error {
	switch {
	case f.TensorRanks != 0 && f.ConfigPath == "":
		return errors.New("--tp needs --model-config")
	case f.Tokens != 0 && f.ConfigPath == "" && f.EagerPath == "":
		return errors.New("--tokens needs --model-config or --shapes-from")
	}
	return f.Validate()
}

// parsePeakRates reads a value of --peak-tflops into PeakTFLOPS.
func (f *kernelFlags) parsePeakRates(text string) error {
	if f.PeakTFLOPS == nil {
		f.PeakTFLOPS = map[string]float64{}
	}
	for entry := range strings.SplitSeq(strings.ToLower(text), ",") {
		entry = strings.TrimSpace(entry)
		precision, number, hasPrecision := strings.Cut(entry, "=")
		if !hasPrecision {
			precision = ""
			number = entry
		}
		rate, err := strconv.ParseFloat(number, 64)
		_, isRepeated := f.PeakTFLOPS[precision]
		if err != nil || rate <= 0 || isRepeated {
			return errors.New("give one positive number, without commas, " +
				"or one for each precision as in bf16=989,fp32=67")
		}
		f.PeakTFLOPS[precision] = rate
	}
	return nil
}
