package roofline

import (
	"cmp"
	"encoding/json"
	"slices"
)

// maxElements is more than any device holds. It keeps the products of sizes finite.
const maxElements = 1 << 50

// tensor is the shape and type of one of an operator's inputs.
type tensor struct {
	shape []float64
	DType
}

// rank returns the number of axes.
func (t tensor) rank() int { return len(t.shape) }

// sizeFromEnd returns the size of the n-th axis from the end. The last axis is 1.
func (t tensor) sizeFromEnd(n int) float64 { return t.shape[t.rank()-n] }

// elements returns the number of elements.
func (t tensor) elements() float64 {
	count := 1.0
	for _, size := range t.shape {
		count *= size
	}
	return count
}

// bytes returns the size of the tensor in memory.
func (t tensor) bytes() float64 { return t.elements() * t.Size }

// parseTensors returns the inputs that an operator's attributes list, without scalars, empty tensors and tensors of
// unknown type. The profiler records no type for the members of a list of tensors, so they get listType.
func parseTensors(attributes string, listType DType) (tensors []tensor) {
	var inputs struct {
		Shapes []json.RawMessage
		Dtypes []string
	}
	if json.Unmarshal([]byte(attributes), &inputs) != nil || len(inputs.Shapes) != len(inputs.Dtypes) {
		return nil
	}
	for i, encoded := range inputs.Shapes {
		var shape []float64
		var list [][]float64
		if dtype, known := parseDType(inputs.Dtypes[i]); known && json.Unmarshal(encoded, &shape) == nil {
			tensors = append(tensors, tensor{shape, dtype})
		} else if listType.Size > 0 && json.Unmarshal(encoded, &list) == nil {
			for _, shape := range list {
				tensors = append(tensors, tensor{shape, listType})
			}
		}
	}
	return slices.DeleteFunc(tensors, func(t tensor) bool {
		return t.rank() == 0 || slices.Min(t.shape) < 1 || t.elements() > maxElements
	})
}

// broadcastShape returns the shape of an elementwise result, or nil if the tensors cannot be broadcast together.
func broadcastShape(tensors []tensor) (shape []float64) {
	for _, t := range tensors {
		for len(shape) < t.rank() {
			shape = slices.Insert(shape, 0, 1)
		}
		for n := 1; n <= t.rank(); n++ {
			axis := len(shape) - n
			size := t.sizeFromEnd(n)
			if shape[axis] != 1 && size != 1 && shape[axis] != size {
				return nil
			}
			shape[axis] = max(shape[axis], size)
		}
	}
	return shape
}

// totalBytes returns the size of all the tensors in memory.
func totalBytes(tensors []tensor) (bytes float64) {
	for _, t := range tensors {
		bytes += t.bytes()
	}
	return bytes
}

// largestTensor returns the first of the tensors that have the most elements.
func largestTensor(tensors []tensor) tensor {
	return slices.MaxFunc(tensors, func(a, b tensor) int { return cmp.Compare(a.elements(), b.elements()) })
}
