package tui

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui/internal/canvas"
)

const longestAnswer = 4096

// prompt is a question on the last line.
type prompt struct {
	question, text string
	note           string
	single         bool // one key answers it
	offered        bool // the text is ours, so typing replaces it
	change, accept func(text string)
	complete       func(text string) string
}

func (b *browser) pressInPrompt(key string) {
	p := b.prompt
	if p.single {
		b.prompt = nil
		p.accept(key)
		return
	}
	switch key {
	case "esc":
		b.prompt, p.text = nil, ""
	case "enter":
		b.prompt = nil
		if p.accept != nil {
			p.accept(p.text)
		}
		return
	case "backspace", "ctrl+h":
		_, last := utf8.DecodeLastRuneInString(p.text)
		p.text, p.offered = p.text[:len(p.text)-last], false
	case "ctrl+u", "ctrl+w":
		p.text = ""
	case "tab":
		if p.complete != nil {
			p.text = p.complete(p.text)
		}
	case "space":
		b.paste(" ")
	default:
		if first, _ := utf8.DecodeRuneInString(
			key,
		); len(key) == 1 ||
			first >= utf8.RuneSelf { // the others are keys' names
			b.paste(key)
		}
	}
	if p.change != nil {
		p.change(p.text)
	}
}

func (b *browser) paste(text string) {
	p := b.prompt
	if p == nil || p.single || len(p.text)+len(text) > longestAnswer {
		return
	}
	if p.offered {
		p.text, p.offered = "", false
	}
	p.text += strings.Trim(text, "\r\n")
	if p.change != nil {
		p.change(p.text)
	}
}

func (p *prompt) draw(line canvas.Area) {
	x := line.Write(1, p.question+" ", accent)
	text := []rune(p.text)
	for text = text[max(len(text)-line.Width, 0):]; len(text) > 0 && x+canvas.Width(string(text)) >= line.Width; {
		text = text[1:]
	}
	x = line.Write(x, string(text), canvas.Style{Underline: p.offered})
	line.Put(x, ' ', canvas.Style{Reverse: true})
	if rest := line.Right(x + 3); canvas.Width(p.note) <= rest.Width {
		rest.WriteRight(p.note, muted)
	}
}

// askToExport writes the marked range, or else everything.
func (b *browser) askToExport() {
	extensions := b.options.Extensions
	switch {
	case b.options.Export == nil || len(extensions) == 0:
		b.say("Nothing can be exported from here.")
		return
	case b.jobs.has("export"):
		b.say("An export is still under way.")
		return
	}
	b.pause()
	r, p, what := b.run, b.run.period, "all"
	if b.timeline.marked.length() > 0 {
		p, what = b.timeline.marked, "the marked "+duration(b.timeline.marked.length())
	}
	b.prompt = &prompt{
		question: "Save " + what + " as", note: "tab changes the format", offered: true,
		text: time.Now().Format("kernelight-20060102-150405") + extensions[0],
		complete: func(path string) string {
			at := slices.Index(extensions, filepath.Ext(path))
			if at >= 0 {
				path = strings.TrimSuffix(path, extensions[at])
			}
			return path + extensions[(at+1)%len(extensions)]
		},
		accept: func(path string) { b.export(r, p, strings.TrimSpace(path)) },
	}
}

func (b *browser) export(r *run, p period, path string) {
	if !slices.Contains(b.options.Extensions, strings.ToLower(filepath.Ext(path))) {
		b.complain("the name must end in one of %s", strings.Join(b.options.Extensions, " "))
		return
	}
	b.start("export", func(ctx context.Context) (func(), error) {
		var only analyze.Selection
		if p != r.period {
			only = analyze.Selection{From: trace.Some(p.from), To: trace.Some(p.to)}
		}
		if err := b.options.Export(ctx, r.reader, only, path); err != nil {
			return nil, fmt.Errorf("nothing was saved: %w", err)
		}
		return func() { b.say("Wrote %s.", path) }, nil
	})
}
