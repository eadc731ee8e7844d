package redact

import (
	"regexp"
	"strings"
)

const (
	// minRandomSize is the fewest letters and digits in a row that can be told from a name.
	minRandomSize = 16
	// maxMeanPiece parts random text from names. In base64 a piece, which is a run of digits or a word in camel case,
	// has about 1.9 characters. In a name such as Qwen3MoeForCausalLM it has more.
	maxMeanPiece = 2.5
	// minWordShare is how much of a terse name, such as NPUMXFP4W4A8OfflineLinear, is in whole words.
	minWordShare = 0.45
	// minOfEachCase leaves out shapes such as 128x128x64, and hexadecimal.
	minOfEachCase = 3
	// maxLabel is how far back the label of an id or a kernel is looked for.
	maxLabel = 32
)

var (
	// idLabel ends where the random part of a request's id begins.
	idLabel = regexp.MustCompile(`(?i)(?:(?:\b|_|request|trace|req|\br)id["']?[=: ]+["']?(?:[a-z]+[_-])?|\brequest |` +
		`\b(?:(?:chat)?cmpl|req|resp|msg|call|toolu)[_-])$`)
	// generatedName begins a mangled C++ symbol, or a kernel of Tensile or of Ascend's.
	generatedName = regexp.MustCompile(`(?:^|[/+-])_*(?:_Z[NLK\d]|Cijk_|aclnn)`)
)

var base64Signs = strings.NewReplacer("+", "", "/", "")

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
			random := randomPart(line[start:end])
			if random.End > 0 && !isID(line[:start+random.Start]) && !generatedName.MatchString(line[start:end]) {
				secrets = append(secrets, Span{start + random.Start, start + random.End})
			}
		}
		start = end
	}
	return secrets
}

func isID(before string) bool { return idLabel.MatchString(before[max(len(before)-maxLabel, 0):]) }

// randomPart returns a word from its first random run to its end, or an empty span. Plain words in lower case at
// either end, such as a key's prefix or a path's directories, are left out.
func randomPart(word string) Span {
	part, isRandom := Span{-1, 0}, false
	for start := 0; start < len(word); start++ {
		end := start
		for end < len(word) && isAlphanumeric(word[end]) {
			end++
		}
		run := word[start:end]
		if strings.Trim(run, "abcdefghijklmnopqrstuvwxyz") != "" {
			if part.Start < 0 {
				part.Start = start
			}
			part.End = end
			isRandom = isRandom || looksRandom(run)
		}
		start = end
	}
	if part.Start < 0 {
		return Span{}
	}
	// In standard base64, + and / are digits like any other.
	whole := word[part.Start:part.End]
	if !isRandom && (pathSign.MatchString(whole) || !looksRandom(base64Signs.Replace(whole))) {
		return Span{}
	}
	return part
}

// looksRandom judges a run of letters and digits by how often it changes between capitals, small letters and digits.
func looksRandom(run string) bool {
	if len(run) < minRandomSize {
		return false
	}
	pieces, capitals, small := 0, 0, 0
	for i := range len(run) {
		switch c := run[i]; {
		case isUpper(c):
			capitals++
			pieces++
		case isLower(c):
			small++
			if i == 0 || isDigit(run[i-1]) {
				pieces++
			}
		case i == 0 || !isDigit(run[i-1]):
			pieces++
		}
	}
	if min(capitals, small) < minOfEachCase || float64(len(run)) > maxMeanPiece*float64(pieces) {
		return false
	}
	inWords := 0
	for _, word := range camelWord.FindAllString(run, -1) {
		if strings.ContainsAny(word, "aeiouy") {
			inWords += len(word)
		}
	}
	return float64(inWords) < minWordShare*float64(len(run)) && !classWord.MatchString(run)
}

var (
	camelWord = regexp.MustCompile(`[A-Z][a-z]{3,}`)
	// classWord is in the names of models, layers and kernels that are otherwise all abbreviations.
	classWord = regexp.MustCompile(`Causal|Model|Method|MoE|Moe|Kernel|Backend|Attn|Gemm|GEMM|Quant|Token|Pool|Layer|` +
		`Linear|Sparse|Norm|Expert|Static|Dynamic|Device|Impl`)
	// pathSign shows that slashes part the names of directories.
	pathSign = regexp.MustCompile(`[_-]|/[a-z]{4,}/|[0-9a-f]{12}`)
)
