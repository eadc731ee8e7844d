package steps

import (
	"github.com/kernelight/kernelight/analyze/internal/timeline"
	"github.com/kernelight/kernelight/internal/kernelclass"
)

// phaseEvidence is what a step's kernels show about its phase.
type phaseEvidence struct {
	// prefillAttention and decodeAttention are set by attention kernels that serve only that phase.
	prefillAttention, decodeAttention bool
	// graphAttention is set if some attention ran in a CUDA graph, and eagerAttention if some ran outside one.
	graphAttention, eagerAttention bool
	// usesGraphs is set if any kernel ran in a CUDA graph.
	usesGraphs bool
}

// phaseEvidenceOf looks through a step's kernels for signs of its phase.
func phaseEvidenceOf(t *timeline.Timeline, step *Step) (evidence phaseEvidence) {
	for _, i := range step.Events {
		event := &t.Events[i]
		evidence.usesGraphs = evidence.usesGraphs || event.InGraph
		name := t.NameOf(event)
		if name.Role != kernelclass.RoleAttention {
			continue
		}
		switch name.Phase {
		case "prefill":
			evidence.prefillAttention = true
		case "decode":
			evidence.decodeAttention = true
		}
		if event.InGraph {
			evidence.graphAttention = true
		} else {
			evidence.eagerAttention = true
		}
	}
	return evidence
}

// allAttentionInGraph reports whether the step has attention, and all of it ran in a CUDA graph.
// Engines do that only for a batch in which every request is decoding.
func (e phaseEvidence) allAttentionInGraph() bool { return e.graphAttention && !e.eagerAttention }

// phase returns the phase that the evidence points to. workerRole is the worker's role in disaggregated serving.
// decodesInGraphs says that the worker runs its decode steps in CUDA graphs, so that an eager step is not one.
func (e phaseEvidence) phase(workerRole string, decodesInGraphs bool) string {
	switch {
	case e.allAttentionInGraph():
		return "decode"
	case e.prefillAttention && e.decodeAttention:
		return "mixed"
	case e.decodeAttention:
		return "decode"
	case e.prefillAttention:
		return "prefill"
	case workerRole == "prefill", workerRole == "decode":
		return workerRole
	case decodesInGraphs && e.graphAttention:
		return "decode" // The attention outside the graph is that of speculative drafts.
	case decodesInGraphs && e.eagerAttention && e.usesGraphs:
		return "mixed" // These are piecewise graphs, which leave attention out.
	case decodesInGraphs && e.eagerAttention:
		return "prefill"
	}
	return UnknownPhase
}

// inferPhases gives a phase to each step that has none, from its attention kernels and its use of CUDA graphs.
func inferPhases(t *timeline.Timeline, steps []Step) {
	evidence := make([]phaseEvidence, len(steps))
	decodesInGraphs := false
	for i := range steps {
		if steps[i].Phase == "" {
			evidence[i] = phaseEvidenceOf(t, &steps[i])
			decodesInGraphs = decodesInGraphs || evidence[i].allAttentionInGraph()
		}
	}
	for i := range steps {
		if steps[i].Phase == "" {
			steps[i].Phase = evidence[i].phase(t.Worker.Role, decodesInGraphs)
		}
	}
}
