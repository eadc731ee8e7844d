package rules

import (
	"bytes"
	"cmp"
	"embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.yaml.in/yaml/v3"

	"github.com/kernelight/kernelight/internal/finding"
	"github.com/kernelight/kernelight/internal/textio"
)

var (
	//go:embed builtin/*.yaml
	builtinFiles embed.FS
	//go:embed markers.yaml
	markersFile []byte
)

// maxFileSize is ten times the size of all built-in rules. It stops a log that is given to --rules by mistake.
const maxFileSize = 1 << 20

// Load returns the built-in rules together with those in the user's YAML files.
// A rule whose id already exists adds to that rule.
func Load(userFiles ...string) (*Set, error) {
	if len(userFiles) == 0 {
		return builtinSet()
	}
	return newSet(userFiles)
}

var builtinSet = sync.OnceValues(func() (*Set, error) { return newSet(nil) })

// newSet parses, validates and compiles all rules.
func newSet(userFiles []string) (*Set, error) {
	s := &Set{phraseIndexes: map[string]int{}}
	if err := s.addBuiltinRules(); err != nil {
		return nil, err
	}
	if err := s.addMarkers(); err != nil {
		return nil, err
	}
	for _, path := range userFiles {
		if err := s.addUserFile(path); err != nil {
			return nil, err
		}
	}
	for _, rule := range s.Rules {
		if err := cmp.Or(s.validate(rule), s.addRuleSigns(rule)); err != nil {
			return nil, fmt.Errorf("%s: rule %q: %w", cmp.Or(rule.UserFile, "built-in rules"), rule.ID, err)
		}
	}
	s.compilePhrases()
	return s, nil
}

// addBuiltinRules parses the YAML files that are embedded in the program.
func (s *Set) addBuiltinRules() error {
	entries, err := builtinFiles.ReadDir("builtin")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		content, err := builtinFiles.ReadFile("builtin/" + entry.Name())
		if err != nil {
			return err
		}
		if err := s.parseRules(content, ""); err != nil {
			return fmt.Errorf("%s: %w", entry.Name(), err)
		}
	}
	return nil
}

// addUserFile reads the rules in a file. --encoding is about the logs, so it does not apply here.
func (s *Set) addUserFile(path string) error {
	content, err := textio.ReadFile(path, "", maxFileSize)
	if errors.Is(err, textio.ErrNotUTF8) {
		return fmt.Errorf("%s: it is not valid UTF-8; save the rules as UTF-8", path)
	}
	if err != nil {
		return err
	}
	if err := s.parseRules(content, path); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// yamlErrorNoise matches the parts of the YAML library's errors that mean nothing to the author of a rule.
var yamlErrorNoise = regexp.MustCompile(` in type rules\.\w+|yaml: (unmarshal errors:\s*)?`)

// parseRules adds each YAML document of a file as a rule. For a built-in file, userFile is empty.
func (s *Set) parseRules(content []byte, userFile string) error {
	decoder := yaml.NewDecoder(bytes.NewReader(content))
	decoder.KnownFields(true)
	for count := 0; ; {
		var rule *Rule
		err := decoder.Decode(&rule)
		switch {
		case errors.Is(err, io.EOF) && count == 0:
			return errors.New("it holds no rule")
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			message := yamlErrorNoise.ReplaceAllString(err.Error(), "")
			return errors.New(strings.Join(strings.Fields(message), " "))
		case rule != nil:
			count++
			rule.UserFile = userFile
			s.addRule(rule)
		}
	}
}

// addRule adds a rule with its defaults filled in, or merges it into the rule that already has its id.
func (s *Set) addRule(rule *Rule) {
	if existing := s.Find(rule.ID); existing != nil {
		existing.merge(rule)
		return
	}
	rule.Kind = cmp.Or(rule.Kind, Cause)
	rule.Severity = cmp.Or(rule.Severity, finding.Error)
	s.Rules = append(s.Rules, rule)
}

// merge extends the rule's lists with those of another, and replaces the values that the other sets.
func (r *Rule) merge(added *Rule) {
	if r.UserFile == "" { // The built-in examples have their own test, so they need not run at each start.
		r.Examples, r.NotExamples = nil, nil
	}
	r.UserFile = added.UserFile
	r.Kind = cmp.Or(added.Kind, r.Kind)
	r.Needs = cmp.Or(added.Needs, r.Needs)
	r.Summary = cmp.Or(added.Summary, r.Summary)
	r.Severity = cmp.Or(added.Severity, r.Severity)
	r.Fatal = r.Fatal || added.Fatal
	r.Secondary = r.Secondary || added.Secondary
	r.Transient = r.Transient || added.Transient
	r.Ranked = r.Ranked || added.Ranked
	r.Signs = append(r.Signs, added.Signs...)
	r.Facts = append(r.Facts, added.Facts...)
	r.ClearedBy = append(r.ClearedBy, added.ClearedBy...)
	r.Timing = append(r.Timing, added.Timing...)
	r.Explains = append(r.Explains, added.Explains...)
	r.Examples = append(r.Examples, added.Examples...)
	r.NotExamples = append(r.NotExamples, added.NotExamples...)
	r.Advice = mergeByProgram(r.Advice, added.Advice)
	r.Checks = mergeByProgram(r.Checks, added.Checks)
}

// mergeByProgram returns the entries of both maps. Where both have a key, the added one wins.
func mergeByProgram[T any](existing, added ByProgram[T]) ByProgram[T] {
	merged := ByProgram[T]{}
	maps.Copy(merged, existing)
	maps.Copy(merged, added)
	return merged
}

var validID = regexp.MustCompile(`^[a-zA-Z0-9][\w.-]*$`)

// validate checks a rule's fields, and that the rules and programs which it names exist.
func (s *Set) validate(r *Rule) error {
	detectors := []string{FullCache, WorkAfterLeaving, SameLifetime, Stall}
	switch {
	case !validID.MatchString(r.ID):
		return errors.New("id must be a word such as disk-full")
	case !slices.Contains([]Kind{Cause, Symptom, RedHerring, Harmless}, r.Kind):
		return errors.New("kind must be cause, symptom, red-herring or harmless")
	case r.Severity != finding.Error && r.Severity != finding.Warning:
		return errors.New("severity must be error or warning")
	case r.Summary == "" && r.Kind != Harmless:
		return errors.New("it has no summary")
	case len(r.Signs) == 0:
		return errors.New("it has no signs")
	case r.Needs != "" && r.Needs != ServerStayedUp:
		return errors.New("needs can only be " + ServerStayedUp)
	case slices.ContainsFunc(r.Timing, func(name string) bool { return !slices.Contains(detectors, name) }):
		return errors.New("timing can only be " + strings.Join(detectors, ", "))
	}
	for _, reference := range r.Explains {
		if !s.hasRuleOrSign(reference) {
			return fmt.Errorf("it explains %q, and there is no such rule", reference)
		}
	}
	programs := slices.Concat(slices.Collect(maps.Keys(r.Advice)), slices.Collect(maps.Keys(r.Checks)))
	for _, program := range programs {
		if program != AnyProgram && !hasSignNamed(s.Programs, program) {
			return fmt.Errorf("it has advice for %q, which is not a known program; put it under %q",
				program, AnyProgram)
		}
	}
	return nil
}

// hasRuleOrSign reports whether the set has what a reference of the form "id" or "id/sign name" names.
func (s *Set) hasRuleOrSign(reference string) bool {
	id, signName, namesSign := strings.Cut(reference, "/")
	rule := s.Find(id)
	return rule != nil && (!namesSign || hasSignNamed(rule.Signs, signName))
}

func hasSignNamed(signs []*Sign, name string) bool {
	return slices.ContainsFunc(signs, func(sign *Sign) bool { return sign != nil && sign.Name == name })
}

// markerSections gives, for each role, its section in markers.yaml.
var markerSections = []string{
	RoleProgress:         "progress",
	RoleReady:            "ready",
	RoleStats:            "stats",
	RoleRequestArrived:   "request-arrived",
	RoleRequestAborted:   "request-aborted",
	RoleShutdown:         "shutdown",
	RoleChainedException: "chained-exception",
	RoleTraceback:        "traceback",
	RoleBenchmarkTotals:  "benchmark-totals",
	RoleCommunicator:     "communicator",
	RoleClient:           "client",
	RoleEcho:             "echo",
	RoleRetry:            "retry",
	RoleBoilerplate:      "boilerplate",
	RolePossibleError:    "possible-error",
	RoleProgram:          "programs",
}

// addMarkers compiles the signs in markers.yaml.
func (s *Set) addMarkers() error {
	var markers map[string][]*Sign
	if err := yaml.Unmarshal(markersFile, &markers); err != nil {
		return err
	}
	for role, section := range markerSections {
		for _, sign := range markers[section] {
			if err := s.addSign(sign, nil, Role(role)); err != nil {
				return err
			}
		}
	}
	s.Programs = markers[markerSections[RoleProgram]]
	return nil
}
