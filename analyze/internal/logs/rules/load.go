package rules

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
)

var (
	//go:embed builtin/*.yaml
	builtin embed.FS
	//go:embed markers.yaml
	markersFile []byte
)

// ordinary is words that fill healthy logs. They only steer the search, and change no result.
const ordinary = `POST /v1/chat/completions generate HTTP/1.1 OK Avg prompt throughput generation throughput tokens/s Running reqs Waiting reqs GPU KV cache usage
Prefix cache hit rate Prefill batch new-token cached-token Decode batch token usage cuda graph gen throughput queue-req Added request Received request
Finished request http service metrics request completed request_id endpoint status elapsed stream APIServer EngineCore Worker SamplingParams max_tokens
model_backend scheduler communicator rank message response transfer connection
Waiting: async_llm completion chatcmpl`

const maxFileSize = 1 << 20

// Load returns the embedded rules with the user's. A rule with an id that is already there adds to that rule.
func Load(paths ...string) (*Book, error) {
	if len(paths) == 0 {
		return embedded()
	}
	return load(paths)
}

var embedded = sync.OnceValues(func() (*Book, error) { return load(nil) })

func load(paths []string) (*Book, error) {
	b := &Book{known: map[string]int{}}
	entries, err := builtin.ReadDir("builtin")
	for _, entry := range entries {
		content, readErr := builtin.ReadFile("builtin/" + entry.Name())
		err = cmp.Or(err, readErr, b.read("", content))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	if err := cmp.Or(err, b.readMarkers()); err != nil {
		return nil, err
	}
	for _, path := range paths {
		if err := b.readFile(path); err != nil {
			return nil, err
		}
	}
	for _, rule := range b.Rules {
		if err := cmp.Or(b.check(rule), b.addSigns(rule)); err != nil {
			return nil, fmt.Errorf("%s: rule %q: %w", cmp.Or(rule.Source, "embedded"), rule.ID, err)
		}
	}
	b.Phrases = phrase.NewSet(b.texts, ordinary)
	b.findProgramsOnce()
	return b, nil
}

func (b *Book) readFile(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	content, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err != nil {
		return err
	}
	if len(content) > maxFileSize {
		return fmt.Errorf("%s: a file of rules is limited to %d MiB", path, maxFileSize>>20)
	}
	if err := b.read(path, content); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

var typeName = regexp.MustCompile(` in type rules\.\w+|yaml: (unmarshal errors:\s*)?`)

func (b *Book) read(source string, content []byte) error {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	for count := 0; ; {
		var rule *Rule
		switch err := decoder.Decode(&rule); {
		case errors.Is(err, io.EOF) && count == 0:
			return errors.New("it holds no rule")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return errors.New(strings.Join(strings.Fields(typeName.ReplaceAllString(err.Error(), "")), " "))
		case rule != nil:
			count, rule.Source = count+1, source
			b.merge(rule)
		}
	}
}

// Find returns the rule with an id, or nil.
func (b *Book) Find(id string) *Rule {
	if i := slices.IndexFunc(b.Rules, func(r *Rule) bool { return r.ID == id }); i >= 0 {
		return b.Rules[i]
	}
	return nil
}

func (b *Book) merge(added *Rule) {
	r := b.Find(added.ID)
	if r == nil {
		added.Kind, added.Severity = cmp.Or(added.Kind, Cause), cmp.Or(added.Severity, "error")
		b.Rules = append(b.Rules, added)
		return
	}
	if r.Source == "" { // the embedded examples have their own test
		r.Examples, r.NotExamples = nil, nil
	}
	r.Source, r.Kind, r.Needs = added.Source, cmp.Or(added.Kind, r.Kind), cmp.Or(added.Needs, r.Needs)
	r.Summary, r.Severity = cmp.Or(added.Summary, r.Summary), cmp.Or(added.Severity, r.Severity)
	r.Fatal, r.Secondary, r.Ranked = r.Fatal || added.Fatal, r.Secondary || added.Secondary, r.Ranked || added.Ranked
	r.Signs, r.Facts, r.ClearedBy = append(
		r.Signs,
		added.Signs...), append(
		r.Facts,
		added.Facts...), append(
		r.ClearedBy,
		added.ClearedBy...)
	r.Timing, r.Explains, r.Transient = append(
		r.Timing,
		added.Timing...), append(
		r.Explains,
		added.Explains...), r.Transient ||
		added.Transient
	r.Examples, r.NotExamples = append(r.Examples, added.Examples...), append(r.NotExamples, added.NotExamples...)
	r.Advice, r.Checks = overlaid(r.Advice, added.Advice), overlaid(r.Checks, added.Checks)
}

func overlaid[T any](old, added ByProgram[T]) ByProgram[T] {
	both := ByProgram[T]{}
	maps.Copy(both, old)
	maps.Copy(both, added)
	return both
}

var validID = regexp.MustCompile(`^[a-zA-Z0-9][\w.-]*$`)

func (b *Book) check(r *Rule) error {
	timings := []string{FullCache, WorkAfterLeaving, SameLifetime, Stall}
	switch {
	case !validID.MatchString(r.ID):
		return errors.New("id must be a word such as disk-full")
	case !slices.Contains([]Kind{Cause, Symptom, RedHerring, Harmless}, r.Kind):
		return errors.New("kind must be cause, symptom, red-herring or harmless")
	case r.Severity != "error" && r.Severity != "warning":
		return errors.New("severity must be error or warning")
	case r.Summary == "" && r.Kind != Harmless:
		return errors.New("it has no summary")
	case len(r.Signs) == 0:
		return errors.New("it has no signs")
	case r.Needs != "" && r.Needs != ServerStayedUp:
		return errors.New("needs can only be " + ServerStayedUp)
	case slices.ContainsFunc(r.Timing, func(name string) bool { return !slices.Contains(timings, name) }):
		return errors.New("timing can only be " + strings.Join(timings, ", "))
	}
	for _, explained := range r.Explains {
		id, name, named := strings.Cut(explained, "/")
		if other := b.Find(
			id,
		); other == nil ||
			named && !slices.ContainsFunc(other.Signs, func(s *Sign) bool { return s != nil && s.Name == name }) {
			return fmt.Errorf("it explains %q, and there is no such rule", explained)
		}
	}
	for _, program := range slices.Concat(slices.Collect(maps.Keys(r.Advice)), slices.Collect(maps.Keys(r.Checks))) {
		if program != "all" && !slices.ContainsFunc(b.Programs, func(s *Sign) bool { return s.Name == program }) {
			return fmt.Errorf("it has advice for %q, which is not a known program; put it under \"all\"", program)
		}
	}
	return nil
}

func (b *Book) addSigns(r *Rule) error {
	for role, signs := range [][]*Sign{Evidence: r.Signs, Fact: r.Facts, Clearing: r.ClearedBy} {
		for _, sign := range signs {
			if err := b.add(sign, r, Role(role)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *Book) readMarkers() error {
	var markers map[string][]*Sign
	err := yaml.Unmarshal(markersFile, &markers)
	for role, name := range []string{
		Progress: "progress", Ready: "ready", Stats: "stats", Arrived: "arrived", Aborted: "aborted", Stopped: "stopped", Chained: "chained", Traceback: "traceback",
		Totals: "totals", Communicator: "communicator", Client: "client", Quoted: "quoted", Hedge: "hedge", Boilerplate: "boilerplate", Alarm: "alarm", Program: "programs",
	} {
		for _, sign := range markers[name] {
			err = cmp.Or(err, b.add(sign, nil, Role(role)))
		}
	}
	b.Programs = markers["programs"]
	return err
}
