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

// Workload is what the requests are: Prompts if there are any, else conversations
// if MaxContext is set, else single prompts of the Lengths. Sizes are in tokens.
type Workload struct {
	OutputTokens int
	// Lengths are drawn by their weights. A conversation begins with one too.
	Lengths []Length

	// Each later turn adds TurnTokens after a Pause, while that fits MaxContext.
	TurnTokens, MaxContext int
	Pause                  time.Duration

	Prompts []Prompt
	// ColdPrompts puts a unique prefix before each of the Prompts.
	ColdPrompts bool
}

// Length is a prompt's size, and how often it comes.
type Length struct{ Tokens, Weight int }

func (w Workload) validate() error {
	if w.OutputTokens < 1 || w.OutputTokens > maxPromptTokens {
		return fmt.Errorf("an answer must have from 1 to %d tokens", maxPromptTokens)
	}
	if len(w.Prompts) > 0 {
		return nil
	}
	wrong := func(l Length) bool {
		return l.Tokens < 1 || l.Tokens > maxPromptTokens || l.Weight < 1 || l.Weight > 1000
	}
	if len(w.Lengths) == 0 || slices.ContainsFunc(w.Lengths, wrong) {
		return fmt.Errorf("a prompt must have from 1 to %d tokens, and a weight from 1 to 1000", maxPromptTokens)
	}
	if w.MaxContext != 0 &&
		(w.TurnTokens < 1 || w.TurnTokens > maxPromptTokens || w.Pause < 0 || w.MaxContext > maxPromptTokens || w.MaxContext < w.Lengths[0].Tokens+w.OutputTokens) {
		return errors.New(
			"a conversation needs turns of at least one token, and a context that holds its first prompt and answer",
		)
	}
	return nil
}

type message = map[string]json.RawMessage // a user's own may have any fields

func newMessage(role, content string) message {
	roleText, _ := json.Marshal(role) // strings always encode
	contentText, _ := json.Marshal(content)
	return message{"role": roleText, "content": contentText}
}

// request is one turn.
type request struct {
	messages           []message
	fields             map[string]json.RawMessage // the user's own
	outputTokens       int
	turn               int  // from 0
	cold               bool // nothing of it can be in a cache
	repeated           bool // it has been sent before
	wantedPromptTokens int  // prompt tokens; 0 if unknown
}

// requestGenerator makes a level's first turns, in an order that is the same in every level and run.
type requestGenerator struct {
	Workload
	scale      tokenScale
	sentBefore int // prompts that earlier levels took

	mu             sync.Mutex
	random         *rand.Rand
	pendingLengths []int // of lengths; dealing it out keeps a short run to the weights
	promptsTaken   int
}

func newRequestGenerator(w Workload, s tokenScale, sentBefore int) *requestGenerator {
	return &requestGenerator{Workload: w, scale: s, sentBefore: sentBefore, random: rand.New(rand.NewPCG(1, 0))}
}

func (d *requestGenerator) nextFirstTurn() request {
	if len(d.Prompts) > 0 {
		return d.nextPrompt()
	}
	tokens := d.nextLength()
	return request{
		messages:           []message{newMessage("user", d.scale.coldText(tokens))},
		outputTokens:       d.OutputTokens,
		cold:               true,
		wantedPromptTokens: tokens,
	}
}

func (d *requestGenerator) nextLength() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.pendingLengths) == 0 {
		divisor := 0
		for _, l := range d.Lengths {
			for a := l.Weight; a != 0; {
				divisor, a = a, divisor%a
			}
		}
		for _, l := range d.Lengths {
			d.pendingLengths = append(d.pendingLengths, slices.Repeat([]int{l.Tokens}, l.Weight/divisor)...)
		}
		d.random.Shuffle(len(d.pendingLengths), func(i, j int) { d.pendingLengths[i], d.pendingLengths[j] = d.pendingLengths[j], d.pendingLengths[i] })
	}
	tokens := d.pendingLengths[0]
	d.pendingLengths = d.pendingLengths[1:]
	return tokens
}

func (d *requestGenerator) nextPrompt() request {
	d.mu.Lock()
	number := d.promptsTaken
	d.promptsTaken++
	d.mu.Unlock()
	prompt := d.Prompts[number%len(d.Prompts)]
	r := request{
		messages:     prompt.messages,
		fields:       prompt.fields,
		outputTokens: cmp.Or(prompt.outputTokens, d.OutputTokens),
		cold:         d.ColdPrompts,
	}
	if r.cold {
		r.messages = withPrefix(r.messages, uniquePrefix())
	} else {
		r.repeated = number >= len(d.Prompts) || number < d.sentBefore
	}
	return r
}

// nextTurn returns a conversation's next turn, if it has one.
func (d *requestGenerator) nextTurn(last request, result *Result) (next request, ok bool) {
	if d.MaxContext == 0 || len(d.Prompts) > 0 || result.Failure != nil {
		return next, false
	}
	size := int(
		result.PromptTokens.valueOr(int64(last.wantedPromptTokens))+result.OutputTokens.valueOr(int64(last.outputTokens)),
	) + d.TurnTokens
	if size+d.scale.overhead+d.OutputTokens > d.MaxContext {
		return next, false
	}
	messages := append(
		slices.Clip(last.messages),
		newMessage("assistant", result.text),
		newMessage("user", d.scale.text("", d.TurnTokens)),
	)
	return request{messages: messages, outputTokens: d.OutputTokens, turn: last.turn + 1, wantedPromptTokens: size}, true
}
