package compare

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Setting is a version, an argument or a piece of hardware in which two runs differ.
// Before or After is nil if that run lacks the setting.
type Setting struct {
	Name   string  `json:"name"`
	Before *string `json:"before"`
	After  *string `json:"after"`
}

// changedSettings lists the settings in which two runs' workers differ. The command-line flags come last.
// It compares arguments only if both runs recorded them, and compares role by role if both have several roles.
func changedSettings(before, after []trace.Worker) []Setting {
	byRole := hasSeveralRoles(before) && hasSeveralRoles(after)
	withArguments := hasArguments(before) && hasArguments(after)
	valuesBefore := settingValues(before, byRole, withArguments)
	valuesAfter := settingValues(after, byRole, withArguments)
	all := maps.Clone(valuesBefore)
	maps.Copy(all, valuesAfter)

	others := []Setting{}
	var flags []Setting
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if slices.Equal(valuesBefore[name], valuesAfter[name]) {
			continue
		}
		setting := Setting{Name: name, Before: joinValues(valuesBefore[name]), After: joinValues(valuesAfter[name])}
		// A role may come before the flag in the name.
		if strings.HasPrefix(name, "-") || strings.Contains(name, " -") {
			flags = append(flags, setting)
		} else {
			others = append(others, setting)
		}
	}
	return append(others, flags...)
}

func hasSeveralRoles(workers []trace.Worker) bool {
	return len(stats.GroupBy(workers, func(worker trace.Worker) string { return worker.Role })) > 1
}

func hasArguments(workers []trace.Worker) bool {
	return slices.ContainsFunc(workers, func(worker trace.Worker) bool { return len(worker.Arguments) > 0 })
}

// joinValues writes the values that a setting has on different workers as one text. It returns nil if there are none.
func joinValues(values []string) *string {
	if values == nil {
		return nil
	}
	return new(strings.Join(values, " | "))
}

// settingValues returns the sorted, distinct values that each setting has over the workers.
// With byRole, each setting's name begins with the worker's role.
func settingValues(workers []trace.Worker, byRole, withArguments bool) map[string][]string {
	values := map[string][]string{}
	workerCounts := map[string]int{}
	for _, worker := range workers {
		prefix := ""
		if byRole && worker.Role != "" {
			prefix = worker.Role + " "
		}
		workerCounts[prefix+"workers"]++
		own := map[string]string{
			"engine": worker.Engine, "image": worker.Image, "image id": worker.ImageID, "device": worker.DeviceName,
		}
		maps.Copy(own, worker.Versions)
		if withArguments {
			// The arguments are masked again, because a trace from an older release may hold more of them.
			maps.Copy(own, parseFlags(redact.Arguments(worker.Arguments)))
		}
		for setting, value := range own {
			name := prefix + setting
			if value != "" && !slices.Contains(values[name], value) {
				values[name] = append(values[name], value)
				slices.Sort(values[name])
			}
		}
	}
	for name, count := range workerCounts {
		values[name] = []string{strconv.Itoa(count)}
	}
	return values
}

// parseFlags returns the value of each flag in a command line, so that the order and the spelling of flags do not
// matter. The words before the first flag are under "command", and a flag without a value has the value "set".
func parseFlags(arguments []string) map[string]string {
	words := map[string][]string{}
	current := "command"
	for _, argument := range arguments {
		if !isFlag(argument) {
			words[current] = append(words[current], argument)
			continue
		}
		flag, value, hasValue := strings.Cut(argument, "=")
		current = strings.ReplaceAll(flag, "_", "-")
		if _, seen := words[current]; !seen {
			words[current] = nil
		}
		if hasValue {
			words[current] = append(words[current], value)
		}
	}
	values := map[string]string{}
	for flag, flagWords := range words {
		values[flag] = strings.Join(flagWords, " ")
		if len(flagWords) == 0 {
			values[flag] = "set"
		}
	}
	return values
}

// isFlag reports whether an argument begins with a dash, and is neither a lone dash nor a negative number.
func isFlag(argument string) bool {
	return len(argument) > 1 && argument[0] == '-' && !strings.ContainsAny(argument[1:2], "0123456789.")
}
