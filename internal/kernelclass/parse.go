package kernelclass

import (
	"strings"

	"github.com/ianlancetaylor/demangle"
)

// maxDemangledLengthLog2 limits a demangled name to 64 KiB, because a short mangled name can expand exponentially.
const maxDemangledLengthLog2 = 16

// Demangle returns a C++ symbol as source code spells it. It returns any other name unchanged.
func Demangle(name string) string {
	if !strings.HasPrefix(name, "_Z") {
		return name
	}
	symbol := strings.TrimSuffix(name, ".kd") // ROCm appends this to a kernel's symbol.
	demangled, err := demangle.ToString(symbol, demangle.MaxLength(maxDemangledLengthLog2))
	if err != nil {
		return name
	}
	return demangled
}

// functionName is the name of a C++ function, without its return type and its parameters.
type functionName struct {
	// qualified is the name with its namespaces, but without template arguments.
	qualified string
	// templateArguments is the text of the template arguments, with their angle brackets.
	templateArguments string
}

var anonymousNamespaceRemover = strings.NewReplacer("(anonymous namespace)::", "", "<unnamed>::", "")

// parseFunctionName splits a kernel's name, which may be mangled, into its qualified name and template arguments.
func parseFunctionName(name string) functionName {
	name = anonymousNamespaceRemover.Replace(Demangle(name))
	var outsideTemplates, insideTemplates strings.Builder
	templateDepth := 0
	parenthesisDepth := 0 // Inside parentheses, < and > are operators.
	for i := range len(name) {
		char := name[i]
		startsParameters := templateDepth == 0 && char == '(' && i > 0 && name[i-1] != ' '
		if startsParameters {
			return functionName{afterLastSpace(outsideTemplates.String()), insideTemplates.String()}
		}
		if templateDepth == 0 && char != '<' {
			if char == ' ' {
				insideTemplates.Reset() // Any template arguments so far belong to the return type.
			}
			outsideTemplates.WriteByte(char)
			continue
		}
		insideTemplates.WriteByte(char)
		switch {
		case char == '(':
			parenthesisDepth++
		case char == ')' && parenthesisDepth > 0:
			parenthesisDepth--
		case char == '<' && parenthesisDepth == 0:
			templateDepth++
		case char == '>' && parenthesisDepth == 0:
			templateDepth--
		}
	}
	// A name without parameters may not be C++, like "Memcpy HtoD (Pinned -> Device)", so it keeps all its words.
	return functionName{strings.TrimPrefix(outsideTemplates.String(), "void "), insideTemplates.String()}
}

// afterLastSpace returns the last word of the text.
func afterLastSpace(text string) string { return text[strings.LastIndexByte(text, ' ')+1:] }
