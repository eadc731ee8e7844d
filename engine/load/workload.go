package load

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// maxWeight bounds the length of one round of the mix of prompt lengths.
const maxWeight = 1000

// Workload says what the requests are: the Prompts if there are any, else conversations
// if MaxContext is set, else single random prompts of the Lengths. Sizes are in tokens.
type Workload struct {
	OutputTokens int
	// Lengths are drawn in proportion to their weights. A conversation begins with one of them too.
	Lengths []Length

	// Each later turn of a conversation adds TurnTokens after a Pause, for as long as that fits in MaxContext.
	TurnTokens, MaxContext int
	Pause                  time.Duration

	Prompts []Prompt
	// ColdPrompts puts a unique prefix before each of the Prompts, so that none can hit the prefix cache.
	ColdPrompts bool
}

// Length is one size of prompt, and its weight in the mix.
type Length struct{ Tokens, Weight int }

// isInvalid reports whether the size or the weight is out of range.
func (l Length) isInvalid() bool {
	return !isValidTokenCount(l.Tokens) || l.Weight < 1 || l.Weight > maxWeight
}

// isValidTokenCount reports whether a size is from 1 to maxPromptTokens.
func isValidTokenCount(tokens int) bool { return tokens >= 1 && tokens <= maxPromptTokens }

// validate returns an error if a size is out of range, or a conversation could not have its first turn.
func (w Workload) validate() error {
	if !isValidTokenCount(w.OutputTokens) {
		return fmt.Errorf("an answer must have from 1 to %d tokens", maxPromptTokens)
	}
	if len(w.Prompts) > 0 {
		return nil
	}
	if len(w.Lengths) == 0 || slices.ContainsFunc(w.Lengths, Length.isInvalid) {
		return fmt.Errorf("a prompt must have from 1 to %d tokens, and a weight from 1 to %d",
			maxPromptTokens, maxWeight)
	}
	if w.MaxContext == 0 {
		return nil
	}
	firstTurnFits := isValidTokenCount(w.MaxContext) && w.MaxContext >= w.Lengths[0].Tokens+w.OutputTokens
	if !firstTurnFits || !isValidTokenCount(w.TurnTokens) || w.Pause < 0 {
		return errors.New("a conversation needs turns of at least one token, " +
			"and a context that holds its first prompt and answer")
	}
	return nil
}

// message is one message of a chat. It is a map, because the user's own messages may have any fields.
type message = map[string]json.RawMessage

// newMessage returns a chat message with a role and plain text.
func newMessage(role, content string) message {
	roleJSON, _ := json.Marshal(role) // A string always encodes.
	contentJSON, _ := json.Marshal(content)
	return message{"role": roleJSON, "content": contentJSON}
}

// request is one turn of a conversation, before it is encoded.
type request struct {
	messages []message
	// fields are the other fields of the user's own prompt.
	fields       map[string]json.RawMessage
	outputTokens int
	// turn counts from 0.
	turn int
	// cold is set if no part of the prompt can be in a cache, and repeated if the prompt has been sent before.
	cold, repeated bool
	// wantedPromptTokens is the size that a generated prompt aims at. It is 0 for the user's own.
	wantedPromptTokens int
}

// requestGenerator makes one level's requests, in an order that is the same in every level and every run.
// It is safe for concurrent use.
type requestGenerator struct {
	Workload
	scale tokenScale
	// sentBefore is how many of the user's prompts earlier levels took.
	sentBefore int

	mu     sync.Mutex
	random *rand.Rand
	// pendingLengths is the rest of one shuffled round of the mix. Whole rounds keep a short run true to the weights.
	pendingLengths []int
	promptsTaken   int
}

// newRequestGenerator returns the generator for one level. Its seed is fixed, so every level gets the same sizes.
func newRequestGenerator(workload Workload, scale tokenScale, sentBefore int) *requestGenerator {
	random := rand.New(rand.NewPCG(1, 0))
	return &requestGenerator{Workload: workload, scale: scale, sentBefore: sentBefore, random: random}
}

// nextFirstTurn returns the request that begins the next conversation: a prompt of the user's, or a random one.
func (g *requestGenerator) nextFirstTurn() request {
	if len(g.Prompts) > 0 {
		return g.nextPrompt()
	}
	tokens := g.nextLength()
	return request{
		messages:           []message{newMessage("user", g.scale.coldText(tokens))},
		outputTokens:       g.OutputTokens,
		cold:               true,
		wantedPromptTokens: tokens,
	}
}

// nextLength returns the next prompt size of the mix.
func (g *requestGenerator) nextLength() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.pendingLengths) == 0 {
		g.pendingLengths = g.shuffledRound()
	}
	tokens := g.pendingLengths[0]
	g.pendingLengths = g.pendingLengths[1:]
	return tokens
}

// shuffledRound returns the shortest list of prompt sizes that has exactly the mix's weights, in a random order.
func (g *requestGenerator) shuffledRound() []int {
	divisor := 0
	for _, length := range g.Lengths {
		divisor = greatestCommonDivisor(divisor, length.Weight)
	}
	var round []int
	for _, length := range g.Lengths {
		round = append(round, slices.Repeat([]int{length.Tokens}, length.Weight/divisor)...)
	}
	g.random.Shuffle(len(round), func(i, j int) { round[i], round[j] = round[j], round[i] })
	return round
}

func greatestCommonDivisor(a, b int) int {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

// nextPrompt returns the next of the user's prompts. After the last one it starts again.
func (g *requestGenerator) nextPrompt() request {
	g.mu.Lock()
	number := g.promptsTaken
	g.promptsTaken++
	g.mu.Unlock()
	prompt := g.Prompts[number%len(g.Prompts)]
	r := request{
		messages:     prompt.messages,
		fields:       prompt.fields,
		outputTokens: cmp.Or(prompt.outputTokens, g.OutputTokens),
		cold:         g.ColdPrompts,
	}
	if r.cold {
		r.messages = withPrefix(r.messages, uniquePrefix())
	} else {
		r.repeated = number >= len(g.Prompts) || number < g.sentBefore
	}
	return r
}

// nextTurn returns the turn that follows a request and its answer. It reports false if the workload has no
// conversations, the request failed, or the context is full.
func (g *requestGenerator) nextTurn(last request, result *Result) (request, bool) {
	if g.MaxContext == 0 || len(g.Prompts) > 0 || result.Failure != nil {
		return request{}, false
	}
	lastPrompt := result.PromptTokens.valueOr(int64(last.wantedPromptTokens))
	lastAnswer := result.OutputTokens.valueOr(int64(last.outputTokens))
	size := int(lastPrompt+lastAnswer) + g.TurnTokens
	if size+g.scale.overhead+g.OutputTokens > g.MaxContext {
		return request{}, false
	}
	added := []message{newMessage("assistant", result.text), newMessage("user", g.scale.text("", g.TurnTokens))}
	return request{
		messages:           slices.Concat(last.messages, added),
		outputTokens:       g.OutputTokens,
		turn:               last.turn + 1,
		wantedPromptTokens: size,
	}, true
}
