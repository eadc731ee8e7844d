package kernels

import "regexp"

// notPlain matches what could mean something to a shell, a regular expression or a terminal.
var notPlain = regexp.MustCompile(`[^A-Za-z0-9_]+`)

// ncuCommand returns the command that would measure a kernel, once for each of its grids.
func ncuCommand(id *identity) string {
	pattern := func(name string) string { return notPlain.ReplaceAllString(name, ".+") }
	filter := "--kernel-name 'regex:^" + pattern(id.function()) + "$'"
	if functor := id.functor(); functor != "" {
		filter = "--kernel-name-base demangled --kernel-name 'regex:" + pattern(
			id.function(),
		) + "<.*" + pattern(
			functor,
		) + "'"
	}
	return "ncu " + filter + " --filter-mode per-launch-config --launch-count 2 --set full --csv --page raw --log-file ncu.csv COMMAND"
}
