package redact

import (
	"regexp"
	"strings"
)

const (
	// minRandomSize is the fewest letters and digits in a row that can be told from a name.
	minRandomSize = 16
	// maxMeanSegmentSize tells random text from names. A segment is a run of digits, or one word of camel case. In
	// base64 it has about 1.9 characters, and in a name such as Qwen3MoeForCausalLM it has more.
	maxMeanSegmentSize = 2.5
	// minWholeWordShare is how much of even a terse name, such as NPUMXFP4W4A8OfflineLinear, is in whole words.
	minWholeWordShare = 0.45
	// minOfEachCase is how many capitals and lower-case letters a key has at least. It leaves out shapes such as
	// 128x128x64, and hexadecimal.
	minOfEachCase = 3
	// maxLabelSize is how far back the label of an id or a kernel is looked for.
	maxLabelSize = 32
)

var (
	// idLabel matches the text just before the random part of a request's id.
	idLabel = regexp.MustCompile(`(?i)(?:(?:\b|_|request|trace|req|\br)id["']?[=: ]+["']?(?:[a-z]+[_-])?|\brequest |` +
		`\b(?:(?:chat)?cmpl|req|resp|msg|call|toolu)[_-])$`)
	// generatedName matches the start of a mangled C++ symbol, or of a kernel of Tensile or Ascend.
	generatedName = regexp.MustCompile(`(?:^|[/+-])_*(?:_Z[NLK\d]|Cijk_|aclnn)`)
)

var base64Symbols = strings.NewReplacer("+", "", "/", "")

func isBase64(c byte) bool { return isAlphanumeric(c) || c == '+' || c == '/' || c == '_' || c == '-' }

// findRandom returns the words that look like random base64, as most keys do. Hexadecimal is left,
// since commits, digests and the engines' request ids are written in it.
func findRandom(line string) (secrets []Span) {
	for start := 0; start < len(line); start++ {
		end := start
		for end < len(line) && isBase64(line[end]) {
			end++
		}
		if end-start >= minRandomSize {
			random := randomSpan(line[start:end])
			if random.End > 0 && !endsWithIDLabel(line[:start+random.Start]) &&
				!generatedName.MatchString(line[start:end]) {
				secrets = append(secrets, Span{start + random.Start, start + random.End})
			}
		}
		start = end
	}
	return secrets
}

// endsWithIDLabel reports whether the random word that follows a text is a request's id, and so no secret.
func endsWithIDLabel(before string) bool {
	return idLabel.MatchString(before[max(len(before)-maxLabelSize, 0):])
}

// randomSpan returns a word from its first random run to its end, or an empty span. Plain words in lower case at
// either end, such as a key's prefix or a path's directories, are left out.
func randomSpan(word string) Span {
	span := Span{Start: -1}
	isRandom := false
	for start := 0; start < len(word); start++ {
		end := start
		for end < len(word) && isAlphanumeric(word[end]) {
			end++
		}
		run := word[start:end]
		if strings.Trim(run, "abcdefghijklmnopqrstuvwxyz") != "" {
			if span.Start < 0 {
				span.Start = start
			}
			span.End = end
			isRandom = isRandom || looksRandom(run)
		}
		start = end
	}
	if span.Start < 0 {
		return Span{}
	}
	// In standard base64, + and / are digits like any other.
	whole := word[span.Start:span.End]
	if !isRandom && (pathHint.MatchString(whole) || !looksRandom(base64Symbols.Replace(whole))) {
		return Span{}
	}
	return span
}

// looksRandom reports whether a run of letters and digits changes between capitals, lower case and digits as often as
// random text does, and holds few words.
func looksRandom(run string) bool {
	if len(run) < minRandomSize {
		return false
	}
	segments, capitals, lowercase := 0, 0, 0
	for i := range len(run) {
		switch c := run[i]; {
		case isUpper(c):
			capitals++
			segments++
		case isLower(c):
			lowercase++
			if i == 0 || isDigit(run[i-1]) {
				segments++
			}
		case i == 0 || !isDigit(run[i-1]):
			segments++
		}
	}
	if min(capitals, lowercase) < minOfEachCase || float64(len(run)) > maxMeanSegmentSize*float64(segments) {
		return false
	}
	inWords := 0
	for _, word := range camelWord.FindAllString(run, -1) {
		if strings.ContainsAny(word, "aeiouy") {
			inWords += len(word)
		}
	}
	return float64(inWords) < minWholeWordShare*float64(len(run)) && !classWord.MatchString(run)
}

var (
	camelWord = regexp.MustCompile(`[A-Z][a-z]{3,}`)
	// classWord matches a word in the names of models, layers and kernels that are otherwise all abbreviations.
	classWord = regexp.MustCompile(`Causal|Model|Method|MoE|Moe|Kernel|Backend|Attn|Gemm|GEMM|Quant|Token|Pool|Layer|` +
		`Linear|Sparse|Norm|Expert|Static|Dynamic|Device|Impl`)
	// pathHint matches what shows that the slashes in a word separate directories.
	pathHint = regexp.MustCompile(`[_-]|/[a-z]{4,}/|[0-9a-f]{12}`)
)
