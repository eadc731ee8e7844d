package kineto

import (
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

type step struct {
	phase  string // "" if the name does not say
	number trace.Optional
}

var (
	vllmStep   = regexp.MustCompile(`^execute_(?:\d+_)?context_(\d+)\(.*\)_generation_(\d+)\(`)
	sglangStep = regexp.MustCompile(`^step\[([A-Z][A-Z0-9_]*)[ \]]`)
)

// parseStep recognises the ranges that PyTorch, vLLM and SGLang put around a step.
func parseStep(name string) (step, bool) {
	if number, ok := strings.CutPrefix(name, "ProfilerStep#"); ok {
		return step{number: optional([]byte(number))}, true
	}
	if strings.HasPrefix(name, "execute_") {
		if match := vllmStep.FindStringSubmatch(name); match != nil {
			return step{phase: vllmPhase(match[1] != "0", match[2] != "0")}, true
		}
	}
	if strings.HasPrefix(name, "step[") {
		if match := sglangStep.FindStringSubmatch(name); match != nil {
			return step{phase: sglangPhase(match[1])}, true
		}
	}
	return step{}, false
}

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
	case "DECODE", "TARGET_VERIFY", "DRAFT_EXTEND", "DRAFT_EXTEND_V2":
		return "decode"
	case "MIXED":
		return "mixed"
	}
	return ""
}

func (s step) attributes() string {
	if s.phase == "" {
		return ""
	}
	return `{"phase":"` + s.phase + `"}`
}
