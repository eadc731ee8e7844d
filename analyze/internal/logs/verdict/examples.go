package verdict

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/analyze/internal/logs/scan"
)

// TryExamples returns an error unless each of a rule's examples gives it, and none of its not_examples does.
func TryExamples(ctx context.Context, book *rules.Book, rule *rules.Rule) error {
	for i, example := range slices.Concat(rule.Examples, rule.NotExamples) {
		log, err := scan.Read(ctx, book, "example", strings.NewReader(example))
		if err != nil {
			return fmt.Errorf("rule %q: %w", rule.ID, err)
		}
		v := Reach(book, []*scan.Digest{log}, Span{})
		outcome := "no root cause"
		if v.Root != nil {
			outcome = v.Root.ID
		}
		gives := outcome == rule.ID
		if rule.Kind == rules.Harmless {
			gives = v.Root == nil && v.Unknown == nil
		} else if rule.Kind != rules.Cause {
			gives = slices.ContainsFunc(
				rule.Signs,
				func(s *rules.Sign) bool { return log.Seen[s] != nil || log.Calm[s] != nil },
			)
		}
		if wanted := i < len(rule.Examples); wanted && !gives {
			return fmt.Errorf("rule %q: example %d does not give it, but %s", rule.ID, i+1, outcome)
		} else if !wanted && gives {
			return fmt.Errorf("rule %q: not_example %d gives it", rule.ID, i-len(rule.Examples)+1)
		}
	}
	return nil
}
