package format

import (
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"github.com/charmbracelet/x/ansi"
	"github.com/dustin/go-humanize/english"
)

// LineWidth is the number of terminal columns at which reports wrap their sentences.
const LineWidth = 100

// NameWidth is the number of characters to which reports shorten a kernel's name, so that its figures fit beside it.
const NameWidth = 62

// paragraphIndent sets a section's content apart from its title.
const paragraphIndent = "  "

// Printable returns text that cannot control a terminal or break a line. Control characters and
// changes of writing direction become escapes such as \x1b.
func Printable(text string) string {
	var out strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) || unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// markdownSyntax matches the characters that can start emphasis, a link, a table cell, HTML, math,
// a mention or an emoji in GitHub's Markdown.
var markdownSyntax = regexp.MustCompile("[\\\\`*_\\[\\]<>|&~$#!@:]")

// EscapeMarkdown returns Markdown that displays as the given text, on one line.
func EscapeMarkdown(text string) string {
	return markdownSyntax.ReplaceAllString(Printable(text), `\$0`)
}

// TruncateMiddle shortens text to width characters. It keeps both ends, because the names of related
// kernels often differ only at the end.
func TruncateMiddle(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	tail := width / 4
	return string(runes[:width-tail-1]) + "…" + string(runes[len(runes)-tail:])
}

// TruncateStart shortens text to its last width characters, which are the useful part of a path.
func TruncateStart(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	return "…" + string(runes[len(runes)-width+1:])
}

// List joins items as a sentence does: "a, b and c".
func List(items []string) string {
	return english.WordSeries(items, "and")
}

// FirstFew joins at most limit items with the separator, and says how many more there are.
func FirstFew(items []string, limit int, separator string) string {
	if len(items) <= limit {
		return strings.Join(items, separator)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:limit], separator), len(items)-limit)
}

// Wrap breaks text at spaces into lines of at most width terminal columns, or firstWidth for the first line.
// Unlike ansi.Wordwrap it never breaks at a hyphen, so flags and finding ids stay whole and can be copied.
func Wrap(text string, firstWidth, width int) []string {
	words := strings.Split(text, " ")
	lines := []string{words[0]}
	used := ansi.StringWidth(words[0])
	available := firstWidth
	for _, word := range words[1:] {
		wordWidth := ansi.StringWidth(word)
		if used+1+wordWidth <= available {
			lines[len(lines)-1] += " " + word
			used += 1 + wordWidth
			continue
		}
		lines = append(lines, word)
		used = wordWidth
		available = width
	}
	return lines
}

// WriteWrapped writes text for a terminal, escaped and wrapped at LineWidth.
// The first line starts with firstIndent and the others with indent.
func WriteWrapped(out io.Writer, firstIndent, indent, text string) {
	prefix := firstIndent
	for _, line := range Wrap(Printable(text), LineWidth-len(firstIndent), LineWidth-len(indent)) {
		fmt.Fprintln(out, prefix+line)
		prefix = indent
	}
}

// WriteParagraph writes an indented paragraph for a terminal, escaped and wrapped at LineWidth.
func WriteParagraph(out io.Writer, text string) {
	WriteWrapped(out, paragraphIndent, paragraphIndent+paragraphIndent, text)
}
