package load

import (
	"context"
	cryptorand "crypto/rand"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

// commonWords make up the random prompts. Text that repeats itself would flatter speculative decoding.
var commonWords = strings.Fields(`
the of and to in is that for it as was with be by on not he this are or his from at which but have an had they you
were their one all we can her has there been if more when will would who so no time year people way day man thing
woman life child world school state family student group country problem hand part place case week company system
program question work government number night point home water room mother area money story fact month lot right
study book eye job word business issue side kind head house service friend father power hour game line end member
law car city community name president team minute idea body information back parent face level office door health
person art war history party result change morning reason research moment air teacher force education make know take
see come think look want give use find tell ask seem feel try leave call keep let begin help talk turn start show
hear play run move live believe bring happen write provide sit stand lose pay meet include continue set learn lead
understand watch follow stop create speak read allow add spend grow open walk win offer remember consider appear buy
wait serve send expect build stay fall cut reach remain good new first last long great little own other old big high
different small large next early young important few public bad same able late hard major better economic strong
possible whole free`)

// uniquePrefix returns a random word and a space. It differs between runs too, since a server's cache outlives them.
func uniquePrefix() string { return cryptorand.Text()[:12] + " " }

// tokenScale converts a number of tokens to a length of random text. We have no tokenizer, so the server is measured.
type tokenScale struct {
	charsPerToken float64
	// overhead is the number of tokens that the server adds to a prompt, as for a chat template.
	overhead int
}

// guessedScale is used when the server cannot be measured.
var guessedScale = tokenScale{charsPerToken: 5}

// coldText returns a random prompt with a unique prefix, which the server will count as about so many tokens.
func (s tokenScale) coldText(tokens int) string { return s.text(uniquePrefix(), tokens-s.overhead) }

// text returns the prefix and random words, of about so many tokens in all.
func (s tokenScale) text(prefix string, tokens int) string {
	return randomText(prefix, int(float64(tokens)*s.charsPerToken))
}

// randomText returns the prefix and random words, cut to size bytes. It is never empty, and never cuts the prefix.
func randomText(prefix string, size int) string {
	const roomForLastWord = 32
	size = max(size, len(prefix), 1)
	var text strings.Builder
	text.Grow(size + roomForLastWord)
	text.WriteString(prefix)
	for text.Len() < size {
		text.WriteString(commonWords[rand.IntN(len(commonWords))])
		text.WriteByte(' ')
	}
	return text.String()[:size]
}

// mayRefuseOption reports whether a failure could be a strict server's refusal of an option that it does not know.
// A failure that comes from a busy or absent server is not, and must not change how the whole run is measured.
func mayRefuseOption(failure *Failure) bool {
	if failure == nil || failure.Status == nil || failure.Kind == failedTimeout {
		return false
	}
	return *failure.Status <= http.StatusInternalServerError && *failure.Status != http.StatusTooManyRequests
}

// countPromptTokens sends a random prompt of size bytes, and returns the server's count of its tokens, or 0.
func (c *client) countPromptTokens(ctx context.Context, size int) (int, *Failure) {
	patient := *c // A short timeout is meant for the load, and not for a server that is warming up.
	patient.Timeout = max(c.Timeout, time.Minute)
	r := request{messages: []message{newMessage("user", randomText(uniquePrefix(), size))}, outputTokens: 1}
	result := patient.send(ctx, r, c.encodeRequest(r), nil)
	return int(result.PromptTokens.valueOr(0)), result.Failure
}

// measureScale finds the server's characters per token from a few prompts that are no longer than the workload's.
// That also warms the server up. After a failure it returns the best scale so far, along with the failure.
func (c *client) measureScale(ctx context.Context, workload Workload) (tokenScale, *Failure) {
	const (
		// These sizes, in bytes, are enough to measure the scale, and are quick even on a CPU.
		minFirstSize, maxFirstSize, maxSecondSize = 64, 4096, 16384
		// maxCharsPerToken keeps a server that miscounts from being sent huge prompts.
		maxCharsPerToken = 16
	)
	prefixSize := len(uniquePrefix())
	baseTokens, failure := c.countPromptTokens(ctx, prefixSize)
	if mayRefuseOption(failure) {
		c.finalUsageOnly = true
		baseTokens, failure = c.countPromptTokens(ctx, prefixSize)
	}
	if failure != nil || len(workload.Prompts) > 0 {
		return guessedScale, failure
	}
	shortest := maxPromptTokens
	for _, length := range workload.Lengths {
		shortest = min(shortest, length.Tokens)
	}
	// A token is at least a byte, so the first prompt fits. The second is nearer the workload's real size.
	scale := guessedScale
	size := min(max(shortest-baseTokens, minFirstSize), maxFirstSize)
	for range 2 {
		tokens, failure := c.countPromptTokens(ctx, prefixSize+size)
		if failure != nil || baseTokens == 0 || tokens <= baseTokens {
			return scale, failure
		}
		scale.charsPerToken = min(float64(size)/float64(tokens-baseTokens), maxCharsPerToken)
		scale.overhead = baseTokens - int(float64(prefixSize)/scale.charsPerToken)
		nextSize := min(int(float64(shortest-baseTokens)*scale.charsPerToken), maxSecondSize)
		if nextSize < 2*size { // Another prompt would add little.
			break
		}
		size = nextSize
	}
	return scale, nil
}
