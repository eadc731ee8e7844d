package trace

import "github.com/kernelight/kernelight/internal/engines"

// MarkCollectives changes the kind of each kernel for whose name isCollective is true to Collective.
// It asks once for each distinct name.
func (b *Batch) MarkCollectives(isCollective func(name string) bool) {
	kindByName := make([]Kind, len(b.Name.Values))
	for row, id := range b.Name.IDs {
		if b.Kind[row] != Kernel {
			continue
		}
		if kindByName[id] == 0 {
			kindByName[id] = Kernel
			if isCollective(b.Name.Values[id]) {
				kindByName[id] = Collective
			}
		}
		b.Kind[row] = kindByName[id]
	}
}

// MarkIfStep changes a host range into a Step if its name is one that PyTorch, vLLM or SGLang gives to a step.
// The event then carries the phase and the step number that the name states.
func (e *Event) MarkIfStep() {
	step, isStep := engines.ParseStepName(e.Name)
	if !isStep {
		return
	}
	e.Kind = Step
	e.Attributes = ""
	if step.Phase != "" {
		e.Attributes = `{"phase":"` + step.Phase + `"}`
	}
	if step.Number != nil {
		e.Sequence = Some(*step.Number)
	}
}
