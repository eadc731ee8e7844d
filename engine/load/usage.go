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

// reportedCount is a token count as the server gave it, before it has been checked.
type reportedCount struct {
	given bool
	// value is NaN if the server gave something other than a number.
	value float64
}

// set takes the count from a JSON value. A null or missing value leaves it unchanged.
func (c *reportedCount) set(value gjson.Result) {
	switch value.Type {
	case gjson.Null:
	case gjson.Number:
		*c = reportedCount{true, value.Num}
	default:
		*c = reportedCount{true, math.NaN()}
	}
}

// count converts a value that has passed its checks.
func (c reportedCount) count() Count { return Count{int64(c.value), c.given} }

// usage holds the latest token counts in an answer's stream.
type usage struct{ prompt, output, cached, total reportedCount }

// update takes the counts that a chunk's "usage" object has, and keeps the earlier values of the others.
func (u *usage) update(object gjson.Result) {
	object.ForEach(func(key, value gjson.Result) bool {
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

// mediaPart matches a request with an image, a sound or a file, which can be many more tokens than its bytes.
var mediaPart = regexp.MustCompile(`"(\w+_url|\w+_embeds|input_audio|image\w*|video\w*|audio\w*|file|documents)"\s*:`)

// validateInto gives a result those counts that can be true of its request, and notes the first that cannot.
// maxTokens is the request's limit on the answer, or 0 if it had none.
func (u *usage) validateInto(result *Result, body []byte, maxTokens int64) {
	result.rejectUnlessWhole(&u.prompt, "prompt_tokens")
	result.rejectUnlessWhole(&u.output, "completion_tokens")
	result.rejectUnlessWhole(&u.cached, "cached_tokens")
	switch {
	case !u.output.given:
	case maxTokens > 0 && u.output.value > float64(maxTokens):
		result.rejectCount(&u.output, "completion_tokens", fmt.Sprintf("though the request allowed %d", maxTokens))
	case u.output.value == 0 && result.FirstToken > 0:
		result.rejectCount(&u.output, "completion_tokens", "though the answer has text")
	}
	switch {
	case !u.prompt.given:
	case u.prompt.value == 0:
		result.rejectCount(&u.prompt, "prompt_tokens", "though a prompt was sent")
	case u.prompt.value > float64(len(body)+maxAddedTokens) && !mediaPart.Match(body): // A token is at least a byte.
		result.rejectCount(&u.prompt, "prompt_tokens", fmt.Sprintf("though the request has only %d bytes", len(body)))
	}
	if u.prompt.given && u.cached.value > u.prompt.value {
		result.rejectCount(&u.cached, "cached_tokens", fmt.Sprintf("though the prompt has %.0f tokens", u.prompt.value))
	}
	// Some servers add reasoning tokens to the total, so only a total that is too small is wrong.
	hasAllCounts := u.prompt.given && u.output.given && u.total.value > 0
	if hasAllCounts && u.total.value < u.prompt.value+u.output.value {
		result.rejectCount(&u.total, "total_tokens", "which is less than its parts")
		u.prompt = reportedCount{}
		u.output = reportedCount{}
	}
	result.PromptTokens = u.prompt.count()
	result.OutputTokens = u.output.count()
	result.CachedTokens = u.cached.count()
}

// rejectUnlessWhole rejects a count that is not a whole number from 0 up to maxCount.
func (r *Result) rejectUnlessWhole(count *reportedCount, name string) {
	isWhole := count.value >= 0 && count.value < maxCount && count.value == math.Trunc(count.value)
	if count.given && !isWhole {
		r.rejectCount(count, name, "which is not a count of tokens")
	}
}

// rejectCount makes a count unknown. The result keeps the reason if this is the first count that it has rejected.
func (r *Result) rejectCount(count *reportedCount, name, reason string) {
	switch {
	case r.impossibleUsage != "":
	case math.IsNaN(count.value):
		r.impossibleUsage = name + " is not a number"
	default:
		r.impossibleUsage = fmt.Sprintf("%s is %.10g, %s", name, count.value, reason)
	}
	*count = reportedCount{}
}

// answerLimit returns the most tokens that a request's answers can have in all, after ExtraBody has been applied.
// It returns 0 if there is no limit.
func (c *client) answerLimit(r request) int64 {
	field := func(name string, fallback int64) int64 {
		if value, given := c.ExtraBody[name]; given {
			return gjson.ParseBytes(value).Int()
		}
		return fallback
	}
	// Servers differ in which of the two limits they obey.
	limit := max(field("max_tokens", int64(r.outputTokens)), field("max_completion_tokens", 0), 0)
	answers := max(field("n", 1), field("best_of", 1), 1)
	return limit * answers
}

// wantedTokens returns the length of answer that a request asks for, which ExtraBody may have lowered.
func (c *client) wantedTokens(r request) int {
	wanted := r.outputTokens
	for _, name := range []string{"max_tokens", "max_completion_tokens"} {
		if limit := int(gjson.ParseBytes(c.ExtraBody[name]).Int()); limit > 0 {
			wanted = min(wanted, limit)
		}
	}
	return wanted
}
