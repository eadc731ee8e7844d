package kernels

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/internal/modelconfig"
	"github.com/kernelight/kernelight/trace"
)

// Options adjusts Analyze. Any field may be left zero.
type Options struct {
	// Top is how many rows the report lists. With 0, it lists all.
	Top int
	// Name keeps only the rows whose kernel or operator it matches. The text then shows each row in full.
	Name *regexp.Regexp

	// Device names the GPU model whose peaks apply, in place of the name in the trace.
	Device string
	// PeakTFLOPS replaces the device's dense rates. Its keys are fp64, fp32, tf32, fp16, bf16, fp8, int8 and fp4.
	// The key "" stands for every precision that has no entry of its own.
	PeakTFLOPS map[string]float64
	// PeakBandwidth replaces the device's memory bandwidth, in GB/s.
	PeakBandwidth float64

	// ShapesFrom is an eager trace of the same model. It gives shapes to the kernels that have none,
	// such as those in a CUDA graph.
	ShapesFrom *trace.Reader
	// ModelConfig is the text of the model's Hugging Face config.json.
	// It gives shapes to the kernels that still have none after ShapesFrom.
	ModelConfig []byte
	// TensorRanks is the tensor-parallel size to use with ModelConfig. With 0, it is inferred from the workers.
	TensorRanks int
	// Tokens is the number of tokens in a step, and SequenceLength is the mean length of a request.
	// They are used only where the trace does not give them.
	Tokens, SequenceLength int
}

// Validate returns the error that Analyze would return for options that are wrong whatever the trace.
func (o Options) Validate() error {
	_, err := o.resolve()
	return err
}

// settings are valid Options, with their names looked up and their model config parsed.
type settings struct {
	Options
	deviceModel *hardware.Model
	peakRates   hardware.Rates
	model       *modelconfig.Config
}

// maxPeak is far above any real rate in TFLOP/s or GB/s. It keeps the arithmetic on peaks finite.
const maxPeak = 1e9

// isValidPeak reports whether a value can be a peak rate. It is false for NaN.
func isValidPeak(value float64) bool { return value >= 0 && value < maxPeak }

// resolve checks the options and turns them into settings.
func (o Options) resolve() (settings, error) {
	resolved := settings{Options: o, deviceModel: hardware.FindModel(o.Device)}
	switch {
	case o.Device != "" && resolved.deviceModel == nil:
		known := strings.Join(hardware.ModelNames(), ", ")
		return resolved, fmt.Errorf("no peaks are known for the device %q; choose from %s, or give its peaks",
			o.Device, known)
	case min(o.Top, o.TensorRanks, o.Tokens, o.SequenceLength) < 0:
		return resolved, errors.New("the numbers of rows, ranks and tokens cannot be negative")
	case !isValidPeak(o.PeakBandwidth):
		return resolved, fmt.Errorf("%g is not a valid bandwidth; give a positive number of GB/s", o.PeakBandwidth)
	}
	var err error
	resolved.peakRates, err = resolvePeakRates(o.PeakTFLOPS)
	if err == nil && o.ModelConfig != nil {
		resolved.model, err = modelconfig.Parse(o.ModelConfig)
	}
	return resolved, err
}

// resolvePeakRates checks Options.PeakTFLOPS and returns its rate for each precision.
func resolvePeakRates(byName map[string]float64) (rates hardware.Rates, err error) {
	precisions := hardware.PrecisionNames[:]
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if name != "" && !slices.Contains(precisions, name) {
			return rates, fmt.Errorf("%q is not a precision; choose from %s", name, strings.Join(precisions, ", "))
		}
		if !isValidPeak(byName[name]) {
			return rates, fmt.Errorf("%g is not a valid rate; give a positive number of TFLOP/s", byName[name])
		}
	}
	for precision, name := range precisions {
		rates[precision] = cmp.Or(byName[name], byName[""])
	}
	return rates, nil
}
