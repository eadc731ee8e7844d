package ui

import (
	"strings"
	"unicode/utf8"

	"github.com/kernelight/kernelight/tui/internal/canvas"
)

// maxAnswerBytes is enough for any path, and bounds what can be pasted.
const maxAnswerBytes = 4096

// Prompt is a question on the status line, and the answer that is being typed. Its functions may be nil.
type Prompt struct {
	Question string
	// Text is the answer so far.
	Text string
	// Note is shown at the right, if there is room.
	Note string
	// IsSuggestion is set while Text is a suggestion, which typing replaces.
	IsSuggestion bool
	// IsSingleKey makes the first key the whole answer.
	IsSingleKey bool
	// OnChange is called whenever the text changes, and with an empty text if the user cancels.
	OnChange func(text string)
	// OnAccept is called with the answer.
	OnAccept func(text string)
	// Complete returns the text after the Tab key.
	Complete func(text string) string
}

// HandleKey edits, accepts or cancels the answer. It calls closePrompt, before OnAccept, when the prompt is finished.
func (p *Prompt) HandleKey(key string, closePrompt func()) {
	switch {
	case p.IsSingleKey:
		closePrompt()
		p.OnAccept(key)
	case key == "enter":
		closePrompt()
		if p.OnAccept != nil {
			p.OnAccept(p.Text)
		}
	case key == "esc":
		closePrompt()
		p.setText("")
	case key == "backspace" || key == "ctrl+h":
		_, lastRuneBytes := utf8.DecodeLastRuneInString(p.Text)
		p.IsSuggestion = false
		p.setText(p.Text[:len(p.Text)-lastRuneBytes])
	case key == "ctrl+u" || key == "ctrl+w":
		p.setText("")
	case key == "tab" && p.Complete != nil:
		p.setText(p.Complete(p.Text))
	case key == "space":
		p.Insert(" ")
	case isTypedText(key):
		p.Insert(key)
	}
}

// isTypedText reports whether a key is a character, and not the name of a key such as "left".
func isTypedText(key string) bool {
	return len(key) == 1 || key != "" && key[0] >= utf8.RuneSelf
}

// Insert appends typed or pasted text to the answer, in place of a suggestion.
func (p *Prompt) Insert(text string) {
	if p.IsSingleKey || len(p.Text)+len(text) > maxAnswerBytes {
		return
	}
	if p.IsSuggestion {
		p.Text = ""
		p.IsSuggestion = false
	}
	p.setText(p.Text + strings.Trim(text, "\r\n"))
}

// setText replaces the answer, and calls OnChange.
func (p *Prompt) setText(text string) {
	p.Text = text
	if p.OnChange != nil {
		p.OnChange(text)
	}
}

// Draw draws the question, the end of the answer and a cursor on one line.
func (p *Prompt) Draw(line canvas.Area) {
	x := line.Write(1, p.Question+" ", Accent)
	x = line.Write(x, canvas.TruncateStart(p.Text, line.Width-x-1), canvas.Style{Underline: p.IsSuggestion})
	line.Put(x, ' ', canvas.Style{Reverse: true})
	if rest := line.FromColumn(x + 3); canvas.Width(p.Note) <= rest.Width {
		rest.WriteRight(p.Note, Muted)
	}
}
