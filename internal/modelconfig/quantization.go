package modelconfig

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/tidwall/gjson"
)

// Scheme is a way to quantize a model's linear layers.
type Scheme int

// These are the schemes.
const (
	// WeightOnly stores narrow weights and computes in the type of the activations, as AWQ and GPTQ do.
	WeightOnly Scheme = iota
	// MXFP4 stores 4-bit floats with a shared scale for each block, and computes in the type of the activations.
	MXFP4
	// FP4 stores the weights as 4-bit floats and also computes in them, as NVFP4 does.
	FP4
	// FP8 stores the weights as 8-bit floats and also computes in them.
	FP8
	// INT8 stores the weights as 8-bit integers and also computes in them.
	INT8
)

// maxWeightBits is the width of a weight that is not quantized.
const maxWeightBits = 16

// Quantization describes the quantization_config of a checkpoint.
type Quantization struct {
	Scheme Scheme
	// WeightBits is the width of a weight. It is set only for the scheme WeightOnly.
	WeightBits float64
	// SkippedModules has the names or patterns of the modules whose weights are not quantized.
	SkippedModules []string
}

// parseQuantization reads a quantization_config. It returns nil if there is none.
func parseQuantization(section gjson.Result) (*Quantization, error) {
	if !section.IsObject() {
		return nil, nil
	}
	quantization := &Quantization{}
	skipped := section.Get("[modules_to_not_convert,ignore,ignored_layers,exclude_modules].@flatten")
	for _, module := range skipped.Array() {
		quantization.SkippedModules = append(quantization.SkippedModules, module.Str)
	}

	method := strings.ToLower(section.Get("quant_method").Str + " " + section.Get("quant_algo").Str)
	firstGroup := section.Get("config_groups.@values.0")
	bits := cmp.Or(section.Get("bits").Num, section.Get("w_bit").Num, firstGroup.Get("weights.num_bits").Num)
	activations := firstGroup.Get("input_activations")
	switch {
	case strings.Contains(method, "nvfp4"), activations.Get("num_bits").Num == 4:
		quantization.Scheme = FP4
	case strings.Contains(method, "mxfp4"):
		quantization.Scheme = MXFP4
	case strings.Contains(method, "fp8"), bits == 8 && activations.Get("type").Str == "float":
		quantization.Scheme = FP8
	case bits == 8 && activations.Get("type").Str == "int":
		quantization.Scheme = INT8
	case bits >= 1 && bits <= maxWeightBits:
		quantization.Scheme = WeightOnly
		quantization.WeightBits = bits
	default:
		const message = `its quantization_config (%.40q) does not say how wide the weights are; add "bits" to it`
		return nil, fmt.Errorf(message, strings.TrimSpace(method))
	}
	return quantization, nil
}

// Skips reports whether a module whose name ends in one of the suffixes is left unquantized.
// A wildcard at the end of a skipped module's pattern is ignored.
func (q *Quantization) Skips(suffixes ...string) bool {
	for _, module := range q.SkippedModules {
		for _, suffix := range suffixes {
			if strings.HasSuffix(strings.TrimRight(module, ".*"), suffix) {
				return true
			}
		}
	}
	return false
}
