package hardware

import (
	"regexp"
	"strings"
)

// Precision is a kind of arithmetic that has a peak rate of its own.
type Precision uint8

// These are the precisions. FP32 runs on the vector units, and the others run on the matrix units.
const (
	FP64 Precision = iota
	FP32
	TF32
	FP16
	BF16
	FP8
	INT8
	FP4
	precisionCount
)

// PrecisionNames has the name of each Precision, as flags and JSON spell it.
var PrecisionNames = [precisionCount]string{"fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "fp4"}

// String returns the precision's entry in PrecisionNames.
func (p Precision) String() string { return PrecisionNames[p] }

// Rates has the peak TFLOP/s for each Precision, without sparsity. A rate of 0 is unknown.
type Rates [precisionCount]float64

// Peaks are the two limits that make a device's roofline: its arithmetic rates and its memory bandwidth.
type Peaks struct {
	// Model is the name of the entry in the table of models that the peaks come from.
	Model  string
	TFLOPS Rates
	// Bandwidth is the peak memory bandwidth in GB/s.
	Bandwidth float64
	// Sources has the addresses of the pages that give the figures, separated by spaces.
	// It is one string so that Peaks can be compared.
	Sources string
}

// Model is one entry in the table of GPU models.
type Model struct {
	Peaks
	// capability is 0 for a GPU that is not NVIDIA's.
	capability Capability
	// driverName matches the names that drivers report for the model.
	driverName *regexp.Regexp
}

// gpuPartition matches the name of a MIG or vGPU slice, which has only a part of the GPU's peaks.
var gpuPartition = regexp.MustCompile(`(?i)\bMIG\b|^GRID |-\d+[ABCQ]\b`)

// FindModel returns the GPU model with the given name, which may be the table's or a driver's.
// It returns nil if the table has no such model.
func FindModel(name string) *Model {
	if gpuPartition.MatchString(name) {
		return nil
	}
	for i, model := range models {
		if strings.EqualFold(model.Model, name) || model.driverName.MatchString(name) {
			return &models[i]
		}
	}
	return nil
}

// ModelNames lists the GPU models whose peaks are known.
func ModelNames() (names []string) {
	for _, model := range models {
		names = append(names, model.Model)
	}
	return names
}
