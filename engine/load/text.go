package load

import (
	"context"
	cryptorand "crypto/rand"
	"math/rand/v2"
	"net/http"
	"strings"
	"time"
)

// Text that repeats itself flatters speculative decoding, so prompts are random words.
var commonWords = strings.Fields(
	`the of and to in is that for it as was with be by on not he this are or his from at which but have an had they
you were their one all we can her has there been if more when will would who so no time year people way day man thing woman life child world
school state family student group country problem hand part place case week company system program question work government number night point
home water room mother area money story fact month lot right study book eye job word business issue side kind head house service friend father
power hour game line end member law car city community name president team minute idea body information back parent face level office door
health person art war history party result change morning reason research moment air teacher force education make know take see come think look
want give use find tell ask seem feel try leave call keep let begin help talk turn start show hear play run move live believe bring happen write
provide sit stand lose pay meet include continue set learn lead understand watch follow stop create speak read allow add spend grow open walk
win offer remember consider appear buy wait serve send expect build stay fall cut reach remain good new first last long great little own other
old big high different small large next early young important few public bad same able late hard major better economic strong possible whole free`,
)

// uniquePrefix differs between runs too, since a server's cache outlives them.
func uniquePrefix() string { return cryptorand.Text()[:12] + " " }

// tokenScale turns tokens into characters. We have no tokenizer, so the server is asked.
type tokenScale struct {
	charsPerToken float64
	overhead      int // tokens that the server adds, as for a chat's template
}

var guessedScale = tokenScale{charsPerToken: 5}

func (s tokenScale) coldText(tokens int) string { return s.text(uniquePrefix(), tokens-s.overhead) }

func (s tokenScale) text(prefix string, tokens int) string {
	return randomText(prefix, int(float64(tokens)*s.charsPerToken))
}

func randomText(prefix string, size int) string {
	var text strings.Builder
	text.Grow(max(size, 0) + 32)
	for text.WriteString(prefix); text.Len() < size || text.Len() == 0; {
		text.WriteString(commonWords[rand.IntN(len(commonWords))])
		text.WriteByte(' ')
	}
	return text.String()[:max(size, len(prefix), 1)]
}

// mayRefuseOption is true of a failure that a strict server may give, in words of its own, for an option that it
// does not know. One that comes of a busy or absent server must not change how the whole run is measured.
func mayRefuseOption(failure *Failure) bool {
	if failure == nil || failure.Status == nil || failure.Kind == "timeout" {
		return false
	}
	return *failure.Status <= http.StatusInternalServerError && *failure.Status != http.StatusTooManyRequests
}

// measureScale sends two prompts that are no longer than the workload's, which
// also warms the server up. It returns the failure of either.
func (c *client) measureScale(ctx context.Context, w Workload) (tokenScale, *Failure) {
	prefix, shortest := len(uniquePrefix()), maxPromptTokens
	for _, l := range w.Lengths {
		shortest = min(shortest, l.Tokens)
	}
	probe := func(size int) (int, *Failure) {
		patient := *c // a short timeout is meant for the load, not for a server that is warming up
		patient.Timeout = max(c.Timeout, time.Minute)
		r := request{messages: []message{newMessage("user", randomText(uniquePrefix(), size))}, outputTokens: 1}
		result := patient.send(ctx, r, c.encodeRequest(r), nil)
		return int(result.PromptTokens.valueOr(0)), result.Failure
	}
	bare, failure := probe(prefix)
	if mayRefuseOption(failure) {
		c.finalUsageOnly = true
		bare, failure = probe(prefix)
	}
	if failure != nil || len(w.Prompts) > 0 {
		return guessedScale, failure
	}
	// A token is at least a byte, so the first guess fits. The second is nearer the real size.
	s, size := guessedScale, min(max(shortest-bare, 64), 4096)
	for range 2 {
		tokens, failure := probe(prefix + size)
		if failure != nil || bare == 0 || tokens <= bare {
			return s, failure
		}
		s = tokenScale{charsPerToken: min(float64(size)/float64(tokens-bare), 16)}
		s.overhead = bare - int(float64(prefix)/s.charsPerToken)
		next := min(int(float64(shortest-bare)*s.charsPerToken), 16384)
		if next < 2*size {
			break
		}
		size = next
	}
	return s, nil
}
