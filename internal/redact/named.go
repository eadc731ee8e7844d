package redact

import (
	"regexp"
	"strings"
	"unicode/utf8"
)

// nameKind is what a name in a log says of the value after it.
type nameKind int

const (
	ordinaryName nameKind = iota
	// ambiguousName is one such as "token" or "key", which logs use for other things too.
	ambiguousName
	secretName
	// headerName has a value of several words, all of them secret.
	headerName
)

var (
	secretEndings = strings.Fields(`secret secrets password passwords passwd passphrase passcode credential credentials
		apikey apikeys accesskey secretkey privatekey accountkey authtoken accesstoken apitoken sessionid sessid`)
	secretWords = setOf(`pw creds psk totp otp jwt bearer`)
	// These are secret after a qualifier or at the end of a longer name, and ambiguous alone.
	ambiguousWords = setOf(`key keys token tokens pass pwd sig signature auth session sid pin salt`)
	qualifiers     = setOf(`api access secret private auth admin master license licence account subscription signing
		encryption client app hf hub bearer refresh session security github modelscope watermark csrf xsrf`)
	// These make a token or a key one of the engine's, as in eos_token and cache_key.
	engineWords = setOf(`eos bos pad unk sep cls mask stop special image video audio first last next new cached per
		max num cache routing sort primary public state dict missing unexpected forward backward second`)
)

// kindOf judges a name. The word before it may qualify it, as in "API key".
func kindOf(name, before string) nameKind {
	words := wordsOf(strings.TrimRight(name, "0123456789"))
	if n := len(words); n > 1 && (words[n-1] == "value" || words[n-1] == "id" && words[n-2] != "token") {
		if words[n-2] == "session" {
			return ambiguousName
		}
		words = words[:n-1]
	}
	if len(words) == 0 {
		return ordinaryName
	}
	last, qualifier := words[len(words)-1], strings.ToLower(before)
	if len(words) > 1 {
		qualifier = words[len(words)-2]
	}
	switch {
	case last == "authorization" || last == "cookie" || last == "cookies":
		return headerName
	case secretWords[last] || hasAnySuffix(last, secretEndings):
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
		if kind := kindOf(name, before); kind != ordinaryName {
			value := valueAfter(line, Span{start, end}, kind)
			if value.End == value.Start {
				value = valueAfterRemark(line, end, kind)
			}
			if value.End > value.Start {
				secrets = append(secrets, value)
				end = value.End
			}
		}
		before, start = name, end
	}
	return secrets
}

var (
	// connector is what may stand between a name and its value. Its groups are the words, and the sign.
	connector = regexp.MustCompile(`^(?i)(?:\\*["'])?\]?` +
		`((?: (?:(?:is|was|provided|given|supplied|used|received|found|value|header|set|to)\b|for [\w@.-]+))*)` +
		`\s*(=>|:=|[=:>,]|：|%3D|%20)?\s*(?:\w+\()?(?:[bur]\\*["'])?`)
	// nextField ends a value that has no quotes.
	nextField = regexp.MustCompile(`[,;&][\w.-]+=[^=]`)
	// headerEnd is where a line goes on after a header that has no quotes. Cookies are parted by semicolons.
	headerEnd     = regexp.MustCompile(`\\[rn]|['"](?:\s|$)| #|, [\w-]+: `)
	scheme        = regexp.MustCompile(`^(?i:bearer|basic|token|api-?key|negotiate) +[^\s"',\\]+`)
	furtherValues = regexp.MustCompile(`^(?:,? +[^\s#-][^\s,]*)*`)
	measurement   = regexp.MustCompile(`^-?[\d.,]{1,11}[a-zA-Z%/]{0,2}$`)

	noValues = setOf(`none null nil true false <nil> *** required missing invalid incorrect expired not empty unset
		wrong too expected being no set provided valid disabled enabled needed deprecated failed`)
)

// valueAfter returns the secret that follows a name, or an empty span.
func valueAfter(line string, name Span, kind nameKind) Span {
	found := connector.FindStringSubmatch(line[name.End:min(name.End+maxConnector, len(line))])
	start := name.End + len(strings.TrimRight(found[0], `\"'`))
	if found[1]+found[2] == "" && !strings.ContainsAny(found[0], " \t") || start == len(line) {
		return Span{}
	}
	isFlag, isQuotedName := line[name.Start] == '-', strings.ContainsAny(line[name.End:name.End+1], `\"'`)
	if found[2] == "," && !isQuotedName || found[2] == ">" && !strings.HasSuffix(line[:name.Start], "<") {
		return Span{}
	}
	value, isEnclosed := enclosed(line, start)
	if !isEnclosed {
		value = bareValue(line, start, kind, found[2] == ">")
	}
	text := line[value.Start:value.End]
	isAssigned := found[2] != "" || isFlag || isEnclosed || strings.HasSuffix(found[1], " is") ||
		kind != ambiguousName && strings.Contains(found[0], "\t")
	switch {
	case noValues[strings.ToLower(text)], isFlag && strings.HasPrefix(text, "--"):
		return Span{}
	case strings.EqualFold(line[name.Start:name.End], "bearer") && !isAmbiguousName(text):
		return value
	case !isAssigned && !looksLikeAKey(firstWord(text)):
		return Span{}
	case kind == ambiguousName && !isAmbiguousValueSecret(line[name.Start:name.End], text):
		return Span{}
	}
	takesSeveral := strings.HasSuffix(line[:name.End], "keys") || isFlag && strings.HasSuffix(line[:name.End], "key")
	if takesSeveral && !isEnclosed {
		value.End += len(furtherValues.FindString(line[value.End:]))
	}
	mayHaveSpaces := hasAnySuffix(strings.ToLower(line[name.Start:name.End]), passphraseNames)
	if mayHaveSpaces && !isEnclosed && found[2] == ":" && strings.HasPrefix(line[value.End:], " ") {
		value.End += len(cutAt(line[value.End:], passphraseEnd))
	}
	return value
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
	start := nameEnd + len(remark.FindString(line[nameEnd:min(nameEnd+maxConnector, len(line))]))
	if start == nameEnd || start == len(line) {
		return Span{}
	}
	value, isEnclosed := enclosed(line, start)
	if !isEnclosed {
		value = bareValue(line, start, secretName, false)
	}
	text := line[value.Start:value.End]
	if kind == ambiguousName && (!looksLikeAKey(text) || strings.Contains(text, ".")) {
		return Span{}
	}
	standsAlone := isEnclosed || value.End == len(line)
	if looksLikeAKey(text) || standsAlone && !noValues[strings.ToLower(text)] && !isPath(text) {
		return value
	}
	return Span{}
}

const (
	// maxConnector is more than any wording between a name and its value takes.
	maxConnector = 80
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

// looksLikeAKey is for a word that nothing but its nearness to a name marks as a secret.
func looksLikeAKey(word string) bool {
	return len(word) >= minKeySize && strings.ContainsAny(word, "0123456789") && !measurement.MatchString(word) &&
		!strings.ContainsAny(word, ":=[(") && !isPath(word) && word[0] < utf8.RuneSelf
}

func isPath(text string) bool { return strings.HasPrefix(text, "/") || strings.HasPrefix(text, "~/") }

// isAmbiguousValueSecret leaves counts, paths, special tokens and the names of tensors readable.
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

// enclosed returns what is inside the quotes or brackets that open at an offset.
func enclosed(line string, start int) (inside Span, ok bool) {
	opener := start + len(line[start:]) - len(strings.TrimLeft(line[start:], `\`))
	if opener == len(line) {
		return Span{}, false
	}
	kind := strings.IndexByte("\"'`[{(", line[opener])
	if kind < 0 {
		return Span{}, false
	}
	closer, escapes := "\"'`]})"[kind], opener-start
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

// bareValue returns the value without quotes that begins at an offset.
func bareValue(line string, start int, kind nameKind, inXML bool) Span {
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

func cutAt(text string, end *regexp.Regexp) string {
	if at := end.FindStringIndex(text); at != nil {
		return text[:at[0]]
	}
	return text
}
