// Package family sorts device work by what it does for a model, going by the
// names that engines and kernel libraries give their kernels.
package family

import (
	"strings"

	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// Family is a kind of device work.
type Family uint8

// The families.
const (
	Other       Family = iota
	Attention          // with rotary embedding, KV-cache writes, and the state-space layers that stand in for it
	GEMM               // matrix products outside experts, and convolutions
	MoE                // routing and the experts' products
	Norm               // with whatever is fused into it
	Sampling           // from logits to tokens
	Elementwise        // activations, arithmetic and quantisation
	Collective         // communication between ranks
	Copy               // copies and fills, whether by a copy engine or a kernel
)

// Count is the number of families, for arrays indexed by one.
const Count = int(Copy) + 1

var names = [Count]string{"other", "attention", "gemm", "moe", "norm", "sampling", "elementwise", "collective", "copy"}

func (f Family) String() string { return names[f] }

// Of returns the family of an event. It is slow, so callers cache it by name.
func Of(kind trace.Kind, name string) Family {
	switch kind {
	case trace.Collective:
		return Collective
	case trace.Memcpy, trace.Memset:
		return Copy
	}
	// Parameters and most template arguments mislead: any kernel can take a type from "cutlass::gemm".
	short := strings.ToLower(kernelclass.Short(name))
	rules := byName
	if inductorKernel.MatchString(short) {
		rules = byFusedOperators
	}
	for _, r := range rules {
		if !r.pattern.MatchString(short) {
			continue
		}
		if r.family == GEMM && groupedProduct.MatchString(kernelclass.Demangle(name)) {
			return MoE
		}
		return r.family
	}
	return Other
}
