package logline

import (
	"regexp"
	"strings"

	"golang.org/x/text/width"
)

var (
	misreadNumber   = regexp.MustCompile(`[\dOoIl]*\d[\dOoIl]*|\b[OIl]{2}\b`)
	lettersToDigits = strings.NewReplacer("O", "0", "o", "0", "I", "1", "l", "1")
	cornerBrackets  = strings.NewReplacer("【", "[", "】", "]")
)

// repairDigits restores the digits that text recognition read as letters, as in 2O26.
func repairDigits(text string) string {
	return misreadNumber.ReplaceAllStringFunc(text, lettersToDigits.Replace)
}

// Repair undoes the damage of text recognition that would keep a regular expression from matching:
// full-width forms, and digits read as letters.
func Repair(text string) string { return repairDigits(width.Fold.String(cornerBrackets.Replace(text))) }

const (
	// minTerminalWidth and maxTerminalWidth bound the length of a row that a terminal has wrapped.
	minTerminalWidth, maxTerminalWidth = 30, 260
	// widthSlack is how much two full rows of one terminal differ in bytes, after damage.
	widthSlack = 12
	// maxToolPrefixSize is how far into a line toolPrefix is looked for.
	maxToolPrefixSize = 80
)

// toolPrefix matches how a command-line tool begins a message: with its name or its source file.
var toolPrefix = regexp.MustCompile(`^([\w-]{6,}:|\w+ +([Ee]rror|fatal) *:|/[\w/.-]+\.\w+:\d+:) `)

// IsWrappedFrom reports whether a line looks like the rest of the previous one, which a terminal has wrapped.
func IsWrappedFrom(previous, line []byte) bool {
	fillsTerminal := len(previous) >= minTerminalWidth && len(previous) <= maxTerminalWidth
	if !fillsTerminal || len(line) == 0 || len(line) > len(previous)+widthSlack {
		return false
	}
	opensBracket := line[0] == '[' || line[0] == '(' || line[0] == '{'
	isIndented := len(line) > 2 && line[0] == ' ' && line[1] == ' '
	beginsSentence := len(line) > 2 && isUpper(line[0]) && isLower(line[1])
	if opensBracket || isIndented || beginsSentence {
		return false
	}
	if HasTimeOfDay(line) || ParseLevel(line) != LevelNone || IsNCCLWarning(line) {
		return false
	}
	return exceptionStart(line) != 0 && !toolPrefix.Match(line[:min(len(line), maxToolPrefixSize)])
}
