package kernels

import (
	"fmt"
	"regexp"
)

// unsafeCharacters matches whatever could have a meaning to a shell, a regular expression or a terminal.
var unsafeCharacters = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// ncuOptions make Nsight Compute measure two launches with each grid, and write the CSV that Kernelight reads.
const ncuOptions = "--filter-mode per-launch-config --launch-count 2 --set full --csv --page raw --log-file ncu.csv"

// ncuCommand returns the Nsight Compute command that measures a kernel. It is safe to paste into a shell.
func ncuCommand(kernel *kernelName) string {
	function := safePattern(kernel.functionName())
	filter := fmt.Sprintf("--kernel-name 'regex:^%s$'", function)
	if functor := kernel.functorName(); functor != "" {
		pattern := function + "<.*" + safePattern(functor)
		filter = fmt.Sprintf("--kernel-name-base demangled --kernel-name 'regex:%s'", pattern)
	}
	return fmt.Sprintf("ncu %s %s COMMAND", filter, ncuOptions)
}

// safePattern returns a regular expression that matches the name, with a wildcard in place of unsafe characters.
func safePattern(name string) string { return unsafeCharacters.ReplaceAllString(name, ".+") }
