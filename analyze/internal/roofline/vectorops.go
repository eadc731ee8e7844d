package roofline

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// These are the FLOPs for one element. Rough counts are enough, because they are far too few to make
// a kernel compute-bound.
const (
	rmsNormFLOPs   = 4
	layerNormFLOPs = 7
	ropeFLOPs      = 3
	softmaxFLOPs   = 5
)

// A norm reads its input and writes its output. One that is fused with an addition also reads and writes the residual.
const (
	normTensors         = 2
	residualNormTensors = 4
)

// newVectorOp returns an operation over the rows of a tensor, which moves the given bytes in all.
func newVectorOp(t tensor, flopsPerElement, bytes float64) VectorOp {
	columns := t.sizeFromEnd(1)
	rows := t.elements() / columns
	perRow := Cost{FLOPs: flopsPerElement * columns, Bytes: bytes / rows}
	return VectorOp{Rows: rows, Columns: columns, DType: t.DType, PerRow: perRow}
}

// normOf returns the operation of a normalization. Its traffic is its arguments, and the outputs that are not
// among them.
func normOf(operator string, tensors []tensor) Operation {
	input := largestTensor(tensors)
	fullSizeArguments := 0
	for _, t := range tensors {
		if t.elements() == input.elements() {
			fullSizeArguments++
		}
	}
	operator = strings.ToLower(operator)
	fullSizeTensors := normTensors
	switch {
	case strings.Contains(operator, "backward"):
		fullSizeTensors = fullSizeArguments + 1
	case strings.Contains(operator, "add"):
		fullSizeTensors = residualNormTensors
	}
	flops := float64(layerNormFLOPs)
	if strings.Contains(operator, "rms") || strings.Contains(operator, "rsqrt") {
		flops = rmsNormFLOPs
	}
	otherOutputs := max(fullSizeTensors-fullSizeArguments, 0)
	return newVectorOp(input, flops, totalBytes(tensors)+float64(otherOutputs)*input.bytes())
}

// ropeOrCacheWriteOf returns the operation of a rotary embedding or a KV cache write, or nil if the shapes do not fit.
// It counts a read and a write of the first two tensors that have a row for each token. It leaves out the KV cache
// and the table of angles, because the kernel touches little of them.
func ropeOrCacheWriteOf(operator string, tensors []tensor) Operation {
	tokens := tensors[0].shape[0]
	perToken := slices.DeleteFunc(tensors, func(t tensor) bool {
		return t.shape[0] != tokens || t.rank() < 2 || t.rank() > 3
	})
	if len(perToken) == 0 {
		return nil
	}
	flops := float64(ropeFLOPs)
	if strings.Contains(operator, "cache") {
		flops = 0
	}
	flattened := tensor{[]float64{tokens, perToken[0].elements() / tokens}, perToken[0].DType}
	return newVectorOp(flattened, flops, 2*totalBytes(perToken[:min(len(perToken), 2)]))
}

var (
	reductionOperator = regexp.MustCompile(
		`^aten::(sum|mean|a?max|a?min|argm(ax|in)|var|std|(linalg_vector_)?norm|any|all|prod|_(log_)?softmax)$`,
	)
	reductionKernel = regexp.MustCompile(`(?i)reduce_kernel|softmax`)
)

// reductionOf returns the operation of a reduction, which only reads its input, or of a softmax,
// which also writes as much.
func reductionOf(operator string, input tensor) Operation {
	if strings.HasSuffix(operator, "softmax") {
		return newVectorOp(input, softmaxFLOPs, 2*input.bytes())
	}
	return newVectorOp(input, 1, input.bytes())
}

var (
	writeOnlyOperator  = regexp.MustCompile(`^aten::(fill|zero|normal|uniform|exponential|bernoulli|random)_$`)
	comparisonOperator = regexp.MustCompile(`^aten::(eq|ne|lt|le|gt|ge|isnan|logical_\w+)$`)
)

// elementwiseOf returns the operation of one of PyTorch's elementwise or copying operators,
// or nil if the tensors cannot be broadcast together.
func elementwiseOf(operator string, tensors []tensor) Operation {
	inputBytes := totalBytes(tensors)
	switch {
	case writeOnlyOperator.MatchString(operator):
		return newVectorOp(tensors[0], 0, tensors[0].bytes())
	case operator == "aten::copy_":
		return newVectorOp(tensors[0], 0, inputBytes)
	case operator == "aten::cat":
		return newVectorOp(largestTensor(tensors), 0, 2*inputBytes)
	}
	result := tensor{broadcastShape(tensors), slices.MaxFunc(tensors, byTypePromotion).DType}
	if result.shape == nil || result.elements() > maxElements {
		return nil
	}
	isInPlace := strings.HasSuffix(operator, "_") && !strings.HasSuffix(operator, "__")
	if isInPlace {
		result.DType = tensors[0].DType
	} else if comparisonOperator.MatchString(operator) {
		return newVectorOp(result, 1, inputBytes+result.elements()*boolType.Size)
	}
	return newVectorOp(result, 1, inputBytes+result.bytes())
}

// byTypePromotion orders tensors so that the greatest has the type that PyTorch gives a result when it mixes them:
// a float before an integer, and then the wider type.
func byTypePromotion(a, b tensor) int {
	switch {
	case a.isFloat() == b.isFloat():
		return cmp.Compare(a.Size, b.Size)
	case a.isFloat():
		return 1
	}
	return -1
}

// catKernel captures either the size in bytes or the name of the type that PyTorch's cat kernel copies.
var catKernel = regexp.MustCompile(`CatArrayBatchedCopy\w*<(?:.*?OpaqueType<(\d)u?>|([\w: ]+),)`)

// concatenatedDType returns the type of the tensors that aten::cat joins, from its kernel's template arguments.
// Its Size is 0 for any other operator, or if the arguments do not say.
func concatenatedDType(operator, kernel string) DType {
	match := catKernel.FindStringSubmatch(kernel)
	if operator != "aten::cat" || match == nil {
		return DType{}
	}
	if dtype, known := parseDType(match[2]); known {
		return dtype
	}
	size, _ := strconv.ParseFloat(match[1], 64) // The size stays 0 if the kernel names a type that is not known.
	return DType{match[1] + "-byte", size, float32Type.Arithmetic}
}
