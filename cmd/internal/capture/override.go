package capture

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/internal/hostlist"
	"github.com/kernelight/kernelight/trace"
)

// OverrideKeys lists what ParseOverride accepts.
const OverrideKeys = "host, engine, role, replica, rank, tp, pp, dp, ep, device_uuid, image or NAME_version"

// Override is the user's correction of what is known of some workers, as given with --set.
type Override struct {
	text string
	// pid and hosts, if set, limit the workers that it applies to.
	pid     trace.Optional
	hosts   []string
	set     func(*trace.Worker)
	applied bool
}

// ParseOverride reads [PID:|HOSTS:]KEY=VALUE.
func ParseOverride(text string) (o Override, err error) {
	key, value, ok := strings.Cut(text, "=")
	if !ok {
		return o, errors.New("write it as KEY=VALUE, PID:KEY=VALUE or HOSTS:KEY=VALUE")
	}
	if colon := strings.LastIndex(key, ":"); colon >= 0 {
		if err := o.parseScope(key[:colon]); err != nil {
			return o, err
		}
		key = key[colon+1:]
	}
	o.text = text
	o.set, err = newSetter(key, value)
	return o, err
}

// parseScope limits the override to a pid, or to a list of hosts.
func (o *Override) parseScope(text string) (err error) {
	if text == "" {
		return errors.New("a pid or a host must come before the colon")
	}
	if pid, err := strconv.ParseInt(text, 10, 64); err == nil {
		o.pid = trace.Some(pid)
		return nil
	}
	o.hosts, err = hostlist.Names(text)
	return err
}

// applyOverrides applies to a worker each override that matches it, in their order.
func (o Options) applyOverrides(worker *trace.Worker) {
	for i := range o.Overrides {
		override := &o.Overrides[i]
		matchesPID := !override.pid.Known() || override.pid == worker.PID
		matchesHost := override.hosts == nil || slices.Contains(override.hosts, worker.Host)
		if matchesPID && matchesHost {
			override.set(worker)
			override.applied = true
		}
	}
}

// warnOfUnmatchedOverrides prints a warning for each override that has matched no worker.
func (o Options) warnOfUnmatchedOverrides(out *console.Console) {
	for _, override := range o.Overrides {
		if !override.applied {
			out.Printf("warning: --set %s matched no worker", override.text)
		}
	}
}

// newSetter returns the function that sets the key to the value in a worker.
func newSetter(key, value string) (func(*trace.Worker), error) {
	if textField(new(trace.Worker), key) != nil {
		return func(w *trace.Worker) { *textField(w, key) = value }, nil
	}
	if name, ok := strings.CutSuffix(key, "_version"); ok {
		return func(w *trace.Worker) { w.Versions = copyWithEntry(w.Versions, name, value) }, nil
	}
	number, err := strconv.Atoi(value)
	switch {
	case !slices.Contains([]string{"rank", "tp", "pp", "dp", "ep"}, key):
		return nil, fmt.Errorf("the key must be %s", OverrideKeys)
	case err != nil || number < 0:
		return nil, fmt.Errorf("%s must be a whole number", key)
	case key == "rank":
		return func(w *trace.Worker) { w.Rank = trace.Some(int64(number)) }, nil
	}
	return func(w *trace.Worker) { w.Ranks = copyWithEntry(w.Ranks, key, number) }, nil
}

// textField returns the worker's string field for a key, or nil if the key names no such field.
func textField(worker *trace.Worker, key string) *string {
	switch key {
	case "host":
		return &worker.Host
	case "engine":
		return &worker.Engine
	case "role":
		return &worker.Role
	case "replica":
		return &worker.Replica
	case "device_uuid":
		return &worker.DeviceUUID
	case "image":
		return &worker.Image
	}
	return nil
}

// copyWithEntry returns a copy of a map, which may be nil or shared, with one entry set.
func copyWithEntry[V any](original map[string]V, key string, value V) map[string]V {
	changed := map[string]V{}
	maps.Copy(changed, original)
	changed[key] = value
	return changed
}
