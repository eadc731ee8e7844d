package redact

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// setting is the name of a flag, an environment variable, or a member of a group of settings such as
// --speculative-config.
type setting struct {
	// words holds the words of its own name, without those of its group.
	words []string
	// inGroup is set for a member of one of the engines' groups of settings.
	inGroup bool
	// secret is set if its name, or its group's, suggests a secret.
	secret bool
}

// settingNamed parses a name, given without its leading dashes. vLLM writes a group's member as group.member.
func settingNamed(name string) setting {
	parts := strings.Split(name, ".")
	s := setting{}.member(parts[0])
	for _, part := range parts[1:] {
		s = s.member(part)
	}
	return s
}

// member returns the setting with a name inside this one.
func (s setting) member(name string) setting {
	words := splitWords(name)
	return setting{
		words:   words,
		inGroup: s.isGroup(),
		secret:  s.secret || suggestsSecret(words) && !isTextSetting(words),
	}
}

// name returns the setting's name in the form that knownsettings.go uses.
func (s setting) name() string { return strings.Join(s.words, "-") }

// isGroup reports whether the setting's value holds further settings, as JSON or as name=value pairs.
func (s setting) isGroup() bool { return !s.secret && (s.inGroup || isGroupSetting(s.words)) }

// takesSafeText reports whether the setting is known to take text that is no secret, such as a name or a path.
func (s setting) takesSafeText() bool {
	return !s.secret && (isTextSetting(s.words) || s.inGroup && memberSettings[s.name()])
}

var (
	// numericValue matches counts, sizes and durations, and lists and ranges of them. A longer run of digits may be a
	// key.
	numericValue = regexp.MustCompile(`^[-+\[]?(?:(?:\d{1,9}(?:\.\d{1,17})?|\.\d{1,17})(?:[eE][-+]?\d{1,2})?` +
		`(?:[kKmMgGtT](?:i?B)?|[num]?s|h|%|m\d{1,2}s)?(?:, ?|\]?$))+$|^\d{1,3}-\d{1,3}(?:,\d{1,3}(?:-\d{1,3})?)*$`)
	longNumber = regexp.MustCompile(`^\d{1,20}$`)
	// quantityWords are the words in the name of a setting whose number may be long.
	quantityWords = setOf(`bytes size memory seed timeout len length tokens max`)
	keywordValues = setOf(`true false none null auto on off yes no inf`)

	plainText = regexp.MustCompile(`^[\pL\pN_./:,+~*%\[\]-]*$`)
	plainName = regexp.MustCompile(`^[A-Za-z_][\w.+-]{0,79}$`)
	// tuningValue allows for the lists of NCCL, such as ^lo,docker0 and allreduce:ring;broadcast:tree.
	tuningValue = regexp.MustCompile(`^[\w.,:;^+|-]+$`)
	urlScheme   = regexp.MustCompile(`^[a-z][a-z0-9+]*://`)
)

// isSafeNumber reports whether a value is a number that may be shown for this setting.
func (s setting) isSafeNumber(value string) bool {
	isQuantity := slices.ContainsFunc(s.words, func(word string) bool { return quantityWords[word] })
	return !s.secret && (numericValue.MatchString(value) || isQuantity && longNumber.MatchString(value))
}

// mask returns as much of the setting's value as is known to be safe.
func (s setting) mask(value string) string {
	lower := strings.ToLower(value)
	switch {
	case value == "", lower == "true", lower == "false":
		return value
	case keywordValues[lower] && !s.secret, s.isSafeNumber(value):
		return value
	case !s.secret && tuningVariables[s.name()] && tuningValue.MatchString(value):
		return Mask(value, 0, len(value))
	case s.isGroup() && strings.ContainsAny(value[:1], "{[") && gjson.Valid(value):
		return s.maskJSON(gjson.Parse(value), 0)
	case s.isGroup() && strings.Contains(value, "=") && !strings.ContainsAny(value, "{?"):
		return s.maskPairs(value)
	case s.takesSafeText(), s.isGroup() && !s.inGroup && isFileName(value):
		return maskText(value)
	}
	return Masked
}

// isFileName reports whether a value names a file of settings.
func isFileName(value string) bool {
	return hasAnySuffix(value, []string{".json", ".yaml", ".yml", ".toml"})
}

// maskPairs masks each value in a list of pairs, such as image=4,video=1 or an adapter's name=path.
func (s setting) maskPairs(value string) string {
	pairs := strings.Split(value, ",")
	for i, pair := range pairs {
		name, value, isPair := strings.Cut(pair, "=")
		switch {
		case !isPair || !isSafeName(name):
			pairs[i] = Masked
		case s.takesSafeText() && !s.member(name).secret:
			pairs[i] = name + "=" + maskText(value)
		default:
			pairs[i] = name + "=" + s.member(name).mask(value)
		}
	}
	return strings.Join(pairs, ",")
}

// maskJSON returns a JSON value with the names of its members kept, and each value masked or kept according to its
// name.
func (s setting) maskJSON(value gjson.Result, depth int) string {
	const maxDepth = 16 // The engines' settings go 4 deep, and each level reads its text again.
	switch {
	case value.IsBool() || value.Type == gjson.Null || value.Type == gjson.Number && s.isSafeNumber(value.Raw):
		return value.Raw
	case value.Type == gjson.String:
		return strconv.Quote(s.mask(value.Str))
	case value.Type != gjson.JSON || s.secret || depth == maxDepth:
		return strconv.Quote(Masked)
	}
	var parts []string
	for name, inner := range value.ForEach {
		switch {
		case value.IsArray():
			parts = append(parts, s.maskJSON(inner, depth+1))
		case isSafeName(name.Str):
			parts = append(parts, strconv.Quote(name.Str)+":"+s.member(name.Str).maskJSON(inner, depth+1))
		default:
			parts = append(parts, strconv.Quote(Masked)+":"+strconv.Quote(Masked))
		}
	}
	if value.IsArray() {
		return "[" + strings.Join(parts, ",") + "]"
	}
	return "{" + strings.Join(parts, ",") + "}"
}

// isSafeName reports whether a text that stands where a name should is really a name, and not a key.
func isSafeName(name string) bool {
	return plainName.MatchString(name) && len(findByPattern(name)) == 0
}

// maskText keeps a name, a path or an address, but masks the user, the password and the query that an address may have.
// It masks all of any other text.
func maskText(value string) string {
	scheme := urlScheme.FindString(value)
	rest := value[len(scheme):]
	var user, query string
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		if strings.ContainsAny(rest[:at], "?#") { // The @ is in either a password or a query.
			return scheme + Masked
		}
		user = Masked + "@"
		rest = rest[at+1:]
	}
	if at := strings.IndexAny(rest, "?#;"); at >= 0 {
		query = rest[at:at+1] + Masked
		rest = rest[:at]
	}
	if !plainText.MatchString(rest) {
		return Masked
	}
	rest = maskURLPath(scheme, rest)
	return scheme + user + Mask(rest, 0, len(rest)) + query
}

var (
	// In these schemes, and on these hosts, a path names a file or a model.
	fileSchemes = setOf(`file:// s3:// gs:// az:// oss:// hdfs:// hf:// oci:// ipc:// unix://`)
	modelHubs   = setOf(`huggingface.co hf.co modelscope.cn`)
	// routeWords are in the paths of the APIs that the engines call.
	routeWords  = setOf(`api otlp traces metrics logs health models chat completions generate encode`)
	hostAndPort = regexp.MustCompile(`^[\w.\[\]:-]+:\d+$`)
)

// maskURLPath keeps only the known parts of the path after a host, since a webhook or a collector has its key there.
func maskURLPath(scheme, address string) string {
	const maxShortSegmentSize = 2 // This keeps a version such as v1, and a database's number.
	parts := strings.Split(address, "/")
	if fileSchemes[scheme] || modelHubs[parts[0]] || scheme == "" && !hostAndPort.MatchString(parts[0]) {
		return address
	}
	for i, part := range parts[1:] {
		if len(part) > maxShortSegmentSize && !routeWords[part] {
			parts[i+1] = Masked
		}
	}
	return strings.Join(parts, "/")
}
