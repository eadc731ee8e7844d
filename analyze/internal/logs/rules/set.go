package rules

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
)

// Set is all the rules, compiled for matching. It is safe for concurrent use.
type Set struct {
	Rules []*Rule
	// Signs holds the signs of all rules and markers.
	Signs []*Sign
	// Programs holds the signs with RoleProgram, in the order in which their advice is given.
	Programs []*Sign
	// Phrases finds the lines that may match a sign.
	Phrases *phrase.Set
	// Matchers holds, for each index of Phrases, the matchers to try where that phrase is found.
	Matchers [][]Matcher

	phraseTexts []string
	// phraseIndexes is keyed by the folded text, so that signs share a phrase.
	phraseIndexes map[string]int
}

// Find returns the rule with an id, or nil.
func (s *Set) Find(id string) *Rule {
	if i := slices.IndexFunc(s.Rules, func(r *Rule) bool { return r.ID == id }); i >= 0 {
		return s.Rules[i]
	}
	return nil
}

// addRuleSigns compiles all the signs of a rule.
func (s *Set) addRuleSigns(rule *Rule) error {
	for role, signs := range [][]*Sign{RoleEvidence: rule.Signs, RoleFact: rule.Facts, RoleClearing: rule.ClearedBy} {
		for _, sign := range signs {
			if err := s.addSign(sign, rule, Role(role)); err != nil {
				return err
			}
		}
	}
	return nil
}

// addSign compiles a sign's conditions, and adds a matcher for each of its phrases.
func (s *Set) addSign(sign *Sign, rule *Rule, role Role) (err error) {
	if sign == nil || len(sign.Any) == 0 {
		return errors.New(`a sign has no phrase under "any"`)
	}
	sign.Rule = rule
	sign.Role = role
	sign.Index = len(s.Signs)
	s.Signs = append(s.Signs, sign)
	if sign.Pattern != "" {
		sign.Regexp, err = regexp.Compile(sign.Pattern)
		if err != nil {
			return err
		}
	}
	for _, condition := range []struct {
		texts    []string
		compiled *[]literal
	}{
		{sign.With, &sign.with},
		{sign.Unless, &sign.unless},
		{sign.NotAfter, &sign.notAfter},
		{sign.Below, &sign.below},
	} {
		*condition.compiled, err = newLiterals(condition.texts)
		if err != nil {
			return err
		}
	}
	for _, text := range sign.Any {
		if err := s.addMatcher(sign, text); err != nil {
			return err
		}
	}
	return nil
}

// addMatcher splits one of a sign's phrases at its wildcards. The longest part is searched for in the whole log,
// and the matcher checks the other parts around it.
func (s *Set) addMatcher(sign *Sign, text string) error {
	parts := strings.Split(text, " * ")
	literals, err := newLiterals(parts)
	if err != nil {
		return err
	}
	longest := 0
	for i := range literals {
		if len(literals[i].text) > len(literals[longest].text) {
			longest = i
		}
	}
	if err := phrase.Validate(parts[longest]); err != nil {
		return err
	}
	key := string(literals[longest].text)
	index, isKnown := s.phraseIndexes[key]
	if !isKnown {
		index = len(s.phraseTexts)
		s.phraseIndexes[key] = index
		s.phraseTexts = append(s.phraseTexts, parts[longest])
		s.Matchers = append(s.Matchers, nil)
	}
	matcher := Matcher{Sign: sign, before: literals[:longest], after: literals[longest+1:]}
	s.Matchers[index] = append(s.Matchers[index], matcher)
	return nil
}

// commonText holds words that fill healthy logs. It only makes the search faster, and changes no result.
const commonText = `POST /v1/chat/completions generate HTTP/1.1 OK Avg prompt throughput generation throughput tokens/s
Running reqs Waiting reqs GPU KV cache usage Prefix cache hit rate Prefill batch new-token cached-token Decode batch
token usage cuda graph gen throughput queue-req Added request Received request Finished request http service metrics
request completed request_id endpoint status elapsed stream APIServer EngineCore Worker SamplingParams max_tokens
model_backend scheduler communicator rank message response transfer connection Waiting: async_llm completion chatcmpl`

// compilePhrases builds the search, once all signs have been added. The phrases that only say who wrote a log are on
// most of its lines, so the search stops looking for each after its first match.
func (s *Set) compilePhrases() {
	s.Phrases = phrase.NewSet(s.phraseTexts, commonText)
	needsEveryMatch := func(m Matcher) bool { return !m.IdentifiesWriter() || m.HasConditions() }
	for i, matchers := range s.Matchers {
		if !slices.ContainsFunc(matchers, needsEveryMatch) {
			s.Phrases.StopAtFirstMatch(i)
		}
	}
}
