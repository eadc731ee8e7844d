package trace_test

import (
	"testing"

	"github.com/kernelight/kernelight/trace"
)

// markedIfStep returns an annotation with the given name, after MarkIfStep has looked at it.
func markedIfStep(name string) trace.Event {
	e := trace.Event{Kind: trace.Annotation, Name: name}
	e.MarkIfStep()
	return e
}

func TestStepPhases(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"execute_context_1(888)_generation_0(0)":                "prefill",
		"execute_context_0(0)_generation_32(32)":                "decode",
		"execute_8192_context_9(sq1sk2)_generation_37(sq37sk4)": "mixed",
		"step[EXTEND bs=2 toks=70]":                             "prefill",
		"step[TARGET_VERIFY bs=2]":                              "decode",
		"step[MIXED bs=3 extra=1]":                              "mixed",
		"step[IDLE bs=0]":                                       "",
		"ProfilerStep#4":                                        "",
	} {
		if want != "" {
			want = `{"phase":"` + want + `"}`
		}
		if e := markedIfStep(name); e.Kind != trace.Step || e.Attributes != want {
			t.Errorf("got %+v, want a step with %s", e, want)
		}
	}
	for _, name := range []string{"execute_model", "Optimizer.step#SGD.step", "step[3]"} {
		if markedIfStep(name).Kind == trace.Step {
			t.Errorf("%s was marked as a step, want an annotation", name)
		}
	}
}
