package analyze

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/analyze/internal/kernels"
	"github.com/kernelight/kernelight/analyze/internal/roofline"
	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/trace"
)

// KernelOptions adjusts Kernels. Any field may be left zero.
type KernelOptions struct {
	// Top is how many rows the report lists; 0 means all.
	Top int
	// Name keeps the rows whose kernel or operator it matches, and gives them in full.
	Name *regexp.Regexp

	// Device names the model whose peaks apply, in place of the trace's own name for it.
	Device string
	// PeakTFLOPS replaces dense rates, by precision: fp64, fp32, tf32, fp16, bf16, fp8, int8 or fp4. The key "" stands for the others.
	PeakTFLOPS map[string]float64
	// PeakBandwidth replaces the memory's, in GB/s.
	PeakBandwidth float64

	// ShapesFrom is an eager trace of the same model, and ModelConfig the text
	// of its Hugging Face config.json. They size kernels that have no shapes.
	ShapesFrom  *trace.Reader
	ModelConfig []byte
	// TensorRanks share each layer of ModelConfig; 0 infers them from the workers.
	TensorRanks int
	// Tokens in a step, and the mean SequenceLength of a request, serve where the trace does not give them.
	Tokens, SequenceLength int
}

// Validate returns the error that Kernels would, for options that are wrong whatever the trace.
func (o KernelOptions) Validate() error {
	_, err := o.resolve()
	return err
}

func (o KernelOptions) resolve() (resolved kernels.Options, err error) {
	resolved = kernels.Options{
		Top: o.Top, Name: o.Name, Device: hardware.Find(o.Device), Bandwidth: o.PeakBandwidth,
		Eager: o.ShapesFrom, TensorRanks: o.TensorRanks, Tokens: o.Tokens, SeqLength: o.SequenceLength,
	}
	const maxPeak = 1e9
	isPeak := func(value float64) bool { return value >= 0 && value < maxPeak } // false for NaN too
	switch {
	case o.Device != "" && resolved.Device == nil:
		return resolved, fmt.Errorf(
			"no peaks are known for the device %q; choose from %s, or give its peaks",
			o.Device,
			strings.Join(hardware.Names(), ", "),
		)
	case min(o.Top, o.TensorRanks, o.Tokens, o.SequenceLength) < 0:
		return resolved, errors.New("counts of rows, ranks and tokens cannot be negative")
	case !isPeak(o.PeakBandwidth):
		return resolved, fmt.Errorf("%g is no bandwidth in GB/s", o.PeakBandwidth)
	}
	for precision, rate := range o.PeakTFLOPS {
		if precision != "" && !slices.Contains(hardware.PrecisionNames[:], precision) {
			return resolved, fmt.Errorf(
				"%q is no precision; choose from %s",
				precision,
				strings.Join(hardware.PrecisionNames[:], ", "),
			)
		} else if !isPeak(rate) {
			return resolved, fmt.Errorf("%g is no rate in TFLOP/s", rate)
		}
	}
	for precision, name := range hardware.PrecisionNames {
		resolved.TFLOPS[precision] = cmp.Or(o.PeakTFLOPS[name], o.PeakTFLOPS[""])
	}
	if o.ModelConfig != nil {
		resolved.Model, err = roofline.ParseModel(o.ModelConfig)
	}
	return resolved, err
}

// KernelReport is what `kernelight kernels` prints. docs/kernels.md defines its JSON.
type KernelReport struct {
	report   *kernels.Report
	findings []finding.Finding
}

// Kernels reports on each kernel and shape in a trace: its times, its
// occupancy, and whether data movement or arithmetic binds it.
func Kernels(ctx context.Context, reader *trace.Reader, options KernelOptions) (*KernelReport, error) {
	resolved, err := options.resolve()
	if err != nil {
		return nil, err
	}
	if err := checkTrace(ctx, reader); err != nil {
		return nil, err
	}
	report, err := kernels.Analyze(ctx, reader, resolved)
	if err != nil {
		return nil, err
	}
	return &KernelReport{report, Losses(reader)}, nil
}

// WriteText writes the report for a person to read.
func (r *KernelReport) WriteText(w io.Writer) error { return r.report.WriteText(w) }

// MarshalJSON writes the report's figures.
func (r *KernelReport) MarshalJSON() ([]byte, error) {
	return plainJSON(struct {
		*kernels.Report
		Findings []finding.Finding `json:"findings"`
	}{r.report, r.findings})
}
