package rootcause

import (
	"testing"

	"github.com/kernelight/kernelight/analyze/internal/logs/rules"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

func TestEveryBuiltInRuleHasExamplesThatGiveIt(t *testing.T) {
	t.Parallel()
	ruleSet, err := rules.Load()
	testenv.Must(t, err)
	for _, rule := range ruleSet.Rules {
		if len(rule.Examples) == 0 {
			t.Errorf("%s has no example", rule.ID)
		}
		if rule.Kind == rules.Cause && rule.Advice[rules.AnyProgram] == "" {
			t.Errorf("%s has no advice under %q", rule.ID, rules.AnyProgram)
		}
		if err := CheckExamples(t.Context(), ruleSet, rule); err != nil {
			t.Error(err)
		}
	}
}
