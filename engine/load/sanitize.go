package load

// What a server says of a failure ends up in reports and traces, which people share. Servers repeat requests,
// answers and keys in it, whole or in part and in any encoding, so looking for copies is not enough. Instead:
//
//  1. Of a JSON reply, only the fields that describe the error are kept.
//  2. Words that match a key, the request or the answer are left out.
//  3. If the prompts are the user's own, or the text may be an answer, only the words in errorwords.txt remain.

import (
	_ "embed"
	"encoding/base64"
	"encoding/hex"
	"html"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
)

const (
	// maxKeptText is how many bytes of an error's text are kept, and maxErrorText how many are examined.
	maxKeptText  = 2000
	maxErrorText = 4 * maxKeptText
	// phraseWords is how many words in a row must match the request or the answer to be a copy, and not chance.
	phraseWords = 3
	// secretFragmentLength is how many characters in a row must match a key to be a copy, and not chance.
	secretFragmentLength = 6
	// maxPlainDigits is enough for a count of tokens. A longer number may identify a person or an account.
	maxPlainDigits = 8
	// omission stands for each run of words that was dropped.
	omission = "…"
)

//go:embed errorwords.txt
var errorWordList string

var (
	// errorWords is the allowlist: the words that servers use in their error messages.
	errorWords = setOf(strings.Fields(errorWordList))
	// quantityWords show that a number nearby is a size, a time or a status.
	quantityWords = setOf(strings.Fields(`token tokens length len limit max maximum context size bytes
		kib mib gib kb mb gb ms seconds after status http line column char requested got most least than
		messages completion prompt timeout`))
)

// setOf returns a set of the words.
func setOf(words []string) map[string]bool {
	set := map[string]bool{}
	for _, word := range words {
		set[word] = true
	}
	return set
}

// errorFields returns what a JSON reply says of its error, as "message (type, code)".
func errorFields(reply gjson.Result) string {
	var messages, labels []string
	var visit func(value gjson.Result, depth int)
	visit = func(value gjson.Result, depth int) {
		const maxDepth, maxMessages = 6, 8 // These bound the work on a huge reply.
		if value.Type == gjson.String && value.Str != "" {
			messages = append(messages, value.Str)
		}
		if value.Type != gjson.JSON || depth > maxDepth {
			return
		}
		value.ForEach(func(key, inner gjson.Result) bool {
			switch strings.ToLower(key.Str) {
			case "": // This is an element of an array.
				visit(inner, depth+1)
			case "error", "errors", "detail", "message", "msg",
				"err_msg", "error_msg", "error_message", "reason", "title":
				// A chat's message, as Ollama streams it, is an object with no such field.
				visit(inner, depth+1)
			case "type", "error_type", "err_type", "code", "error_code", "status", "param":
				label := inner.String()
				if inner.Type != gjson.JSON && label != "" && !slices.Contains(labels, label) {
					labels = append(labels, label)
				}
			}
			return len(messages) < maxMessages
		})
	}
	visit(reply, 0)
	text := strings.Join(messages, "; ")
	switch {
	case text == "" && len(labels) == 0:
		return "JSON with no error message"
	case len(labels) == 0:
		return text
	case text == "":
		return strings.Join(labels, ", ")
	}
	// A long message must not push the labels out.
	return text[:min(len(text), maxErrorText/2)] + " (" + strings.Join(labels, ", ") + ")"
}

// privateContent is what the text of a failure must not repeat.
type privateContent struct {
	request []byte
	answers []string
	// allowlistOnly keeps only the words of errorwords.txt.
	allowlistOnly bool
}

// sanitizeErrorText returns a server's error message without anything of a key, the request or the answer.
func (c *client) sanitizeErrorText(text string, private privateContent) string {
	text = strings.TrimSpace(text)
	if isJSON(text) {
		text = errorFields(gjson.Parse(text))
	}
	text = c.maskSecrets(text[:min(len(text), maxErrorText)])
	text = c.maskSecrets(unescape(text)) // A key may show only before, or only after, its escapes are undone.
	text = strings.ToValidUTF8(text, "\ufffd")
	words := splitWords(text)
	c.dropSecretFragments(words)
	dropCopiedText(words, private)
	if private.allowlistOnly {
		keepOnlyErrorWords(words)
	}
	text = joinKept(text, words)
	if c.MaskSecrets != nil {
		text = c.MaskSecrets(text)
	}
	return strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), maxKeptText)]), "")
}

var jsonStart = regexp.MustCompile(`^(\[\s*)?\{\s*["}]`)

// isJSON reports whether a text begins like a JSON object, or an array of them. It may have been cut short.
func isJSON(text string) bool { return jsonStart.MatchString(text) }

var escape = regexp.MustCompile(`\\+(?:u[[:xdigit:]]{4}|x[[:xdigit:]]{2}|[nrt"'/])|%[[:xdigit:]]{2}`)

// unescape undoes up to three layers of the escapes of JSON, Python, URLs and HTML, so that words can be recognised.
func unescape(text string) string {
	const maxLayers = 3
	for range maxLayers {
		text = escape.ReplaceAllStringFunc(html.UnescapeString(text), func(match string) string {
			code := strings.TrimLeft(match, `\`)
			if number, err := strconv.ParseUint(code[1:], 16, 16); err == nil {
				return string(rune(number))
			}
			if code == "n" || code == "r" || code == "t" {
				return " "
			}
			return code
		})
	}
	return text
}

// textWord is a run of letters and digits in a text, with any symbols outside ASCII.
type textWord struct {
	text, lower string
	start       int
	dropped     bool
}

// eachWord calls visit with the byte offsets of each word in a text. See textWord.
func eachWord(text string, visit func(start, end int)) {
	start := -1
	for i, r := range text + " " {
		inWord := unicode.IsLetter(r) || unicode.IsDigit(r) || r > unicode.MaxASCII && !unicode.IsSpace(r)
		switch {
		case inWord && start < 0:
			start = i
		case !inWord && start >= 0:
			visit(start, i)
			start = -1
		}
	}
}

// splitWords returns the words of a text, none of which is dropped yet.
func splitWords(text string) (words []textWord) {
	eachWord(text, func(start, end int) {
		words = append(words, textWord{text: text[start:end], lower: strings.ToLower(text[start:end]), start: start})
	})
	return words
}

// secrets returns the API key and the values in the URLs' queries, which may be keys too.
func (c *client) secrets() (keys []string) {
	if c.APIKey != "" {
		keys = append(keys, c.APIKey)
	}
	for _, address := range append(slices.Clip(c.metricsPages), c.base) {
		for pair := range strings.SplitSeq(address.RawQuery, "&") {
			if value := pair[strings.Index(pair, "=")+1:]; len(value) >= secretFragmentLength {
				keys = append(keys, value, unescape(value))
			}
		}
	}
	return keys
}

// maskSecrets replaces each exact copy of a secret with asterisks.
func (c *client) maskSecrets(text string) string {
	for _, key := range c.secrets() {
		text = strings.ReplaceAll(text, key, "***")
	}
	return text
}

// dropSecretFragments drops the words that hold part of a secret, as plain text or in hexadecimal or Base64.
func (c *client) dropSecretFragments(words []textWord) {
	for _, secret := range c.secrets() {
		forms := []string{secret, hex.EncodeToString([]byte(secret))}
		for _, shift := range []string{"", " ", "  "} { // Base64 depends on the offset at which the secret begins.
			forms = append(forms, base64.StdEncoding.EncodeToString([]byte(shift+secret)))
		}
		plain := strings.ToLower(secret)
		allForms := strings.ToLower(strings.Join(forms, " "))
		for i, word := range words {
			if !errorWords[word.lower] && holdsFragment(word.lower, plain, allForms) {
				words[i].dropped = true
			}
		}
	}
}

// holdsFragment reports whether a word is part of a secret, or holds part of it. All three are in lower case.
func holdsFragment(word, plainSecret, allForms string) bool {
	// A server that abbreviates a key shows only a few characters from each end, so short words count too.
	const minPlainLength, minEncodedLength = 2, 4
	if len(word) >= minPlainLength && strings.Contains(plainSecret, word) {
		return true
	}
	if len(word) >= minEncodedLength && strings.Contains(allForms, word) {
		return true
	}
	for start := 0; start+secretFragmentLength <= len(word); start++ {
		if strings.Contains(allForms, word[start:start+secretFragmentLength]) {
			return true
		}
	}
	return false
}

// dropCopiedText drops the phrases that are also in the request or the answer. It also drops single words from those,
// unless they are on the allowlist.
func dropCopiedText(words []textWord, private privateContent) {
	const minPrivateLength = 3 // A shorter word tells nothing by itself.
	positions := map[string][]int{}
	for i, word := range words {
		positions[word.lower] = append(positions[word.lower], i)
	}
	dropCopiesOf := func(source string) {
		var sourceWords []string
		source = strings.ToLower(source)
		eachWord(source, func(start, end int) { sourceWords = append(sourceWords, source[start:end]) })
		phraseLength := min(phraseWords, len(sourceWords))
		for at, first := range sourceWords {
			for _, i := range positions[first] {
				if !errorWords[first] && len(first) >= minPrivateLength {
					words[i].dropped = true
				}
				if at+phraseLength <= len(sourceWords) && beginsWith(words[i:], sourceWords[at:at+phraseLength]) {
					dropAll(words[i : i+phraseLength])
				}
			}
		}
	}
	eachString(gjson.ParseBytes(private.request), dropCopiesOf)
	for _, answer := range private.answers {
		dropCopiesOf(answer)
	}
}

// beginsWith reports whether the words begin with a phrase, which is in lower case.
func beginsWith(words []textWord, phrase []string) bool {
	isSame := func(word textWord, lower string) bool { return word.lower == lower }
	return len(words) >= len(phrase) && slices.EqualFunc(words[:len(phrase)], phrase, isSame)
}

// dropAll marks each of the words as dropped.
func dropAll(words []textWord) {
	for i := range words {
		words[i].dropped = true
	}
}

// eachString visits the strings in a request, except for those that only name a model, a role or a type.
func eachString(value gjson.Result, visit func(string)) {
	if value.Type == gjson.String {
		visit(value.Str)
	}
	if value.Type != gjson.JSON {
		return
	}
	value.ForEach(func(key, inner gjson.Result) bool {
		isName := key.Str == "model" || key.Str == "role" || key.Str == "type"
		if inner.Type != gjson.String || !isName {
			eachString(inner, visit)
		}
		return true
	})
}

var (
	camelPart    = regexp.MustCompile(`[A-Z]?[a-z]+(?:2e)?|[A-Z]+`)
	plainNumber  = regexp.MustCompile(`^\d+$`)
	timeOrStatus = regexp.MustCompile(`^(\d{1,4}(m?s|m\d\d?s)|[45]\d\d)$`)
)

// isErrorWord reports whether a word is on the allowlist, is a time or an HTTP status, or is a name that is made of
// allowed words, such as BadRequestError.
func isErrorWord(w textWord) bool {
	if errorWords[w.lower] || timeOrStatus.MatchString(w.lower) {
		return true
	}
	parts := camelPart.FindAllString(w.text, -1)
	for i := range len(parts) - 1 { // In HTTPError, the last capital begins the next word.
		if last := len(parts[i]) - 1; last > 0 && parts[i] == strings.ToUpper(parts[i]) {
			parts[i+1] = parts[i][last:] + parts[i+1]
			parts[i] = parts[i][:last]
		}
	}
	isUnknown := func(part string) bool { return len(part) < 2 || !errorWords[strings.ToLower(part)] }
	return strings.Join(parts, "") == w.text && !slices.ContainsFunc(parts, isUnknown)
}

// isQuantity reports whether a word is a number that a word nearby shows to be a size, a time or a status.
func isQuantity(words []textWord, i int) bool {
	const reach = 3 // A word that names the quantity is at most this many words away.
	isNumber := func(w textWord) bool { return plainNumber.MatchString(w.text) }
	if !isNumber(words[i]) || len(words[i].text) > maxPlainDigits {
		return false
	}
	for at := max(i-2, 0); at <= i && at+2 < len(words); at++ {
		if isNumber(words[at]) && isNumber(words[at+1]) && isNumber(words[at+2]) { // These may be token ids.
			return false
		}
	}
	nearby := words[max(i-reach, 0):min(i+reach+1, len(words))]
	return slices.ContainsFunc(nearby, func(w textWord) bool { return !w.dropped && quantityWords[w.lower] })
}

// keepOnlyErrorWords drops every word but the allowed words and quantities. It also drops short runs of those that
// follow a dropped word, since they are more likely to be the common words of a prompt.
func keepOnlyErrorWords(words []textWord) {
	for i, w := range words {
		words[i].dropped = w.dropped || !isErrorWord(w) && !isQuantity(words, i)
	}
	for start, end := 0, 0; start < len(words); start = end + 1 {
		end = start
		for end < len(words) && !words[end].dropped {
			end++
		}
		if start > 0 && end-start < phraseWords && !slices.ContainsFunc(words[start:end], isErrorName) {
			dropAll(words[start:end])
		}
	}
}

// isErrorName reports whether a word names a kind of error, such as ValueError, and so is worth keeping alone.
func isErrorName(word textWord) bool {
	return strings.HasSuffix(word.lower, "error") || strings.HasSuffix(word.lower, "timeout")
}

// joinKept returns the text with one omission mark in place of each run of dropped words.
func joinKept(text string, words []textWord) string {
	var kept strings.Builder
	from := 0
	for i, w := range words {
		if !w.dropped {
			continue
		}
		if i == 0 || !words[i-1].dropped {
			kept.WriteString(text[from:w.start] + omission)
		}
		from = w.start + len(w.text)
	}
	return kept.String() + text[from:]
}
