package kernelclass

import (
	"regexp"
	"strings"
)

var (
	// launcher matches kernels that only run the functor in their template arguments.
	launcher = regexp.MustCompile(
		`^(at::native::.*(elementwise_kernel\w*|reduce_kernel|multi_tensor_apply_kernel)|cutlass\w*::(device_kernel|Kernel\d?)|ck_tile::kentry)$`,
	)
	symbol = regexp.MustCompile(`[A-Za-z_]\w*(::[A-Za-z_]\w*)*`)
	// plumbing matches the template arguments that say nothing of the work.
	plumbing = regexp.MustCompile(
		`^(std|c10|cute|at::detail|at::native::memory)::|^__|^(true|false|void|bool|char|short|int|long|float|double|signed|unsigned|const|u|l|ul|lambda|operator)$|` +
			`\b(gpu_kernel_impl\w*|gpu_index_kernel|[AB]?UnaryFunctor|BinaryFunctor|ReduceOp|func_wrapper_t|TensorList\w*|TensorIterator\w*|\w*OffsetCalculator|OpaqueType|\w+Op(List|Scalar\w*)?(Alpha)?Functor|enable_sm\w+)$`,
	)
	// AMD's Tensile library spells out dozens of tuning switches after the tile size.
	tensile = regexp.MustCompile(`^(Cijk_\w+?_MT\d+x\d+x\d+)_\w+$`)
)

// Short returns a kernel's name as a person would say it: demangled, without
// its return type, parameters and most template arguments. Different kernels
// can share a short name.
func Short(name string) string {
	p := parse(name)
	if p.qualified == "" {
		return name
	}
	short := tensile.ReplaceAllString(withoutTorchNamespace(p.qualified), "$1")
	if launcher.MatchString(p.qualified) {
		if work := firstTellingSymbol(p.templates); work != "" {
			return short + "<" + work + ">"
		}
	}
	return short
}

func withoutTorchNamespace(name string) string { return strings.TrimPrefix(name, "at::native::") }

func firstTellingSymbol(templates string) string {
	for _, name := range symbol.FindAllString(templates, -1) {
		if !plumbing.MatchString(name) || strings.HasPrefix(name, "std::") && isStandardFunctor(name) {
			parts := strings.Split(strings.TrimSuffix(withoutTorchNamespace(name), "::operator"), "::")
			return strings.Join(parts[max(len(parts)-2, 0):], "::")
		}
	}
	return ""
}

func isStandardFunctor(name string) bool {
	switch strings.TrimPrefix(name, "std::") {
	case "plus", "minus", "multiplies", "divides":
		return true
	}
	return false
}
