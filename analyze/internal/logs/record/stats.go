package record

import (
	"bytes"
	"regexp"
	"strings"
)

// Stats is an engine's periodic line. A figure that it lacks is -1.
type Stats struct {
	Running, Waiting, Preemptions float32
	Usage                         float32 // of the fullest cache pool, from 0 to 1
	Prompt, Output                float32 // above 0 if there were any such tokens
}

// StatsOf reads a line of SGLang, vLLM or our own engine.
func StatsOf(line []byte) (Stats, bool) {
	s := Stats{-1, -1, -1, -1, -1, -1}
	if !s.readFigures(line, ':') && !s.readFigures(line, '=') {
		return s, false
	}
	return s, s.Usage <= 1.01
}

// IsWhole reports whether the line had the figures that every engine gives.
func (s Stats) IsWhole() bool {
	return s.Running >= 0 && s.Waiting >= 0 && s.Usage >= 0 && max(s.Prompt, s.Output) >= 0
}

// damagedLabels are figureAfter's, with how each may read once its spaces are gone.
var damagedLabels = map[string]*regexp.Regexp{
	"Running": damagedFigure(
		`running(?:-?req)?`,
	),
	"Waiting":        damagedFigure(`waiting|pending|queue-?req`),
	"Preemptions":    damagedFigure(`(?-i:P)reemptions|retracted-?req`),
	"token usage":    damagedFigure(`tokenusage|mambausage`),
	"KV cache usage": damagedFigure(`cacheusage|kv_?usage`),
	"prompt throughput": damagedFigure(
		`promptthroughput|new-?token|prompt_?tokens_?per_?s`,
	),
	"generation throughput":    damagedFigure(`generationthroughput|output_?tokens_?per_?s`),
	"gen throughput (token/s)": damagedFigure(`genthroughput.token/s.`),
}

func damagedFigure(label string) *regexp.Regexp {
	return regexp.MustCompile(`(?i:` + label + `)[:：=]([\dOoIl]+(?:\.[\dOoIl]+)?)`)
}

// DamagedStatsOf is StatsOf for a line that was wrapped or misread. It is far slower.
func DamagedStatsOf(line string) (Stats, bool) {
	line = strings.ReplaceAll(line, " ", "")
	var clean []byte
	for label, figure := range damagedLabels {
		for _, found := range figure.FindAllStringSubmatch(line, -1) {
			clean = append(clean, label+": "+misreadDigits.Replace(found[1])+", "...)
		}
	}
	return StatsOf(clean)
}

// readFigures looks at what stands before each separator, and reports whether it found Running.
func (s *Stats) readFigures(line []byte, separator byte) bool {
	for at := 0; ; at++ {
		next := bytes.IndexByte(line[at:], separator)
		if next < 0 {
			return s.Running >= 0
		}
		at += next
		if at == 0 || isDigit(line[at-1]) {
			if at+3 < len(line) && line[at+3] == separator && isDigit(line[at+2]) { // It is a time.
				at += 3
			}
			continue
		}
		figure, divisor := s.figureAfter(line[:at])
		// For a hybrid model SGLang gives the usage of several pools, and the fullest one limits it.
		isPool := figure == &s.Usage && divisor == 1
		if figure == nil || *figure >= 0 && !isPool {
			continue
		}
		if value := leadingNumber(bytes.TrimPrefix(line[at+1:], []byte(" "))); value >= 0 {
			*figure = max(*figure, value/divisor)
		}
	}
}

func (s *Stats) figureAfter(label []byte) (figure *float32, divisor float32) {
	is := func(name string) bool { return len(label) >= len(name) && string(label[len(label)-len(name):]) == name }
	switch label[len(label)-1] { // which spares most comparisons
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
			return &s.Usage, 1
		case is("KV cache usage"), is("kv_usage"):
			return &s.Usage, 100
		}
	case 'n', 't', 's', ')':
		switch {
		case is("#new-token"), is("prompt throughput"), is("prompt_tokens_per_s"):
			return &s.Prompt, 1
		case is("generation throughput"), is("output_tokens_per_s"):
			return &s.Output, 1
		case is("gen throughput (token/s)"): // SGLang's lines are about either prefill or decode
			s.Prompt = 0
			return &s.Output, 1
		case is("Preemptions"):
			return &s.Preemptions, 1
		}
	}
	return nil, 0
}

// leadingNumber returns -1 unless the whole word is a number.
func leadingNumber(text []byte) float32 {
	value, scale := float32(0), float32(0)
	for i, c := range text {
		switch {
		case isDigit(c):
			value, scale = 10*value+float32(c-'0'), 10*scale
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
