package engines

import (
	"regexp"
	"strconv"
	"strings"
)

var (
	vllmStep   = regexp.MustCompile(`^execute_(?:\d+_)?context_(\d+)\(.*\)_generation_(\d+)\(`)
	sglangStep = regexp.MustCompile(`^step\[([A-Z][A-Z0-9_]*)[ \]]`)
)

// Step is what the name of a profiler range says about the engine step that it covers.
type Step struct {
	// Phase is "prefill", "decode", "mixed", or empty if the name does not say.
	Phase string
	// Number is the step's number, or nil if the name does not say.
	Number *int64
}

// ParseStepName recognizes the ranges that PyTorch, vLLM and SGLang put around a step.
// It returns false for any other name.
func ParseStepName(name string) (Step, bool) {
	if digits, numbered := strings.CutPrefix(name, "ProfilerStep#"); numbered {
		number, err := strconv.ParseInt(digits, 10, 64)
		if err != nil {
			return Step{}, true
		}
		return Step{Number: &number}, true
	}
	// Importers call this for every range, and the prefix tests are much cheaper than the patterns.
	if strings.HasPrefix(name, "execute_") {
		if match := vllmStep.FindStringSubmatch(name); match != nil {
			return Step{Phase: vllmPhase(match[1] != "0", match[2] != "0")}, true
		}
	}
	if strings.HasPrefix(name, "step[") {
		if match := sglangStep.FindStringSubmatch(name); match != nil {
			return Step{Phase: sglangPhase(match[1])}, true
		}
	}
	return Step{}, false
}

// vllmPhase names the phase of a step from whether its batch has requests in prefill, and requests in decode.
func vllmPhase(prefills, decodes bool) string {
	switch {
	case prefills && decodes:
		return "mixed"
	case prefills:
		return "prefill"
	case decodes:
		return "decode"
	}
	return ""
}

// sglangPhase maps a ForwardMode. Drafting and verifying both produce output tokens.
func sglangPhase(mode string) string {
	switch mode {
	case "EXTEND", "PREFILL", "SPLIT_PREFILL":
		return "prefill"
	case "DECODE", "VERIFY", "DRAFT", "TARGET_VERIFY", "DRAFT_EXTEND", "DRAFT_EXTEND_V2":
		return "decode"
	case "MIXED":
		return "mixed"
	}
	return ""
}
