package redact

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// nameKind is what a name in a log says of the value after it.
type nameKind int

const (
	// ordinaryName has a value that stays readable.
	ordinaryName nameKind = iota
	// ambiguousName is one such as "token" or "key", which logs use for other things too.
	ambiguousName
	// secretName is one such as "password" or "api_key".
	secretName
	// headerName has a value of several words, all of them secret.
	headerName
)

var (
	// secretSuffixes make a name secret even as the end of a longer word, as in PGPASSWORD.
	secretSuffixes = strings.Fields(`secret secrets password passwords passwd passphrase passcode credential credentials
		apikey apikeys accesskey secretkey privatekey accountkey authtoken accesstoken apitoken sessionid sessid`)
	// secretWords make a name secret only as a whole word.
	secretWords = setOf(`pw creds psk totp otp jwt bearer`)
	// ambiguousWords are secret after one of the qualifiers, and ambiguous alone.
	ambiguousWords = setOf(`key keys token tokens pass pwd sig signature auth session sid pin salt`)
	qualifiers     = setOf(`api access secret private auth admin master license licence account subscription signing
		encryption client app hf hub bearer refresh session security github modelscope watermark csrf xsrf`)
	// engineWords make a token or a key the engine's own, and no secret, as in eos_token and cache_key.
	engineWords = setOf(`eos bos pad unk sep cls mask stop special image video audio first last next new cached per
		max num cache routing sort primary public state dict missing unexpected forward backward second`)
)

// classifyName says whether the value after a name is secret. The word before the name may qualify it, as in "API key".
func classifyName(name, before string) nameKind {
	words := splitWords(strings.TrimRight(name, "0123456789"))
	// In secret_value and access_key_id, it is the word before the last that counts.
	if n := len(words); n > 1 && (words[n-1] == "value" || words[n-1] == "id" && words[n-2] != "token") {
		if words[n-2] == "session" {
			return ambiguousName
		}
		words = words[:n-1]
	}
	if len(words) == 0 {
		return ordinaryName
	}
	last := words[len(words)-1]
	qualifier := strings.ToLower(before)
	if len(words) > 1 {
		qualifier = words[len(words)-2]
	}
	switch {
	case last == "authorization" || last == "cookie" || last == "cookies":
		return headerName
	case secretWords[last] || hasAnySuffix(last, secretSuffixes):
		return secretName
	case !ambiguousWords[last] || engineWords[qualifier]:
		return ordinaryName
	case qualifiers[qualifier], len(words) > 1 && (last == "pass" || last == "pwd" || last == "signature"):
		return secretName
	}
	return ambiguousName
}

func hasAnySuffix(word string, suffixes []string) bool {
	for _, suffix := range suffixes {
		if strings.HasSuffix(word, suffix) {
			return true
		}
	}
	return false
}

func isNameByte(c byte) bool { return isAlphanumeric(c) || c == '_' || c == '-' || c == '.' }

// findNamed returns the values that follow a name such as api_key.
func findNamed(line string) (secrets []Span) {
	before := ""
	for start := 0; start < len(line); start++ {
		end := start
		for end < len(line) && isNameByte(line[end]) {
			end++
		}
		if end == start {
			continue
		}
		name := line[start:end]
		if kind := classifyName(name, before); kind != ordinaryName {
			value := valueAfter(line, Span{start, end}, kind)
			if value.End == value.Start {
				value = valueAfterRemark(line, end, kind)
			}
			if value.End > value.Start {
				secrets = append(secrets, value)
				end = value.End
			}
		}
		before = name
		start = end
	}
	return secrets
}

var (
	// connector matches what may stand between a name and its value. Its groups are words such as "is set to", and a
	// separator such as = or :.
	connector = regexp.MustCompile(`^(?i)(?:\\*["'])?\]?` +
		`((?: (?:(?:is|was|provided|given|supplied|used|received|found|value|header|set|to)\b|for [\w@.-]+))*)` +
		`\s*(=>|:=|[=:>,]|：|%3D|%20)?\s*(?:\w+\()?(?:[bur]\\*["'])?`)
	// nextField matches the start of another field, which ends a value that has no quotes.
	nextField = regexp.MustCompile(`[,;&][\w.-]+=[^=]`)
	// headerEnd matches where a line goes on after an HTTP header that has no quotes. A semicolon does not end one,
	// since it separates cookies.
	headerEnd = regexp.MustCompile(`\\[rn]|['"](?:\s|$)| #|, [\w-]+: `)
	// scheme matches an authorization scheme with its credentials, such as "Bearer abc".
	scheme = regexp.MustCompile(`^(?i:bearer|basic|token|api-?key|negotiate) +[^\s"',\\]+`)
	// moreValues matches the words up to the next flag or comment.
	moreValues = regexp.MustCompile(`^(?:,? +[^\s#-][^\s,]*)*`)
	// measurement matches a number with an optional unit.
	measurement = regexp.MustCompile(`^-?[\d.,]{1,11}[a-zA-Z%/]{0,2}$`)

	// nonSecretValues are the words that say something about a secret, and are not the secret itself.
	nonSecretValues = setOf(
		`none null nil true false <nil> *** required missing invalid incorrect expired not empty unset
		wrong too expected being no set provided valid disabled enabled needed deprecated failed`,
	)
)

// valueAfter returns the secret that directly follows a name in a line, or an empty span.
func valueAfter(line string, name Span, kind nameKind) Span {
	groups := connector.FindStringSubmatch(line[name.End:min(name.End+maxConnectorSize, len(line))])
	between, words, separator := groups[0], groups[1], groups[2]
	start := name.End + len(strings.TrimRight(between, `\"'`))
	isSeparated := words != "" || separator != "" || strings.ContainsAny(between, " \t")
	if !isSeparated || start == len(line) {
		return Span{}
	}
	// A comma separates a name from its value only in a tuple, and > only in XML.
	isQuotedName := strings.ContainsAny(line[name.End:name.End+1], `\"'`)
	if separator == "," && !isQuotedName || separator == ">" && !strings.HasSuffix(line[:name.Start], "<") {
		return Span{}
	}
	value, isEnclosed := enclosedValue(line, start)
	if !isEnclosed {
		value = unquotedValue(line, start, kind, separator == ">")
	}
	nameText, text := line[name.Start:name.End], line[value.Start:value.End]
	isFlag := nameText[0] == '-'
	isTableCell := kind != ambiguousName && strings.Contains(between, "\t")
	isAssigned := separator != "" || isFlag || isEnclosed || strings.HasSuffix(words, " is") || isTableCell
	switch {
	case nonSecretValues[strings.ToLower(text)], isFlag && strings.HasPrefix(text, "--"):
		return Span{}
	case strings.EqualFold(nameText, "bearer") && !isAmbiguousName(text):
		return value
	case !isAssigned && !looksLikeAKey(firstWord(text)):
		return Span{}
	case kind == ambiguousName && !isAmbiguousValueSecret(nameText, text):
		return Span{}
	}
	if !isEnclosed {
		value.End = endOfLongValue(line, nameText, separator, value.End)
	}
	return value
}

// endOfLongValue returns where an unquoted secret ends, given the end of its first word. A list of keys or
// a passphrase goes on after that.
func endOfLongValue(line, name, separator string, end int) int {
	takesSeveralValues := strings.HasSuffix(name, "keys") || name[0] == '-' && strings.HasSuffix(name, "key")
	if takesSeveralValues {
		end += len(moreValues.FindString(line[end:]))
	}
	mayHaveSpaces := hasAnySuffix(strings.ToLower(name), passphraseNames)
	if mayHaveSpaces && separator == ":" && strings.HasPrefix(line[end:], " ") {
		end += len(cutAt(line[end:], passphraseEnd))
	}
	return end
}

var (
	// passphraseNames are of secrets that people choose, and that may therefore have spaces.
	passphraseNames = strings.Fields(`password passwd passphrase`)
	passphraseEnd   = regexp.MustCompile(`[,;] | [\w.-]+[=:]| [(\[|#]| -+\w|\\[rn]|["'}]|\s*$`)
	// remark is a few words about a secret, between its name and a colon, as in "API key not valid:".
	remark = regexp.MustCompile(
		`^(?i) (?:is|was|has|not|for|of|from|invalid|incorrect|wrong|expired|revoked|rejected|` +
			`refused|denied|unknown|mismatch)(?: [\w@.'"-]+){0,4} ?[:=] *`,
	)
)

// valueAfterRemark returns the secret that follows a name and a remark, or an empty span.
// A reason may stand there too, so the value must look like a key, or be quoted, or be the line's last word.
func valueAfterRemark(line string, nameEnd int, kind nameKind) Span {
	start := nameEnd + len(remark.FindString(line[nameEnd:min(nameEnd+maxConnectorSize, len(line))]))
	if start == nameEnd || start == len(line) {
		return Span{}
	}
	value, isEnclosed := enclosedValue(line, start)
	if !isEnclosed {
		value = unquotedValue(line, start, secretName, false)
	}
	text := line[value.Start:value.End]
	if kind == ambiguousName && (!looksLikeAKey(text) || strings.Contains(text, ".")) {
		return Span{}
	}
	standsAlone := isEnclosed || value.End == len(line)
	if looksLikeAKey(text) || standsAlone && !nonSecretValues[strings.ToLower(text)] && !isPath(text) {
		return value
	}
	return Span{}
}

const (
	// maxConnectorSize is more than any wording between a name and its value takes.
	maxConnectorSize = 80
	// minKeySize tells a key from a short word or code, where its name does not.
	minKeySize = 6
)

// isAmbiguousName reports whether a word is such as the "token:" of "bearer token:".
func isAmbiguousName(word string) bool {
	return ambiguousWords[strings.ToLower(strings.TrimRight(word, ":="))]
}

func firstWord(text string) string {
	word, _, _ := strings.Cut(text, " ")
	return word
}

// looksLikeAKey reports whether a word could be a key: it is long enough, has a digit, and is not a measurement, a path
// or an expression. It decides for a word that only its nearness to a name marks as a secret.
func looksLikeAKey(word string) bool {
	return len(word) >= minKeySize && strings.ContainsAny(word, "0123456789") && !measurement.MatchString(word) &&
		!strings.ContainsAny(word, ":=[(") && !isPath(word) && word[0] < utf8.RuneSelf
}

func isPath(text string) bool { return strings.HasPrefix(text, "/") || strings.HasPrefix(text, "~/") }

// isAmbiguousValueSecret reports whether to mask the value of a name such as "token" or "key". Counts, paths, special
// tokens and the names of tensors stay readable.
func isAmbiguousValueSecret(name, value string) bool {
	name = strings.ToLower(name)
	switch {
	case name == "auth" || name == "pass" || name == "pin":
		return len(value) > 3 && !isPath(value)
	case len(value) < minKeySize || measurement.MatchString(value) || isPath(value) || value[0] == '<':
		return false
	case name == "key" || name == "keys" || strings.HasSuffix(name, "tokens") || strings.Contains(name, "session"):
		return looksLikeAKey(strings.Trim(firstWord(value), `"',`)) && !strings.Contains(value, ".")
	}
	return true
}

// closers gives the character that closes each quote and bracket.
var closers = map[byte]byte{'"': '"', '\'': '\'', '`': '`', '[': ']', '{': '}', '(': ')'}

// enclosedValue returns what is inside the quotes or brackets that open at an offset, if any do. If they never close,
// that is the rest of the line.
func enclosedValue(line string, start int) (inside Span, ok bool) {
	opener := start + len(line[start:]) - len(strings.TrimLeft(line[start:], `\`))
	if opener == len(line) {
		return Span{}, false
	}
	closer, isOpener := closers[line[opener]]
	if !isOpener {
		return Span{}, false
	}
	escapes := opener - start
	depth, backslashes := 0, 0
	for i := opener + 1; i < len(line); i++ {
		switch c := line[i]; {
		case c == '\\':
			backslashes++
			continue
		case c == closer && depth > 0:
			depth--
		case c == closer && backslashes%(2*escapes+2) == escapes: // Each level of escaping doubles the backslashes.
			return Span{opener + 1, i - escapes}, true
		case c == line[opener] && c != closer:
			depth++
		}
		backslashes = 0
	}
	return Span{opener + 1, len(line)}, true
}

// unquotedValue returns the value that begins at an offset: one word, the text of an XML element, or the rest of a
// header.
func unquotedValue(line string, start int, kind nameKind, inXML bool) Span {
	value := line[start:]
	if kind == headerName {
		if credentials := scheme.FindString(value); credentials != "" {
			return Span{start, start + len(credentials)}
		}
		return Span{start, start + len(cutAt(value, headerEnd))}
	}
	ends := " \t"
	if inXML {
		ends = "<"
	}
	if end := strings.IndexAny(value, ends); end >= 0 {
		value = value[:end]
	}
	return Span{start, start + len(strings.TrimRight(cutAt(value, nextField), `,;.)]}"'\`))}
}

// cutAt returns a text up to the first match of a pattern, or all of it.
func cutAt(text string, end *regexp.Regexp) string {
	if at := end.FindStringIndex(text); at != nil {
		return text[:at[0]]
	}
	return text
}
