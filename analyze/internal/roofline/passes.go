package roofline

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Arithmetic on one element. It is far too little ever to bind, so a rough count serves.
const (
	rmsNormFLOPs   = 4
	layerNormFLOPs = 7
	rotationFLOPs  = 3
	softmaxFLOPs   = 5
)

func passOver(t tensor, flopsPerElement, bytes float64) Pass {
	columns := t.last(1)
	rows := t.elements() / columns
	return Pass{rows, columns, t.Element, Work{flopsPerElement * columns, bytes / rows}}
}

// normalisation adds the outputs that are not among the arguments.
func normalisation(operator string, tensors []tensor) Operation {
	input := largest(tensors)
	given := 0
	for _, t := range tensors {
		if t.elements() == input.elements() {
			given++
		}
	}
	needed, flops := 2, float64(layerNormFLOPs)
	operator = strings.ToLower(operator)
	switch {
	case strings.Contains(operator, "backward"):
		needed = given + 1
	case strings.Contains(operator, "add"): // the residual is read and written too
		needed = 4
	}
	if strings.Contains(operator, "rms") || strings.Contains(operator, "rsqrt") {
		flops = rmsNormFLOPs
	}
	return passOver(input, flops, totalBytes(tensors)+float64(max(needed-given, 0))*input.bytes())
}

// positioning reads and writes the tensors that have a row for each token, and little of the cache or the table of angles.
func positioning(operator string, tensors []tensor) Operation {
	tokens := tensors[0].sizes[0]
	tensors = slices.DeleteFunc(
		tensors,
		func(t tensor) bool { return t.sizes[0] != tokens || t.rank() < 2 || t.rank() > 3 },
	)
	if len(tensors) == 0 {
		return nil
	}
	flops := float64(rotationFLOPs)
	if strings.Contains(operator, "cache") {
		flops = 0
	}
	first := tensor{[]float64{tokens, tensors[0].elements() / tokens}, tensors[0].Element}
	return passOver(first, flops, 2*totalBytes(tensors[:min(len(tensors), 2)]))
}

var (
	reductionOperator = regexp.MustCompile(
		`^aten::(sum|mean|a?max|a?min|argm(ax|in)|var|std|(linalg_vector_)?norm|any|all|prod|_(log_)?softmax)$`,
	)
	reductionKernel = regexp.MustCompile(`(?i)reduce_kernel|softmax`)
)

func reduction(operator string, input tensor) Operation {
	if strings.HasSuffix(operator, "softmax") {
		return passOver(input, softmaxFLOPs, 2*input.bytes())
	}
	return passOver(input, 1, input.bytes())
}

var (
	onlyWrites = regexp.MustCompile(`^aten::(fill|zero|normal|uniform|exponential|bernoulli|random)_$`)
	comparison = regexp.MustCompile(`^aten::(eq|ne|lt|le|gt|ge|isnan|logical_\w+)$`)
)

func elementwise(operator string, tensors []tensor) Operation {
	switch {
	case onlyWrites.MatchString(operator):
		return passOver(tensors[0], 0, tensors[0].bytes())
	case operator == "aten::copy_":
		return passOver(tensors[0], 0, totalBytes(tensors))
	case operator == "aten::cat":
		return passOver(largest(tensors), 0, 2*totalBytes(tensors))
	}
	result := tensor{broadcast(tensors), slices.MaxFunc(tensors, byPromotion).Element}
	switch {
	case result.sizes == nil || result.elements() > maxElements:
		return nil
	case strings.HasSuffix(operator, "_") && !strings.HasSuffix(operator, "__"): // in place
		result.Element = tensors[0].Element
	case comparison.MatchString(operator):
		return passOver(result, 1, totalBytes(tensors)+result.elements()*booleans.Size)
	}
	return passOver(result, 1, totalBytes(tensors)+result.bytes())
}

// byPromotion orders types as PyTorch does when it mixes them.
func byPromotion(a, b tensor) int {
	switch {
	case a.isFloat() == b.isFloat():
		return cmp.Compare(a.Size, b.Size)
	case a.isFloat():
		return 1
	}
	return -1
}

var concatenated = regexp.MustCompile(`CatArrayBatchedCopy\w*<(?:.*?OpaqueType<(\d)u?>|([\w: ]+),)`)

// listElement reads the type of a concatenation's tensors from its kernel's template arguments.
func listElement(operator, kernel string) Element {
	match := concatenated.FindStringSubmatch(kernel)
	if operator != "aten::cat" || match == nil {
		return Element{}
	}
	if element, known := elementNamed(match[2]); known {
		return element
	}
	size, _ := strconv.ParseFloat(match[1], 64) // 0, for unknown, if neither form matched
	return Element{match[1] + "-byte", size, float32s.Arithmetic}
}
