package block

import (
	"bytes"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/prompt"
	"github.com/kernelight/kernelight/internal/redact"
)

// MaskPrompts masks the prompts and answers in a clean block.
//
// A prompt of many lines, or in a very long one, may have begun further back than a block reaches. So where a block
// ends near such a prompt, it returns its end, masked, and otherwise nil. Previous waits for that of the block before.
func (b *Block) MaskPrompts(previous func() []byte) (end []byte) {
	b.prompts.Find(b.Text)
	if before := previous(); before != nil {
		joined := append(append(b.spare[:0], before...), b.Text[b.Start:]...)
		b.Text, b.Start, b.End, b.spare = joined, len(before), len(before)+b.End-b.Start, b.Text
		b.prompts.Find(b.Text)
	}
	b.keepDoubtful()
	isNeeded := b.endsNearALongPrompt()
	if len(b.prompts.Private) > 0 {
		whole, from := b.Text, 0
		b.rewrite(func(out, part []byte) []byte {
			from += len(part)
			return prompt.AppendMasked(out, whole, b.prompts.Private, from-len(part), from)
		})
	}
	if !isNeeded {
		return nil
	}
	return endOf(b.Text[:b.End])
}

func (b *Block) keepDoubtful() {
	b.Doubtful = b.Doubtful[:0]
	from := b.Start
	for _, span := range b.prompts.Doubtful {
		start, end := max(span.Start, b.Start), min(span.End, b.End)
		if start >= end {
			continue
		}
		for range bytes.Count(b.Text[from:start], []byte("\n")) {
			b.Doubtful = append(b.Doubtful, '\n')
		}
		b.Doubtful = append(b.Doubtful, b.Text[start:end]...)
		from = end
	}
}

func (b *Block) endsNearALongPrompt() bool {
	const near = 2 * beforeSize // Decoding makes a text up to half as long again.
	for _, span := range slices.Backward(b.prompts.Private) {
		if span.End < b.End-near {
			break
		}
		if span.End-span.Start > afterSize || bytes.IndexByte(b.Text[span.Start:span.End], '\n') >= 0 {
			return true
		}
	}
	return len(b.prompts.Private) > 0 && b.End > 0 && b.Text[b.End-1] != '\n'
}

// endOf returns a copy of a masked text's last lines. Those that are wholly masked are left out, so that
// they do not push out the line in which their prompt began.
func endOf(text []byte) []byte {
	whole := bytes.LastIndexByte(text, '\n') + 1
	lines, unfinished := text[:whole], text[whole:]
	for bytes.HasSuffix(lines, []byte("\n"+redact.Masked+"\n")) || bytes.HasSuffix(lines, []byte("\n\n")) {
		lines = lines[:bytes.LastIndexByte(lines[:len(lines)-1], '\n')+1]
	}
	if len(unfinished) >= beforeSize {
		return bytes.Clone(unfinished[len(unfinished)-beforeSize:])
	}
	if len(lines) > beforeSize {
		lines = lines[len(lines)-beforeSize:]
		if _, rest, _ := bytes.Cut(lines, []byte("\n")); len(rest) > 0 {
			lines = rest
		}
	}
	return slices.Concat(lines, unfinished)
}

// WithoutPrompts returns a clean copy of a whole log, with as many lines, and its prompts and answers masked.
func WithoutPrompts(log []byte) []byte {
	b := Block{Text: bytes.Clone(log), End: len(log)}
	b.Clean()
	b.MaskPrompts(func() []byte { return nil })
	return b.Text
}
