package load

import (
	"fmt"
	"math"
	"regexp"

	"github.com/tidwall/gjson"
)

const (
	// maxCount is far more tokens than any context holds, and keeps a level's sums from overflowing.
	maxCount = 1 << 32
	// maxAddedTokens is more than a chat template and a gateway's system prompt add to a prompt.
	maxAddedTokens = 16_384
)

// reportedCount is a count as the server gave it.
type reportedCount struct {
	given bool
	// value is NaN if it is no number.
	value float64
}

func (c *reportedCount) set(value gjson.Result) {
	switch value.Type {
	case gjson.Null:
	case gjson.Number:
		*c = reportedCount{true, value.Num}
	default:
		*c = reportedCount{true, math.NaN()}
	}
}

// usage is the last counts in an answer's stream.
type usage struct{ prompt, output, cached, total reportedCount }

func (u *usage) update(value gjson.Result) {
	value.ForEach(func(key, value gjson.Result) bool {
		switch key.Str {
		case "prompt_tokens":
			u.prompt.set(value)
		case "completion_tokens":
			u.output.set(value)
		case "total_tokens":
			u.total.set(value)
		case "prompt_tokens_details":
			u.cached.set(value.Get("cached_tokens"))
		}
		return true
	})
}

// An image or a sound can be many more tokens than the bytes that name it.
var mediaPart = regexp.MustCompile(`"(\w+_url|\w+_embeds|input_audio|image\w*|video\w*|audio\w*|file|documents)"\s*:`)

// validateInto gives a result those counts that can be true of its request, and notes the first that cannot.
func (u *usage) validateInto(result *Result, body []byte, maxTokens int64) {
	reject := func(c *reportedCount, name, reason string) {
		if result.impossibleUsage == "" && math.IsNaN(c.value) {
			result.impossibleUsage = name + " is no number"
		} else if result.impossibleUsage == "" {
			result.impossibleUsage = fmt.Sprintf("%s is %.10g, %s", name, c.value, reason)
		}
		*c = reportedCount{}
	}
	for i, c := range []*reportedCount{&u.prompt, &u.output, &u.cached} {
		if c.given && !(c.value >= 0 && c.value < maxCount && c.value == math.Trunc(c.value)) {
			reject(c, []string{"prompt_tokens", "completion_tokens", "cached_tokens"}[i], "which is no count of tokens")
		}
	}
	switch {
	case !u.output.given:
	case maxTokens > 0 && u.output.value > float64(maxTokens):
		reject(&u.output, "completion_tokens", fmt.Sprintf("though the request allowed %d", maxTokens))
	case u.output.value == 0 && result.FirstToken > 0:
		reject(&u.output, "completion_tokens", "though the answer has text")
	}
	switch {
	case !u.prompt.given:
	case u.prompt.value == 0:
		reject(&u.prompt, "prompt_tokens", "though a prompt was sent")
	case u.prompt.value > float64(len(body)+maxAddedTokens) && !mediaPart.Match(body): // A token is at least a byte.
		reject(&u.prompt, "prompt_tokens", fmt.Sprintf("though the request has only %d bytes", len(body)))
	}
	if u.prompt.given && u.cached.value > u.prompt.value {
		reject(&u.cached, "cached_tokens", fmt.Sprintf("though the prompt has %.0f tokens", u.prompt.value))
	}
	// Some servers add reasoning tokens to the total, so only a total that is too small is wrong.
	if u.prompt.given && u.output.given && u.total.value > 0 && u.total.value < u.prompt.value+u.output.value {
		reject(&u.total, "total_tokens", "which is less than its parts")
		u.prompt, u.output = reportedCount{}, reportedCount{}
	}
	result.PromptTokens, result.OutputTokens, result.CachedTokens = u.prompt.count(), u.output.count(), u.cached.count()
}

func (c reportedCount) count() Count { return Count{int64(c.value), c.given} }

// answerLimit returns the most tokens that a request's answer can have, once --extra-body and the prompt's own
// fields have had their say. It is 0 if there is no limit.
func (c *client) answerLimit(r request) int64 {
	field := func(name string, otherwise int64) int64 {
		if value, given := c.ExtraBody[name]; given {
			return gjson.ParseBytes(value).Int()
		}
		return otherwise
	}
	// Servers differ in which of the two they obey.
	limit := max(field("max_tokens", int64(r.outputTokens)), field("max_completion_tokens", 0), 0)
	return limit * max(field("n", 1), field("best_of", 1), 1)
}

// wantedTokens is the length that a request asks for, which --extra-body may have lowered.
func (c *client) wantedTokens(r request) int {
	wanted := r.outputTokens
	for _, name := range []string{"max_tokens", "max_completion_tokens"} {
		if limit := int(gjson.ParseBytes(c.ExtraBody[name]).Int()); limit > 0 {
			wanted = min(wanted, limit)
		}
	}
	return wanted
}
