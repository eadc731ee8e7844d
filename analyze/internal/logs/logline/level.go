package logline

import (
	"bytes"
	"regexp"

	"github.com/kernelight/kernelight/analyze/internal/logs/phrase"
)

// Level is the severity that a line gives itself.
type Level int

// These are the levels, from least to most severe.
const (
	// LevelNone means that the line names no level.
	LevelNone Level = iota
	// LevelBelowError is any level up to and including a warning.
	LevelBelowError
	LevelError
	LevelFatal
)

// levelsByName is keyed by folded names, so that a misread level is still recognized.
var levelsByName = func() map[string]Level {
	levels := map[string]Level{}
	for level, names := range map[Level][]string{
		LevelBelowError: {"trace", "debug", "info", "notice", "warn", "warning"},
		LevelError:      {"error"},
		LevelFatal:      {"crit", "critical", "fatal", "emerg"},
	} {
		for _, name := range names {
			levels[string(phrase.Fold(name))] = level
		}
	}
	return levels
}()

// levelsByInitial holds the one-letter levels of glog and TensorRT-LLM.
var levelsByInitial = [256]Level{
	'D': LevelBelowError, 'I': LevelBelowError, 'W': LevelBelowError, 'E': LevelError, 'F': LevelFatal,
}

// ParseLevel returns the first level that a line names. NCCL logs even fatal errors as WARN, so that gives LevelNone.
func ParseLevel(line []byte) Level {
	prefix := line[:min(len(line), maxPrefixSize)]
	for start := 0; start < len(prefix); start++ {
		end := start
		for end < len(prefix) && isWordByte(prefix[end]) {
			end++
		}
		if end == start {
			continue
		}
		start += colourCodeLength(prefix[:start], prefix[start:end])
		if level := levelOfWord(prefix[:start], prefix[start:end], line[end:]); level != LevelNone {
			if level == LevelBelowError && prefix[start] == 'W' && bytes.HasSuffix(prefix[:start], []byte("CCL ")) {
				return LevelNone
			}
			return level
		}
		start = end
	}
	return LevelNone
}

// sentenceStart matches the first words of running text, after which a level's name is only a word.
var sentenceStart = regexp.MustCompile(`\b[A-Za-z][a-z]* (?:[a-z]+ |[A-Z]{4,} [a-z])`)

// BeginsWithLevel reports whether a line names a level in its prefix, and not within a sentence.
func BeginsWithLevel(line []byte) bool {
	if ParseLevel(line) == LevelNone {
		return false
	}
	if at := sentenceStart.FindIndex(line); at != nil {
		line = line[:at[0]]
	}
	return ParseLevel(line) != LevelNone
}

// IsNCCLWarning reports whether a line is a warning of NCCL or RCCL, which may or may not be fatal.
func IsNCCLWarning(line []byte) bool { return bytes.Contains(line, []byte("CCL WARN")) }

// colourCodeLength returns how many bytes at the start of a word are left over from a colour code that lost its
// escape character when it was pasted, such as the 31m of [31mERROR.
func colourCodeLength(before, word []byte) int {
	if len(word) < len("0mINF") || !isDigit(word[0]) || len(before) == 0 {
		return 0
	}
	if last := before[len(before)-1]; last != '[' && last != ';' {
		return 0
	}
	return bytes.IndexByte(word[:len("31m")], 'm') + 1
}

// The name of a level, or a date in glog's form, has this many bytes. The longest allows for a misread bracket.
const minLevelSize, maxLevelSize = 4, 9

// levelOfWord returns the level that one word of a line names, given the text on both sides of it. A word in lower
// case counts only in brackets or as the value of a field called level.
func levelOfWord(before, word, after []byte) Level {
	isBracketed := bytes.HasSuffix(before, []byte("[")) && bytes.HasPrefix(after, []byte("]"))
	switch {
	case len(word) == 1 && isBracketed, isGlogDate(word, after):
		return levelsByInitial[word[0]]
	case bytes.HasSuffix(word, []byte("Warning")) && bytes.HasPrefix(after, []byte(":")):
		return LevelBelowError
	case len(word) < minLevelSize || len(word) > maxLevelSize || isDigit(word[1]) && isDigit(word[2]):
		return LevelNone
	}
	isLevelField := bytes.HasSuffix(before, []byte("level=")) || bytes.HasSuffix(before, []byte(`level":"`)) ||
		bytes.HasSuffix(before, []byte(`level": "`))
	if !isLevelField {
		isOtherField := bytes.HasSuffix(before, []byte("="))
		if isOtherField || !isBracketed && countCapitals(word) < 2 {
			return LevelNone
		}
	}
	folded := phrase.Fold(string(word))
	if level := levelsByName[string(folded)]; level != LevelNone {
		return level
	}
	// Text recognition may have read a bracket beside the word as L or l.
	return max(
		levelsByName[string(bytes.TrimPrefix(folded, []byte("l")))],
		levelsByName[string(bytes.TrimSuffix(folded, []byte("l")))],
	)
}

func countCapitals(word []byte) (count int) {
	for _, c := range word {
		if isUpper(c) {
			count++
		}
	}
	return count
}

// isGlogDate reports whether a word is glog's level and date, such as E0716, and a time of day comes after it.
func isGlogDate(word, after []byte) bool {
	if len(word) < minLevelSize || len(word) > maxLevelSize || !isDigit(word[1]) || !isDigit(word[len(word)-1]) {
		return false
	}
	return len(after) > 3 && after[0] == ' ' && after[3] == ':'
}
