package block

import (
	"bytes"
	"slices"

	"github.com/kernelight/kernelight/analyze/internal/logs/prompt"
	"github.com/kernelight/kernelight/internal/redact"
)

// MaskPrompts masks the prompts and answers in a block that has been cleaned.
//
// A prompt of many lines, or in one very long line, may have begun further back than the block's context reaches.
// So a block that ends near such a prompt returns its masked tail, for the next block to use as context. Any other
// block returns nil. The function previousTail waits for that result of the previous block.
func (b *Block) MaskPrompts(previousTail func() []byte) (tail []byte) {
	b.prompts.Find(b.Text) // Searching before the wait lets blocks be masked in parallel.
	if context := previousTail(); context != nil {
		b.replaceContextBefore(context)
		b.prompts.Find(b.Text)
	}
	b.saveAmbiguousText()
	isTailNeeded := b.endsNearLongPrompt()
	if len(b.prompts.Private) > 0 {
		unmasked := b.Text
		partEnd := 0
		b.rewrite(func(out, part []byte) []byte {
			partEnd += len(part)
			return prompt.AppendMasked(out, unmasked, b.prompts.Private, partEnd-len(part), partEnd)
		})
	}
	if !isTailNeeded {
		return nil
	}
	return copyTail(b.Text[:b.End])
}

// replaceContextBefore replaces the text that comes before the block's body.
func (b *Block) replaceContextBefore(context []byte) {
	b.spare = append(b.spare[:0], context...)
	b.spare = append(b.spare, b.Text[b.Start:]...)
	b.Text, b.spare = b.spare, b.Text
	b.Start, b.End = len(context), len(context)+b.End-b.Start
}

// saveAmbiguousText fills b.Ambiguous, before the text is masked.
func (b *Block) saveAmbiguousText() {
	b.Ambiguous = b.Ambiguous[:0]
	from := b.Start
	for _, span := range b.prompts.Ambiguous {
		start, end := max(span.Start, b.Start), min(span.End, b.End)
		if start >= end {
			continue
		}
		for range bytes.Count(b.Text[from:start], []byte("\n")) {
			b.Ambiguous = append(b.Ambiguous, '\n')
		}
		b.Ambiguous = append(b.Ambiguous, b.Text[start:end]...)
		from = end
	}
}

// endsNearLongPrompt reports whether the next block's context may begin inside a prompt of this block.
func (b *Block) endsNearLongPrompt() bool {
	const maxContextSize = 3 * contextBeforeSize // Cleaning replaces an invalid byte with three.
	for _, span := range slices.Backward(b.prompts.Private) {
		if span.End < b.End-maxContextSize {
			break
		}
		if span.End-span.Start > contextAfterSize || bytes.IndexByte(b.Text[span.Start:span.End], '\n') >= 0 {
			return true
		}
	}
	endsWithinLine := b.End > 0 && b.Text[b.End-1] != '\n'
	return len(b.prompts.Private) > 0 && endsWithinLine
}

// copyTail returns a copy of a masked text's last lines. It leaves out those at the end that are wholly masked,
// so that they do not push out the line in which their prompt began.
func copyTail(text []byte) []byte {
	linesEnd := bytes.LastIndexByte(text, '\n') + 1
	lines, unfinished := text[:linesEnd], text[linesEnd:]
	for bytes.HasSuffix(lines, []byte("\n"+redact.Masked+"\n")) || bytes.HasSuffix(lines, []byte("\n\n")) {
		lines = lines[:bytes.LastIndexByte(lines[:len(lines)-1], '\n')+1]
	}
	if len(unfinished) >= contextBeforeSize {
		return bytes.Clone(unfinished[len(unfinished)-contextBeforeSize:])
	}
	if len(lines) > contextBeforeSize {
		lines = lines[len(lines)-contextBeforeSize:]
		if _, rest, _ := bytes.Cut(lines, []byte("\n")); len(rest) > 0 {
			lines = rest
		}
	}
	return slices.Concat(lines, unfinished)
}

// WithoutPrompts returns a cleaned copy of a whole log, with its prompts and answers masked.
// The number of lines does not change.
func WithoutPrompts(log []byte) []byte {
	b := Block{Text: bytes.Clone(log), End: len(log)}
	b.Clean()
	b.MaskPrompts(func() []byte { return nil })
	return b.Text
}
