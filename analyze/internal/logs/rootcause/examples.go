package rootcause

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

// CheckExamples returns an error unless each of a rule's examples gives the rule, and none of its not_examples does.
func CheckExamples(ctx context.Context, ruleSet *rules.Set, rule *rules.Rule) error {
	for i, example := range slices.Concat(rule.Examples, rule.NotExamples) {
		log, err := scan.Read(ctx, ruleSet, "example", strings.NewReader(example), "")
		if err != nil {
			return fmt.Errorf("rule %q: %w", rule.ID, err)
		}
		result := Find(ruleSet, []*scan.Summary{log}, TimeRange{})
		got, want := givesRule(log, result, rule), i < len(rule.Examples)
		switch {
		case want && !got && result.Root != nil:
			return fmt.Errorf("rule %q: example %d does not give it, but %s", rule.ID, i+1, result.Root.ID)
		case want && !got:
			return fmt.Errorf("rule %q: example %d does not give it, nor any other root cause", rule.ID, i+1)
		case got && !want:
			return fmt.Errorf("rule %q: not_example %d gives it", rule.ID, i-len(rule.Examples)+1)
		}
	}
	return nil
}

// givesRule reports whether a rule has its intended effect on a log. A cause must be the root cause, a harmless rule
// must leave the log healthy, and any other rule must match a line.
func givesRule(log *scan.Summary, result Result, rule *rules.Rule) bool {
	switch rule.Kind {
	case rules.Cause:
		return result.Root != nil && result.Root.ID == rule.ID
	case rules.Harmless:
		return result.Root == nil && result.Unknown == nil
	}
	return slices.ContainsFunc(rule.Signs, func(sign *rules.Sign) bool {
		return log.Matches[sign] != nil || log.Warnings[sign] != nil
	})
}
