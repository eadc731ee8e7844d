// Package kernelclass reads the names of GPU kernels: it shortens them, and
// tells which are collectives.
package kernelclass

import (
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// parsed is a C++ function name without its return type and parameters.
type parsed struct {
	qualified string // with namespaces
	templates string // the text of its template arguments
}

// Demangle returns a C++ symbol as source code spells it, and any other name unchanged.
func Demangle(name string) string {
	if !strings.HasPrefix(name, "_Z") {
		return name
	}
	const maxLengthLog2 = 16 // a short mangled name can expand exponentially
	// ROCm appends .kd to a kernel's symbol.
	if plain, err := demangle.ToString(strings.TrimSuffix(name, ".kd"), demangle.MaxLength(maxLengthLog2)); err == nil {
		return plain
	}
	return name
}

var dropAnonymousNamespaces = strings.NewReplacer("(anonymous namespace)::", "", "<unnamed>::", "")

func parse(name string) parsed {
	name = dropAnonymousNamespaces.Replace(Demangle(name))
	var outside, inside strings.Builder
	angles, brackets := 0, 0 // inside brackets, < and > are operators
	for i := range len(name) {
		c := name[i]
		if angles == 0 && c == '(' && i > 0 && name[i-1] != ' ' {
			return parsed{afterLastSpace(outside.String()), inside.String()}
		}
		if angles == 0 && c != '<' {
			if c == ' ' { // any arguments so far were the return type's
				inside.Reset()
			}
			outside.WriteByte(c)
			continue
		}
		inside.WriteByte(c)
		switch {
		case c == '(':
			brackets++
		case c == ')' && brackets > 0:
			brackets--
		case c == '<' && brackets == 0:
			angles++
		case c == '>' && brackets == 0:
			angles--
		}
	}
	// With no parameters it may be no C++ at all, like "Memcpy HtoD (Pinned -> Device)".
	return parsed{strings.TrimPrefix(outside.String(), "void "), inside.String()}
}

func afterLastSpace(text string) string { return text[strings.LastIndexByte(text, ' ')+1:] }
