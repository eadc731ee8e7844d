// Package rules holds what is known about failures, as data: the built-in YAML rules, and those that a user adds.
// It compiles their phrases into one search. docs/diagnose-rules.md describes the format.
package rules

import (
	"regexp"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/kernelight/kernelight/internal/finding"
)

// Kind says what the lines of a rule mean for a diagnosis.
type Kind string

// These are the kinds of rule.
const (
	// Cause is the only kind that can be the root cause.
	Cause Kind = "cause"
	// Symptom follows from many causes, and proves none.
	Symptom Kind = "symptom"
	// RedHerring is advice that a program prints whatever went wrong.
	RedHerring Kind = "red-herring"
	// Harmless lines look like errors, but are ignored.
	Harmless Kind = "harmless"
)

// These name the built-in detectors that work from times and statistics. A rule lists them in Timing.
const (
	FullCache        = "full-cache"
	WorkAfterLeaving = "work-after-leaving"
	SameLifetime     = "same-lifetime"
	Stall            = "stall"
)

// ServerStayedUp is the one value of Rule.Needs: the logs must show that the server went on serving.
const ServerStayedUp = "server-stayed-up"

// Rule describes one cause of failure, or one kind of line that is not a cause.
type Rule struct {
	ID       string
	Kind     Kind
	Summary  string
	Severity finding.Severity
	// Fatal is set if the cause ends a process.
	Fatal bool
	// Secondary is set if it also happens whenever something else has ended a process, as a timeout does.
	Secondary bool
	// Transient is set if a mere warning of it is forgotten once progress follows. Fatal implies it.
	Transient bool
	// Ranked is set if the rank that reports it is the one at fault.
	Ranked bool

	// Signs recognize the lines that are evidence of the rule. Any one is enough.
	Signs  []*Sign
	Timing []string
	Needs  string
	// ClearedBy recognizes the lines after which the rule's earlier evidence is forgotten.
	ClearedBy []*Sign `yaml:"cleared_by"`
	// Facts recognize supporting lines, which are shown beside the evidence.
	Facts []*Sign
	// Explains lists the rules that can be results of this one, each as "id" or "id/sign name".
	Explains []string
	Advice   ByProgram[string]
	// Checks lists the questions that the logs cannot settle.
	Checks ByProgram[[]string]
	// Examples are logs that must give the rule, and NotExamples are logs that must not.
	Examples    []string
	NotExamples []string `yaml:"not_examples"`

	// UserFile is the last of the user's files that added to the rule. It is empty for an unchanged built-in rule.
	UserFile string `yaml:"-"`
}

// CanCause reports whether the other rule can be a mere result of this one. If sign is not nil, it is enough that
// this one sign of the other rule can be.
func (r *Rule) CanCause(other *Rule, sign *Sign) bool {
	followsAnyCrash := other.Kind == Symptom || other.Secondary && !r.Secondary
	if r.Fatal && followsAnyCrash || slices.Contains(r.Explains, other.ID) {
		return true
	}
	return sign != nil && slices.Contains(r.Explains, other.ID+"/"+sign.Name)
}

// AnyProgram is the key of a ByProgram for what holds whichever program wrote the logs.
const AnyProgram = "all"

// ByProgram holds a value for each program that is named in markers.yaml, and one for AnyProgram.
type ByProgram[T any] map[string]T

// UnmarshalYAML reads a mapping, or a single value, which it stores under AnyProgram.
func (b *ByProgram[T]) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.MappingNode {
		return node.Decode((*map[string]T)(b))
	}
	var value T
	err := node.Decode(&value)
	*b = ByProgram[T]{AnyProgram: value}
	return err
}

// Role says what a line that matches a sign tells the scanner.
type Role int

// The first three roles come from a rule's Signs, Facts and ClearedBy. The others are the sections of markers.yaml,
// which belong to no rule.
const (
	RoleEvidence         Role = iota
	RoleFact                  // The line supports a rule's evidence.
	RoleClearing              // The rule's earlier evidence no longer counts.
	RoleProgress              // Work got done.
	RoleReady                 // Start-up is over.
	RoleStats                 // The line holds an engine's periodic statistics.
	RoleRequestArrived        // The server took a request.
	RoleRequestAborted        // A client left before its request was done.
	RoleShutdown              // Somebody stopped the program on purpose.
	RoleChainedException      // The next traceback wraps the previous one.
	RoleTraceback             // A Python traceback begins.
	RoleBenchmarkTotals       // A benchmark counts its successful or failed requests.
	RoleCommunicator          // NCCL gives a process's rank.
	RoleClient                // A client wrote the log.
	RoleEcho                  // The line repeats users' text or settings, which may hold any words.
	RoleRetry                 // The program means to go on.
	RoleBoilerplate           // The line is no error of its own.
	RolePossibleError         // The line has a word such as "error", and needs a closer look.
	RoleProgram               // The line shows which engine or library wrote the log.
)

// Sign describes how to recognize one kind of line.
type Sign struct {
	Name string
	// Any holds phrases, of which the line must have one. In a phrase, " * " stands for any text.
	Any []string
	// The line must also have one of With, if there are any, and none of Unless.
	With, Unless []string
	// NotAfter holds words such as "to avoid", which turn the phrase into mere advice when they come before it.
	NotAfter []string `yaml:"not_after"`
	// Below holds phrases of which one must be in the line or shortly above it. It is for an exception whose
	// traceback says more than its message.
	Below []string
	// Pattern is a regular expression that the line must match too.
	Pattern string
	// MinLines is how many such lines it takes to count.
	MinLines int64 `yaml:"least"`
	// Transient is set if the line is forgotten once progress follows.
	Transient bool `yaml:"passing"`
	// CountsAsWarning is set if the line is full evidence even when it is logged as a warning.
	CountsAsWarning bool `yaml:"firm"`
	// OnlySuggests is set if the line does not prove its cause.
	OnlySuggests bool `yaml:"suggests"`
	// Note is shown beside the line. That of a fact may have placeholders.
	Note string `yaml:"says"`
	// Within is how near in time to the cause a fact must be. Zero means any time.
	Within time.Duration
	// ShowsNoHarm is set for a fact that shows that the cause did no harm.
	ShowsNoHarm bool `yaml:"spares"`

	// The remaining fields are set when the rules are loaded.

	// Rule is nil for a sign from markers.yaml.
	Rule *Rule `yaml:"-"`
	Role Role  `yaml:"-"`
	// Index is the sign's position in Set.Signs.
	Index int `yaml:"-"`
	// Regexp is Pattern compiled, or nil.
	Regexp *regexp.Regexp `yaml:"-"`

	with, unless, notAfter, below []literal
}

// IdentifiesWriter reports whether the sign only says who wrote a log, so that one match is as good as many.
func (s *Sign) IdentifiesWriter() bool { return s.Role == RoleProgram || s.Role == RoleClient }
