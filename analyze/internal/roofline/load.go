package roofline

import (
	"cmp"
	"encoding/json"
	"regexp"
	"strconv"
)

// Load is how much one step of an engine works on. Its zero fields mean unknown.
type Load struct {
	Requests, Tokens float64
	// Keys is the tokens that attention reads, cached or new, and Pairs the
	// query-key pairs that a causal mask leaves.
	Keys, Pairs float64
	// Cached is the mean length of a request, for a step that gives no Keys.
	Cached float64
	// Prefill says that no request is decoding.
	Prefill bool
}

var (
	vllmPart     = regexp.MustCompile(`_(context|generation)_(\d+)\((?:sq)?(\d+)(?:sk(\d+)sqsq(\d+)sqsk(\d+))?`)
	sglangBatch  = regexp.MustCompile(`^step\[(\w+) bs=(\d+)`)
	sglangTokens = regexp.MustCompile(` toks=(\d+)`)
)

// LoadOf reads a step's load from its attributes, or from the name that vLLM or SGLang gave it.
func LoadOf(name, attributes string) (load Load) {
	number := func(digits string) float64 {
		n, _ := strconv.ParseUint(digits, 10, 53) // "" is unknown, and too many digits give the most
		return float64(n)
	}
	for _, part := range vllmPart.FindAllStringSubmatch(name, 2) {
		load.Requests, load.Tokens, load.Keys = load.Requests+number(
			part[2],
		), load.Tokens+number(
			part[3],
		), load.Keys+number(
			part[4],
		)
		if part[4] != "" {
			load.Pairs += max(number(part[6])-(number(part[5])-number(part[3]))/2, 0)
		}
	}
	if batch := sglangBatch.FindStringSubmatch(name); batch != nil {
		load.Requests = number(batch[2])
		if tokens := sglangTokens.FindStringSubmatch(name); tokens != nil {
			load.Tokens = number(tokens[1])
		} else if batch[1] == "DECODE" {
			load.Tokens = load.Requests
		}
	}
	var step struct {
		Phase            string
		Requests, Tokens uint32
	}
	_ = json.Unmarshal([]byte(attributes), &step) // a step need not have any
	return Load{
		Requests: float64(step.Requests),
		Tokens:   float64(step.Tokens),
		Prefill:  step.Phase == "prefill",
	}.Or(
		load,
	)
}

// Or fills what the load lacks from another.
func (l Load) Or(other Load) Load {
	return Load{
		Requests: cmp.Or(l.Requests, other.Requests), Tokens: cmp.Or(l.Tokens, other.Tokens),
		Keys: cmp.Or(l.Keys, other.Keys), Pairs: cmp.Or(l.Pairs, other.Pairs), Cached: cmp.Or(l.Cached, other.Cached),
		Prefill: l.Prefill || other.Prefill,
	}
}

// withLengths fills in the lengths where the step did not give them. A prefill
// is taken for equal prompts with no cached prefix, which is the least work.
func (l Load) withLengths() Load {
	requests := cmp.Or(l.Requests, l.Tokens)
	switch {
	case l.Pairs > 0 || l.Tokens == 0:
	case l.Prefill && l.Requests > 0:
		return causal(requests, l.Tokens/requests, l.Tokens/requests)
	case l.Tokens <= requests*l.Cached:
		return causal(requests, l.Tokens/requests, l.Cached)
	}
	return l
}

// causal is the load of equal requests whose queries are their last keys.
func causal(requests, queries, keys float64) Load {
	return Load{
		Requests: requests,
		Tokens:   requests * queries,
		Keys:     requests * keys,
		Pairs:    requests * queries * (keys - (queries-1)/2),
	}
}
