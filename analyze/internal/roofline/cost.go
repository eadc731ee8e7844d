// Package roofline estimates the arithmetic and the memory traffic of an operator
// from its shapes. Traffic counts each input and output once, so it is a floor.
package roofline

import (
	"fmt"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// Work is what one call must do.
type Work struct{ FLOPs, Bytes float64 }

// Operation is a call with its sizes. Every implementation is comparable.
type Operation interface {
	// Work returns false if it needs more of the step than the load gives.
	Work(Load) (Work, bool)
	Precision() hardware.Precision
	// String gives the sizes, for a person.
	String() string
}

// Element is a type of number.
type Element struct {
	Name       string
	Size       float64 // in bytes
	Arithmetic hardware.Precision
}

var (
	float64s = Element{"fp64", 8, hardware.FP64}
	float32s = Element{"fp32", 4, hardware.FP32}
	float16s = Element{"fp16", 2, hardware.FP16}
	bfloat16 = Element{"bf16", 2, hardware.BF16}
	float8s  = Element{"fp8", 1, hardware.FP8}
	float4s  = Element{"fp4", 0.5, hardware.FP4}
	int8s    = Element{"int8", 1, hardware.INT8}
	booleans = Element{"bool", 1, hardware.FP32}
)

// elementNamed reads a type as the PyTorch profiler or a model's configuration spells it.
func elementNamed(name string) (Element, bool) {
	name = strings.TrimPrefix(strings.TrimPrefix(strings.ToLower(name), "c10::"), "torch.")
	switch name {
	case "double", "float64":
		return float64s, true
	case "float", "float32":
		return float32s, true
	case "half", "float16":
		return float16s, true
	case "bfloat16":
		return bfloat16, true
	case "signed char", "char":
		return int8s, true
	case "unsigned char":
		return Element{"uint8", 1, hardware.FP32}, true
	case "bool":
		return booleans, true
	case "short int", "short":
		return Element{"int16", 2, hardware.FP32}, true
	case "int", "unsigned int":
		return Element{"int32", 4, hardware.FP32}, true
	case "long int", "long", "long long", "__int64", "long unsigned int":
		return Element{"int64", 8, hardware.FP32}, true
	}
	return float8s, strings.HasPrefix(name, "float8_")
}

func (e Element) isFloat() bool { return strings.HasPrefix(e.Name, "fp") || e == bfloat16 }

// RunsAt returns the precision at which a kernel multiplies. PyTorch records
// TF32 as float, and some kernels quantise their input first; their names tell.
func RunsAt(op Operation, kernel string) hardware.Precision {
	switch op.(type) {
	case Product, Attention:
		if op.Precision() == hardware.FP32 && kernelclass.UsesTF32(kernel) {
			return hardware.TF32
		}
	case Experts:
		if kernelclass.UsesFP8(kernel) {
			return hardware.FP8
		}
	}
	return op.Precision()
}

func joinSizes(sizes ...float64) string {
	texts := make([]string, len(sizes))
	for i, size := range sizes {
		texts[i] = fmt.Sprintf("%.0f", size)
	}
	return strings.Join(texts, "×")
}
