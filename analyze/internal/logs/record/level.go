package record

import (
	"bytes"
	"regexp"

	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
)

// Level is how grave a line says that it is.
type Level int

// The levels. Calm is anything up to a warning.
const (
	Unstated Level = iota
	Calm
	Error
	Fatal
)

var levels = func() map[string]Level {
	folded := map[string]Level{}
	for name, level := range map[string]Level{
		"trace": Calm, "debug": Calm, "info": Calm, "notice": Calm, "warn": Calm, "warning": Calm,
		"error": Error, "crit": Fatal, "critical": Fatal, "fatal": Fatal, "emerg": Fatal,
	} {
		folded[string(phrase.Fold(name))] = level
	}
	return folded
}()

var initials = [256]Level{'D': Calm, 'I': Calm, 'W': Calm, 'E': Error, 'F': Fatal}

func isUpper(c byte) bool    { return c >= 'A' && c <= 'Z' }
func isLower(c byte) bool    { return c >= 'a' && c <= 'z' }
func isWordByte(c byte) bool { return isUpper(c) || isLower(c) || isDigit(c) || c == '_' }

// LevelOf returns the first level that a line names. NCCL has nothing above WARN, so that is unstated.
func LevelOf(line []byte) Level {
	head := line[:min(len(line), headSize)]
	for start := 0; start < len(head); start++ {
		end := start
		for end < len(head) && isWordByte(head[end]) {
			end++
		}
		if end == start {
			continue
		}
		start += colourLength(head[:start], head[start:end])
		if level := wordLevel(head[:start], head[start:end], line[end:]); level != Unstated {
			if level == Calm && head[start] == 'W' && bytes.HasSuffix(head[:start], []byte("CCL ")) {
				return Unstated
			}
			return level
		}
		start = end
	}
	return Unstated
}

// BeginsWithLevel reports whether a line names a level in its prefix, and not within a sentence.
func BeginsWithLevel(line []byte) bool {
	if LevelOf(line) == Unstated {
		return false
	}
	if at := prose.FindIndex(line); at != nil {
		line = line[:at[0]]
	}
	return LevelOf(line) != Unstated
}

var prose = regexp.MustCompile(`\b[A-Za-z][a-z]* (?:[a-z]+ |[A-Z]{4,} [a-z])`)

// IsLibraryWarning reports whether a line is NCCL's or RCCL's, which may or may not be fatal.
func IsLibraryWarning(line []byte) bool { return bytes.Contains(line, []byte("CCL WARN")) }

// colourLength measures what a pasted colour, which has lost its escape, leaves at the start of a word: the 31m of [31mERROR.
func colourLength(before, word []byte) int {
	if len(word) < 5 || !isDigit(word[0]) || len(before) == 0 ||
		before[len(before)-1] != '[' && before[len(before)-1] != ';' {
		return 0
	}
	return bytes.IndexByte(word[:3], 'm') + 1
}

func wordLevel(before, word, after []byte) Level {
	bracketed := bytes.HasSuffix(before, []byte("[")) && bytes.HasPrefix(after, []byte("]"))
	switch {
	case len(word) == 1 && bracketed, isGlogDate(word, after):
		return initials[word[0]]
	case bytes.HasSuffix(word, []byte("Warning")) && bytes.HasPrefix(after, []byte(":")):
		return Calm
	case len(word) < 4 || len(word) > 9 || isDigit(word[1]) && isDigit(word[2]):
		return Unstated
	}
	named := bytes.HasSuffix(before, []byte("level=")) || bytes.HasSuffix(before, []byte(`level":"`)) ||
		bytes.HasSuffix(before, []byte(`level": "`))
	capitals := 0
	for _, c := range word {
		if isUpper(c) {
			capitals++
		}
	}
	if capitals < 2 && !bracketed && !named || !named && bytes.HasSuffix(before, []byte("=")) {
		return Unstated
	}
	folded := phrase.Fold(string(word))
	if level := levels[string(folded)]; level != Unstated {
		return level
	}
	// Its brackets may have been read as L or l.
	return max(
		levels[string(bytes.TrimPrefix(folded, []byte("l")))],
		levels[string(bytes.TrimSuffix(folded, []byte("l")))],
	)
}

// isGlogDate knows a word such as E0716, before a time.
func isGlogDate(word, after []byte) bool {
	return len(word) >= 4 && len(word) <= 9 && isDigit(word[1]) && isDigit(word[len(word)-1]) && len(after) > 3 &&
		after[0] == ' ' &&
		after[3] == ':'
}
