package compare

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/redact"
	"github.com/kernelight/kernelight/internal/stats"
	"github.com/kernelight/kernelight/trace"
)

// Setting is something in which two runs were set up differently. A side that lacks it is nil.
type Setting struct {
	Name   string  `json:"name"`
	Before *string `json:"before"`
	After  *string `json:"after"`
}

// Settings lists the versions, arguments and hardware that differ.
func Settings(before, after []trace.Worker) []Setting {
	byRole := len(stats.GroupBy(before, roleOf)) > 1 && len(stats.GroupBy(after, roleOf)) > 1
	recorded := func(workers []trace.Worker) bool {
		return slices.ContainsFunc(workers, func(w trace.Worker) bool { return len(w.Arguments) > 0 })
	}
	withArguments := recorded(before) && recorded(after)
	a, b := settingsOf(before, byRole, withArguments), settingsOf(after, byRole, withArguments)
	all := maps.Clone(a)
	maps.Copy(all, b)
	settings := []Setting{}
	for _, name := range slices.Sorted(maps.Keys(all)) {
		if !slices.Equal(a[name], b[name]) {
			settings = append(settings, Setting{name, joined(a[name]), joined(b[name])})
		}
	}
	isFlag := func(s Setting) int { return min(strings.Index(" "+s.Name, " -")+1, 1) }
	slices.SortStableFunc(settings, func(x, y Setting) int { return isFlag(x) - isFlag(y) })
	return settings
}

func roleOf(w trace.Worker) string { return w.Role }

func joined(values []string) *string {
	if values == nil {
		return nil
	}
	return new(strings.Join(values, " | "))
}

// settingsOf gives each setting's distinct values over the workers.
func settingsOf(workers []trace.Worker, byRole, withArguments bool) map[string][]string {
	settings, counts := map[string][]string{}, map[string]int{}
	for _, w := range workers {
		prefix := ""
		if byRole && w.Role != "" {
			prefix = w.Role + " "
		}
		counts[prefix+"workers"]++
		own := map[string]string{"engine": w.Engine, "image": w.Image, "image id": w.ImageID, "device": w.DeviceName}
		maps.Copy(own, w.Versions)
		if withArguments {
			maps.Copy(own, flagsOf(redact.Arguments(w.Arguments))) // Older traces kept more of a command line.
		}
		for name, value := range own {
			if value != "" && !slices.Contains(settings[prefix+name], value) {
				settings[prefix+name] = slices.Sorted(slices.Values(append(settings[prefix+name], value)))
			}
		}
	}
	for name, count := range counts {
		settings[name] = []string{fmt.Sprint(count)}
	}
	return settings
}

// flagsOf reads a command line so that the order and spelling of its flags do not matter.
func flagsOf(arguments []string) map[string]string {
	values, name := map[string][]string{}, "command"
	for _, argument := range arguments {
		isFlag := len(argument) > 1 && argument[0] == '-' && !strings.ContainsAny(argument[1:2], "0123456789.")
		if !isFlag {
			values[name] = append(values[name], argument)
			continue
		}
		flag, value, hasValue := strings.Cut(argument, "=")
		name = strings.ReplaceAll(flag, "_", "-")
		values[name] = append([]string{}, values[name]...)
		if hasValue {
			values[name] = append(values[name], value)
		}
	}
	flags := map[string]string{}
	for name, words := range values {
		flags[name] = strings.Join(words, " ")
		if len(words) == 0 {
			flags[name] = "set"
		}
	}
	return flags
}
