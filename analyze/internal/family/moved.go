// Package family has moved to internal/kernelclass.
package family

import (
	"github.com/kernelight/kernelight/internal/kernelclass"
	"github.com/kernelight/kernelight/trace"
)

// MoE has moved.
const MoE = kernelclass.MoE

// Of has moved.
func Of(kind trace.Kind, name string) kernelclass.Family {
	return kernelclass.FamilyOf(kind.String(), name)
}
