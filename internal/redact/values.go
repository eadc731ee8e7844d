package redact

import (
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// setting is a flag, a variable, or a member of a group of settings.
type setting struct {
	words []string // of its own name, without its group's
	// inGroup is set for a member of one of the engines' groups of settings.
	inGroup bool
	// secret is set if its name, or its group's, suggests a secret.
	secret bool
}

// settingNamed takes a name without dashes in front. vLLM writes a group's member as group.member.
func settingNamed(name string) setting {
	parts := strings.Split(name, ".")
	s := setting{}.member(parts[0])
	for _, part := range parts[1:] {
		s = s.member(part)
	}
	return s
}

func (s setting) member(name string) setting {
	words := wordsOf(name)
	return setting{
		words:   words,
		inGroup: s.isGroup(),
		secret:  s.secret || suggestsSecret(words) && !isTextSetting(words),
	}
}

func (s setting) name() string { return strings.Join(s.words, "-") }

func (s setting) isGroup() bool { return !s.secret && (s.inGroup || isGroupSetting(s.words)) }

func (s setting) takesText() bool {
	return !s.secret && (isTextSetting(s.words) || s.inGroup && memberSettings[s.name()])
}

var (
	// numbers matches counts, sizes, durations, and lists and ranges of them. A longer run of digits may be a key.
	numbers = regexp.MustCompile(`^[-+\[]?(?:(?:\d{1,9}(?:\.\d{1,17})?|\.\d{1,17})(?:[eE][-+]?\d{1,2})?` +
		`(?:[kKmMgGtT](?:i?B)?|[num]?s|h|%|m\d{1,2}s)?(?:, ?|\]?$))+$|^\d{1,3}-\d{1,3}(?:,\d{1,3}(?:-\d{1,3})?)*$`)
	longNumber = regexp.MustCompile(`^\d{1,20}$`)
	// quantities are the words in the name of a setting whose number may be long.
	quantities = setOf(`bytes size memory seed timeout len length tokens max`)
	constants  = setOf(`true false none null auto on off yes no inf`)

	plainText = regexp.MustCompile(`^[\pL\pN_./:,+~*%\[\]-]*$`)
	plainName = regexp.MustCompile(`^[A-Za-z_][\w.+-]{0,79}$`)
	// tuningValue allows for the lists of NCCL, such as ^lo,docker0 and allreduce:ring;broadcast:tree.
	tuningValue = regexp.MustCompile(`^[\w.,:;^+|-]+$`)
	urlScheme   = regexp.MustCompile(`^[a-z][a-z0-9+]*://`)
)

func (s setting) keepsNumber(value string) bool {
	isQuantity := slices.ContainsFunc(s.words, func(word string) bool { return quantities[word] })
	return !s.secret && (numbers.MatchString(value) || isQuantity && longNumber.MatchString(value))
}

// mask returns as much of the setting's value as is known to be safe.
func (s setting) mask(value string) string {
	lower := strings.ToLower(value)
	switch {
	case value == "", lower == "true", lower == "false", constants[lower] && !s.secret, s.keepsNumber(value):
		return value
	case !s.secret && tuningVariables[s.name()] && tuningValue.MatchString(value):
		return Mask(value, 0, len(value))
	case s.isGroup() && strings.ContainsAny(value[:1], "{[") && gjson.Valid(value):
		return s.maskJSON(gjson.Parse(value), 0)
	case s.isGroup() && strings.Contains(value, "=") && !strings.ContainsAny(value, "{?"):
		return s.maskPairs(value)
	case s.takesText(), s.isGroup() && !s.inGroup && isFileName(value):
		return maskText(value)
	}
	return Masked
}

func isFileName(value string) bool {
	return hasAnySuffix(value, []string{".json", ".yaml", ".yml", ".toml"})
}

// maskPairs is for a value such as image=4,video=1, or an adapter's name=path.
func (s setting) maskPairs(value string) string {
	pairs := strings.Split(value, ",")
	for i, pair := range pairs {
		name, value, isPair := strings.Cut(pair, "=")
		switch {
		case !isPair || !isSafeName(name):
			pairs[i] = Masked
		case s.takesText() && !s.member(name).secret:
			pairs[i] = name + "=" + maskText(value)
		default:
			pairs[i] = name + "=" + s.member(name).mask(value)
		}
	}
	return strings.Join(pairs, ",")
}

// maskJSON keeps the names of an object's members, and judges each value by its name.
func (s setting) maskJSON(value gjson.Result, depth int) string {
	const maxDepth = 16 // The engines' settings go 4 deep, and each level reads its text again.
	switch {
	case value.IsBool() || value.Type == gjson.Null || value.Type == gjson.Number && s.keepsNumber(value.Raw):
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

// isSafeName reports whether text in the place of a name is one, and not a key.
func isSafeName(name string) bool { return plainName.MatchString(name) && len(findShaped(name)) == 0 }

// maskText keeps a name, a path or an address, without the user, password and query that an address may have.
func maskText(value string) string {
	scheme := urlScheme.FindString(value)
	rest, user, query := value[len(scheme):], "", ""
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		if strings.ContainsAny(rest[:at], "?#") { // The @ is in either a password or a query.
			return scheme + Masked
		}
		user, rest = Masked+"@", rest[at+1:]
	}
	if at := strings.IndexAny(rest, "?#;"); at >= 0 {
		rest, query = rest[:at], rest[at:at+1]+Masked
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
	const maxShortPart = 2 // This keeps a version such as v1, and a database's number.
	parts := strings.Split(address, "/")
	if fileSchemes[scheme] || modelHubs[parts[0]] || scheme == "" && !hostAndPort.MatchString(parts[0]) {
		return address
	}
	for i, part := range parts[1:] {
		if len(part) > maxShortPart && !routeWords[part] {
			parts[i+1] = Masked
		}
	}
	return strings.Join(parts, "/")
}
