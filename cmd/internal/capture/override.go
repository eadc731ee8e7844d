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

// Override is a user's correction of what is known of a worker.
type Override struct {
	text    string
	only    trace.Optional // a pid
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
		whom := key[:colon]
		key = key[colon+1:]
		if whom == "" {
			return o, errors.New("a pid or a host must come before the colon")
		}
		if pid, err := strconv.ParseInt(whom, 10, 64); err == nil {
			o.only = trace.Some(pid)
		} else if o.hosts, err = hostlist.Names(whom); err != nil {
			return o, err
		}
	}
	o.text = text
	o.set, err = setter(key, value)
	return o, err
}

func (o Options) override(w *trace.Worker) {
	for i := range o.Overrides {
		o.Overrides[i].apply(w)
	}
}

func (o Options) warnOfUnmatched(out *console.Console) {
	for _, override := range o.Overrides {
		if !override.applied {
			out.Say("warning: --set %s matched no worker", override.text)
		}
	}
}

func (o *Override) apply(w *trace.Worker) {
	if (!o.only.Known() || o.only == w.PID) && (o.hosts == nil || slices.Contains(o.hosts, w.Host)) {
		o.set(w)
		o.applied = true
	}
}

func setter(key, value string) (func(*trace.Worker), error) {
	var trial trace.Worker
	if textField(&trial, key) != nil {
		return func(w *trace.Worker) { *textField(w, key) = value }, nil
	}
	if name, ok := strings.CutSuffix(key, "_version"); ok {
		return func(w *trace.Worker) { w.Versions = with(w.Versions, name, value) }, nil
	}
	number, err := strconv.Atoi(value)
	switch {
	case key != "rank" && key != "tp" && key != "pp" && key != "dp" && key != "ep":
		return nil, fmt.Errorf("the key must be %s", OverrideKeys)
	case err != nil || number < 0:
		return nil, fmt.Errorf("%s must be a whole number", key)
	case key == "rank":
		return func(w *trace.Worker) { w.Rank = trace.Some(int64(number)) }, nil
	}
	return func(w *trace.Worker) { w.Ranks = with(w.Ranks, key, number) }, nil
}

func textField(w *trace.Worker, key string) *string {
	return map[string]*string{
		"host": &w.Host, "engine": &w.Engine, "role": &w.Role, "replica": &w.Replica, "device_uuid": &w.DeviceUUID, "image": &w.Image,
	}[key]
}

func with[V any](old map[string]V, key string, value V) map[string]V {
	changed := map[string]V{}
	maps.Copy(changed, old)
	changed[key] = value
	return changed
}
