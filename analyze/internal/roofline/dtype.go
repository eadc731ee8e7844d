package roofline

import (
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
)

// DType is the data type of a tensor's elements.
type DType struct {
	Name string
	// Size is the number of bytes in one element. It is a fraction for a packed type.
	Size float64
	// Arithmetic is the precision in which a device computes with the type.
	Arithmetic hardware.Precision
}

var (
	float64Type  = DType{"fp64", 8, hardware.FP64}
	float32Type  = DType{"fp32", 4, hardware.FP32}
	float16Type  = DType{"fp16", 2, hardware.FP16}
	bfloat16Type = DType{"bf16", 2, hardware.BF16}
	float8Type   = DType{"fp8", 1, hardware.FP8}
	float4Type   = DType{"fp4", 0.5, hardware.FP4}
	int8Type     = DType{"int8", 1, hardware.INT8}
	boolType     = DType{"bool", 1, hardware.FP32}
)

// parseDType reads a type as the PyTorch profiler or C++ spells it. It returns false for any other name.
func parseDType(name string) (DType, bool) {
	name = strings.TrimPrefix(strings.ToLower(name), "c10::")
	name = strings.TrimPrefix(name, "torch.")
	switch name {
	case "double", "float64":
		return float64Type, true
	case "float", "float32":
		return float32Type, true
	case "half", "float16":
		return float16Type, true
	case "bfloat16":
		return bfloat16Type, true
	case "signed char", "char":
		return int8Type, true
	case "unsigned char":
		return DType{"uint8", 1, hardware.FP32}, true
	case "bool":
		return boolType, true
	case "short int", "short":
		return DType{"int16", 2, hardware.FP32}, true
	case "int", "unsigned int":
		return DType{"int32", 4, hardware.FP32}, true
	case "long int", "long", "long long", "__int64", "long unsigned int":
		return DType{"int64", 8, hardware.FP32}, true
	}
	return float8Type, strings.HasPrefix(name, "float8_")
}

func (d DType) isFloat() bool { return strings.HasPrefix(d.Name, "fp") || d == bfloat16Type }
