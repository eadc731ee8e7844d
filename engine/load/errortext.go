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
	// maxErrorText is how much of a reply's text is examined.
	maxErrorText = 4 * maxKeptBody
	// phraseWords words in a row that are also in the request or the answer are a copy, and not chance.
	phraseWords = 3
	// secretFragmentLength characters in a row that are also in a key are a copy, and not chance.
	secretFragmentLength = 6
	// maxPlainDigits digits are enough for a count of tokens. A longer number may identify a person or an account.
	maxPlainDigits = 8
	omission       = "…"
)

//go:embed errorwords.txt
var errorWordList string

var (
	errorWords = setOf(strings.Fields(errorWordList))
	// A number beside one of these is a size, a time or a status.
	quantityWords = setOf(strings.Fields(`token tokens length len limit max maximum context size bytes
		kib mib gib kb mb gb ms seconds after status http line column char requested got most least than
		messages completion prompt timeout`))
)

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
		const maxDepth, maxParts = 6, 8
		if value.Type == gjson.String && value.Str != "" {
			messages = append(messages, value.Str)
		}
		if value.Type != gjson.JSON || depth > maxDepth {
			return
		}
		value.ForEach(func(key, inner gjson.Result) bool {
			switch strings.ToLower(key.Str) {
			case "":
				visit(inner, depth+1)
			case "error", "errors", "detail", "message", "msg",
				"err_msg", "error_msg", "error_message", "reason", "title":
				// A chat's message, as Ollama streams it, is an object with no such field.
				visit(inner, depth+1)
			case "type", "error_type", "err_type", "code", "error_code", "status", "param":
				if label := inner.String(); inner.Type != gjson.JSON && label != "" && !slices.Contains(labels, label) {
					labels = append(labels, label)
				}
			}
			return len(messages) < maxParts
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

// privateContent is what a failure's text must not repeat.
type privateContent struct {
	request []byte
	answers []string
	// allowlistOnly keeps only the words of errorwords.txt.
	allowlistOnly bool
}

// sanitizeErrorText returns what may be kept of a server's text.
func (c *client) sanitizeErrorText(text string, p privateContent) string {
	text = strings.TrimSpace(text)
	if isJSON(text) {
		text = errorFields(gjson.Parse(text))
	}
	text = c.maskSecrets(unescape(c.maskSecrets(text[:min(len(text), maxErrorText)])))
	text = strings.ToValidUTF8(text, "\ufffd")
	words := splitWords(text)
	c.dropSecretFragments(words)
	dropCopiedText(words, p)
	if p.allowlistOnly {
		keepOnlyErrorWords(words)
	}
	text = joinKept(text, words)
	if c.MaskSecrets != nil {
		text = c.MaskSecrets(text)
	}
	return strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), maxKeptBody)]), "")
}

var jsonStart = regexp.MustCompile(`^(\[\s*)?\{\s*["}]`)

// isJSON also holds for JSON that was cut short.
func isJSON(text string) bool { return jsonStart.MatchString(text) }

var escape = regexp.MustCompile(`\\+(?:u[[:xdigit:]]{4}|x[[:xdigit:]]{2}|[nrt"'/])|%[[:xdigit:]]{2}`)

// unescape undoes the escapes of JSON, Python, URLs and HTML, so that words can be recognised.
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

func (c *client) maskSecrets(text string) string {
	for _, key := range c.secrets() {
		text = strings.ReplaceAll(text, key, "***")
	}
	return text
}

// dropSecretFragments drops words that hold part of a key, as it is or in hexadecimal or Base64.
func (c *client) dropSecretFragments(words []textWord) {
	for _, key := range c.secrets() {
		forms := []string{key, hex.EncodeToString([]byte(key))}
		for _, shift := range []string{"", " ", "  "} { // Base64 depends on where the key begins.
			forms = append(forms, base64.StdEncoding.EncodeToString([]byte(shift+key)))
		}
		all, plain := strings.ToLower(strings.Join(forms, " ")), strings.ToLower(key)
		for i, w := range words {
			// A server that abbreviates a key shows a few characters from each end.
			copied := len(w.lower) > 1 && strings.Contains(plain, w.lower) ||
				len(w.lower) > 3 && strings.Contains(all, w.lower)
			for at := 0; at+secretFragmentLength <= len(w.lower) && !copied; at++ {
				copied = strings.Contains(all, w.lower[at:at+secretFragmentLength])
			}
			words[i].dropped = w.dropped || copied && !errorWords[w.lower]
		}
	}
}

// dropCopiedText drops the phrases that are also in the request or the answer, and their words that errors do not use.
func dropCopiedText(words []textWord, p privateContent) {
	places := map[string][]int{}
	for i, w := range words {
		places[w.lower] = append(places[w.lower], i)
	}
	dropCopiesOf := func(source string) {
		var sent []string
		source = strings.ToLower(source)
		eachWord(source, func(start, end int) { sent = append(sent, source[start:end]) })
		length := min(phraseWords, len(sent))
		for at, first := range sent {
			for _, i := range places[first] {
				words[i].dropped = words[i].dropped || !errorWords[first] && len(first) > 2
				isPhrase := at+length <= len(sent) && i+length <= len(words) &&
					slices.EqualFunc(words[i:i+length], sent[at:at+length],
						func(w textWord, s string) bool { return w.lower == s })
				for n := 0; isPhrase && n < length; n++ {
					words[i+n].dropped = true
				}
			}
		}
	}
	eachString(gjson.ParseBytes(p.request), dropCopiesOf)
	for _, answer := range p.answers {
		dropCopiesOf(answer)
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
		if inner.Type != gjson.String || key.Str != "model" && key.Str != "role" && key.Str != "type" {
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

// isErrorWord also accepts a name that is made of such words, such as BadRequestError.
func isErrorWord(w textWord) bool {
	if errorWords[w.lower] || timeOrStatus.MatchString(w.lower) {
		return true
	}
	parts := camelPart.FindAllString(w.text, -1)
	for i := range len(parts) - 1 { // In HTTPError, the last capital begins the next word.
		if last := len(parts[i]) - 1; last > 0 && parts[i] == strings.ToUpper(parts[i]) {
			parts[i], parts[i+1] = parts[i][:last], parts[i][last:]+parts[i+1]
		}
	}
	isUnknown := func(part string) bool { return len(part) < 2 || !errorWords[strings.ToLower(part)] }
	return strings.Join(parts, "") == w.text && !slices.ContainsFunc(parts, isUnknown)
}

// isQuantity reports whether a word is a number that a word nearby shows to be a size, a time or a status.
func isQuantity(words []textWord, i int) bool {
	const reach = 3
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

// keepOnlyErrorWords keeps only the words that errors use. It also drops short runs of those
// among dropped words, since they are more likely the common words of a prompt.
func keepOnlyErrorWords(words []textWord) {
	for i, w := range words {
		words[i].dropped = w.dropped || !isErrorWord(w) && !isQuantity(words, i)
	}
	for start, end := 0, 0; start < len(words); start = end + 1 {
		end = start
		for end < len(words) && !words[end].dropped {
			end++
		}
		isName := func(w textWord) bool {
			return strings.HasSuffix(w.lower, "error") || strings.HasSuffix(w.lower, "timeout")
		}
		if start > 0 && end-start < phraseWords && !slices.ContainsFunc(words[start:end], isName) {
			for i := start; i < end; i++ {
				words[i].dropped = true
			}
		}
	}
}

// joinKept puts one omission in the place of each run of dropped words.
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
