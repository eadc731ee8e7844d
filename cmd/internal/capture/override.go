package capture

import (
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/trace"
)

// OverrideKeys lists what ParseOverride accepts.
const OverrideKeys = "host, engine, role, replica, rank, tp, pp, dp, ep, device_uuid, image or NAME_version"

// Override is a user's correction of what is known of a worker.
type Override struct {
	text    string
	only    trace.Optional // a pid
	set     func(*trace.Worker)
	applied bool
}

// ParseOverride reads [PID:]KEY=VALUE.
func ParseOverride(text string) (o Override, err error) {
	key, value, ok := strings.Cut(text, "=")
	if !ok {
		return o, errors.New("write it as KEY=VALUE or PID:KEY=VALUE")
	}
	if pidText, rest, ok := strings.Cut(key, ":"); ok {
		pid, err := strconv.ParseInt(pidText, 10, 64)
		if err != nil {
			return o, fmt.Errorf("%q is not a process id", pidText)
		}
		key, o.only = rest, trace.Some(pid)
	}
	o.text = text
	o.set, err = setter(key, value)
	return o, err
}

func (o *Override) apply(w *trace.Worker) {
	if !o.only.Known() || o.only == w.PID {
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
