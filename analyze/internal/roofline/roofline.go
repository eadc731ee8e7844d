// Package roofline estimates the FLOPs and the memory traffic of an operator, from its shapes or from a model's
// config. Their ratio is its arithmetic intensity, which places it on a device's roofline: it is compute-bound or
// memory-bound. The traffic counts each input and each output once, so it is a lower bound.
package roofline

import (
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// Cost is the arithmetic and the memory traffic that one call needs.
type Cost struct{ FLOPs, Bytes float64 }

// Operation is one call of an operator, with its sizes. Every implementation is comparable, so it can be a map key.
type Operation interface {
	// Cost returns the FLOPs and bytes of the call in a step with the given batch.
	// It returns false if they depend on something that the batch does not give.
	Cost(Batch) (Cost, bool)
	// Precision returns the arithmetic whose peak rate applies.
	Precision() hardware.Precision
	// String describes the sizes for a person.
	String() string
}

// KernelPrecision returns the precision in which a kernel really runs an operation. PyTorch records TF32 as float,
// and some expert kernels first quantize their input, so only the kernel's name shows these cases.
func KernelPrecision(operation Operation, kernel string) hardware.Precision {
	switch operation.(type) {
	case GEMM, Attention:
		if operation.Precision() == hardware.FP32 && kernelclass.UsesTF32(kernel) {
			return hardware.TF32
		}
	case ExpertGEMM:
		if kernelclass.UsesFP8(kernel) {
			return hardware.FP8
		}
	}
	return operation.Precision()
}

// formatShape writes the sizes of a tensor as in "2×8".
func formatShape(sizes ...float64) string {
	texts := make([]string, len(sizes))
	for i, size := range sizes {
		texts[i] = fmt.Sprintf("%.0f", size)
	}
	return strings.Join(texts, "×")
}
