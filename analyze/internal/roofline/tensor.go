package roofline

import (
	"encoding/json"
	"slices"
)

// maxElements is more than any device holds, and keeps products of sizes finite.
const maxElements = 1 << 50

type tensor struct {
	sizes []float64
	Element
}

func (t tensor) rank() int { return len(t.sizes) }

// last returns a size counted from the end: 1 is the last.
func (t tensor) last(n int) float64 { return t.sizes[t.rank()-n] }

func (t tensor) elements() float64 { return product(t.sizes) }
func (t tensor) bytes() float64    { return t.elements() * t.Size }

func product(sizes []float64) float64 {
	result := 1.0
	for _, size := range sizes {
		result *= size
	}
	return result
}

// tensorsOf returns an operator's inputs, less scalars, empty tensors and
// those of unknown type. The members of a list have no recorded type, so they take the given one.
func tensorsOf(attributes string, listed Element) (tensors []tensor) {
	var inputs struct {
		Shapes []json.RawMessage
		Dtypes []string
	}
	if json.Unmarshal([]byte(attributes), &inputs) != nil || len(inputs.Shapes) != len(inputs.Dtypes) {
		return nil
	}
	for i, shape := range inputs.Shapes {
		var sizes []float64
		var list [][]float64
		if element, known := elementNamed(inputs.Dtypes[i]); known && json.Unmarshal(shape, &sizes) == nil {
			tensors = append(tensors, tensor{sizes, element})
		} else if listed.Size > 0 && json.Unmarshal(shape, &list) == nil {
			for _, sizes := range list {
				tensors = append(tensors, tensor{sizes, listed})
			}
		}
	}
	return slices.DeleteFunc(tensors, func(t tensor) bool {
		return t.rank() == 0 || slices.Min(t.sizes) < 1 || t.elements() > maxElements
	})
}

// broadcast returns the sizes of an elementwise result, or nil if the tensors do not fit together.
func broadcast(tensors []tensor) (sizes []float64) {
	for _, t := range tensors {
		for len(sizes) < t.rank() {
			sizes = slices.Insert(sizes, 0, 1)
		}
		for n := 1; n <= t.rank(); n++ {
			size := &sizes[len(sizes)-n]
			if *size != 1 && t.last(n) != 1 && *size != t.last(n) {
				return nil
			}
			*size = max(*size, t.last(n))
		}
	}
	return sizes
}

func totalBytes(tensors []tensor) (bytes float64) {
	for _, t := range tensors {
		bytes += t.bytes()
	}
	return bytes
}

func largest(tensors []tensor) tensor {
	best := tensors[0]
	for _, t := range tensors {
		if t.elements() > best.elements() {
			best = t
		}
	}
	return best
}
