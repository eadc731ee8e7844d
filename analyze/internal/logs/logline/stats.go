package logline

import (
	"bytes"
	"regexp"
	"strings"
)

// Stats holds the figures of the statistics line that an engine logs every few seconds.
// A figure that the line lacks is -1.
type Stats struct {
	// Running, Waiting and Preemptions count requests.
	Running, Waiting, Preemptions float32
	// CacheUsage is the usage of the fullest KV cache pool, from 0 to 1.
	CacheUsage float32
	// PromptTokens and OutputTokens are a count or a rate, depending on the engine. Only their sign is comparable.
	PromptTokens, OutputTokens float32
}

// maxCacheUsage allows for rounding. A larger usage means that the line was misread.
const maxCacheUsage = 1.01

// ParseStats reads a statistics line of SGLang, vLLM or Kernelight's own engine. It reports false for any other line.
func ParseStats(line []byte) (Stats, bool) {
	s := Stats{-1, -1, -1, -1, -1, -1}
	if !s.readFigures(line, ':') && !s.readFigures(line, '=') {
		return s, false
	}
	return s, s.CacheUsage <= maxCacheUsage
}

// IsComplete reports whether the line had all the figures that every engine gives.
func (s Stats) IsComplete() bool {
	return s.Running >= 0 && s.Waiting >= 0 && s.CacheUsage >= 0 && max(s.PromptTokens, s.OutputTokens) >= 0
}

// damagedFigures maps labels that fieldForLabel knows to patterns that find them in a line without its spaces.
var damagedFigures = map[string]*regexp.Regexp{
	"Running":                  damagedFigurePattern(`running(?:-?req)?`),
	"Waiting":                  damagedFigurePattern(`waiting|pending|queue-?req`),
	"Preemptions":              damagedFigurePattern(`(?-i:P)reemptions|retracted-?req`),
	"token usage":              damagedFigurePattern(`tokenusage|mambausage`),
	"KV cache usage":           damagedFigurePattern(`cacheusage|kv_?usage`),
	"prompt throughput":        damagedFigurePattern(`promptthroughput|new-?token|prompt_?tokens_?per_?s`),
	"generation throughput":    damagedFigurePattern(`generationthroughput|output_?tokens_?per_?s`),
	"gen throughput (token/s)": damagedFigurePattern(`genthroughput.token/s.`),
}

// damagedFigurePattern matches a label followed by a number whose digits may have been read as letters.
func damagedFigurePattern(label string) *regexp.Regexp {
	return regexp.MustCompile(`(?i:` + label + `)[:：=]([\dOoIl]+(?:\.[\dOoIl]+)?)`)
}

// ParseDamagedStats is ParseStats for a line that was wrapped or misread. It is far slower.
func ParseDamagedStats(line string) (Stats, bool) {
	line = strings.ReplaceAll(line, " ", "")
	var repaired []byte
	for label, pattern := range damagedFigures {
		for _, groups := range pattern.FindAllStringSubmatch(line, -1) {
			repaired = append(repaired, label+": "+lettersToDigits.Replace(groups[1])+", "...)
		}
	}
	return ParseStats(repaired)
}

// readFigures stores each number of a line that follows a known label and the separator.
// It reports whether the number of running requests is now known, without which the line is no statistics line.
func (s *Stats) readFigures(line []byte, separator byte) bool {
	for at := 0; ; at++ {
		next := bytes.IndexByte(line[at:], separator)
		if next < 0 {
			return s.Running >= 0
		}
		at += next
		if at == 0 || isDigit(line[at-1]) {
			isTimeOfDay := at+3 < len(line) && line[at+3] == separator && isDigit(line[at+2])
			if isTimeOfDay {
				at += 3
			}
			continue
		}
		field, divisor := s.fieldForLabel(line[:at])
		// For a hybrid model SGLang gives the usage of several pools, and the fullest one limits it.
		isPool := field == &s.CacheUsage && divisor == 1
		if field == nil || *field >= 0 && !isPool {
			continue
		}
		if value := parseLeadingNumber(bytes.TrimPrefix(line[at+1:], []byte(" "))); value >= 0 {
			*field = max(*field, value/divisor)
		}
	}
}

// fieldForLabel returns the field for the label with which a text ends, or nil, and what to divide the number by.
func (s *Stats) fieldForLabel(text []byte) (field *float32, divisor float32) {
	is := func(label string) bool {
		return len(text) >= len(label) && string(text[len(text)-len(label):]) == label
	}
	switch text[len(text)-1] { // Switching on the last letter saves most comparisons.
	case 'q', 'g':
		switch {
		case is("#running-req"), is("Running"), is(" running"):
			return &s.Running, 1
		case is("#queue-req"), is("Waiting"), is("Pending"), is(" waiting"):
			return &s.Waiting, 1
		case is("#retracted-req"):
			return &s.Preemptions, 1
		}
	case 'e':
		switch {
		case is("token usage"), is("mamba usage"):
			return &s.CacheUsage, 1
		case is("KV cache usage"), is("kv_usage"):
			return &s.CacheUsage, 100
		}
	case 'n', 't', 's', ')':
		switch {
		case is("#new-token"), is("prompt throughput"), is("prompt_tokens_per_s"):
			return &s.PromptTokens, 1
		case is("generation throughput"), is("output_tokens_per_s"):
			return &s.OutputTokens, 1
		case is("gen throughput (token/s)"):
			s.PromptTokens = 0 // This is SGLang's line for a decode batch, which has no prompt tokens.
			return &s.OutputTokens, 1
		case is("Preemptions"):
			return &s.Preemptions, 1
		}
	}
	return nil, 0
}

// parseLeadingNumber returns the decimal number that is the first word of a text, or -1 if that word is no number.
func parseLeadingNumber(text []byte) float32 {
	var value, scale float32 // The scale stays 0 until the decimal point.
	for i, c := range text {
		switch {
		case isDigit(c):
			value = 10*value + float32(c-'0')
			scale *= 10
		case c == '.' && scale == 0 && i > 0:
			scale = 1
		case i == 0 || isWordByte(c):
			return -1
		default:
			return value / max(scale, 1)
		}
	}
	if len(text) == 0 {
		return -1
	}
	return value / max(scale, 1)
}
