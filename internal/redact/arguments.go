package redact

import (
	"path"
	"regexp"
	"strings"
)

// Arguments returns a command line that is safe to share. It keeps the program, every flag's name, and a value only
// where that is known to be safe: a number, a boolean, or one of the engines' own settings. All else becomes ***.
// Masking the result again does not change it.
func Arguments(arguments []string) []string {
	if len(arguments) == 0 {
		return nil
	}
	m := argumentMasker{program: path.Base(arguments[0]), previous: arguments[0]}
	safe := []string{maskProgram(arguments[0])}
	for _, argument := range arguments[1:] {
		safe = append(safe, m.next(argument))
	}
	return safe
}

// maskProgram masks the first argument. A process may have written a title, or its whole command line, over that.
func maskProgram(program string) string {
	words := shellWord.FindAllString(program, 2)
	if len(words) < 2 {
		return maskText(program)
	}
	_, rest, _ := strings.Cut(program, words[0])
	m := argumentMasker{program: path.Base(words[0]), previous: words[0], inScript: true}
	return maskText(words[0]) + m.maskScript(rest)
}

// argumentMasker masks a command line one argument at a time. It remembers enough of the earlier arguments to know what
// each is.
type argumentMasker struct {
	// program is the base name of the latest program, and previous is the previous argument.
	program, previous string
	// flag is the latest flag, until an argument comes that is not one of its values.
	flag *setting
	// values is how many values the flag has had.
	values int
	// inScript is set while the arguments are the words of a shell script.
	inScript bool
}

var (
	// goFlag is a long flag with one dash, as Go programs take. One that begins with -p may be a password.
	goFlag             = regexp.MustCompile(`^-[a-oq-z][a-z]*(?:[-_.][a-z]+)+(?:=|$)`)
	variableAssignment = regexp.MustCompile(`^([A-Z_][A-Z0-9_]*|[a-z]+(?:[_.][a-z]+)+)=([^=].*)$`)
	python             = regexp.MustCompile(`^python[\d.]*$`)
	// commandFlag is a shell's -c, alone or after other letters.
	commandFlag = regexp.MustCompile(`^-[eilux]*c$`)
)

// next returns the masked form of the next argument.
func (m *argumentMasker) next(argument string) string {
	safe := m.mask(argument)
	m.previous = argument
	return safe
}

// mask decides whether an argument is a script, a flag, a flag's value or positional, and masks it as such.
func (m *argumentMasker) mask(argument string) string {
	switch {
	case argument == "": // A title leaves empty arguments after it.
		return ""
	case shells[m.program] && commandFlag.MatchString(argument), argument == "--":
		m.flag = nil
		return argument
	case shells[m.program] && commandFlag.MatchString(m.previous) && !m.inScript:
		script := argumentMasker{inScript: true}
		return script.maskScript(argument)
	case m.isFlag(argument):
		return m.maskFlag(argument)
	case m.flag != nil && m.values == 0:
		m.values++
		return m.maskFirstValue(argument)
	case m.flag != nil && m.flag.secret:
		return Masked
	case m.flag != nil && m.continuesList(argument):
		return m.flag.mask(argument)
	}
	m.flag = nil
	return m.maskPositional(argument)
}

// isFlag reports whether an argument is a flag, and not a negative number or a secret that begins with a dash.
func (m *argumentMasker) isFlag(argument string) bool {
	if len(argument) < 2 || argument[0] != '-' || isDigit(argument[1]) || argument[1] == '.' {
		return false
	}
	if m.flag == nil || !m.flag.secret || m.values > 0 {
		return true
	}
	name, _, _ := strings.Cut(strings.TrimLeft(argument, "-"), "=")
	return isKnownFlag(name) || m.flag.mayTakeNoValue() && strings.HasPrefix(argument, "--")
}

// booleanFlagVerbs begin the name of a flag that takes no value, such as --trust-remote-code.
var booleanFlagVerbs = setOf(`enable disable no use allow trust skip require`)

// mayTakeNoValue reports whether a flag with a secret-sounding name may stand alone, so that the next argument may be
// another flag.
func (s setting) mayTakeNoValue() bool {
	return len(s.words) == 0 || booleanFlagVerbs[s.words[0]] || s.name() == "hf-token" || s.name() == "auth"
}

// isKnownFlag reports whether a name, without its dashes, is in any of our lists of flags.
func isKnownFlag(name string) bool {
	group, _, _ := strings.Cut(name, ".")
	return shortFlags[group] || textSettings[name] || secretAtEnd[name] || alwaysSecret[name] || commonFlags[name]
}

// commonFlags have one word, which could otherwise be a password that begins with a dash.
var commonFlags = setOf(`port seed nnodes layers experts rails headless verbose debug help password secret`)

// maskFlag masks an argument of the form --name or --name=value, and makes it the current flag.
func (m *argumentMasker) maskFlag(argument string) string {
	flag, value, hasValue := strings.Cut(argument, "=")
	name := strings.TrimLeft(flag, "-")
	s := settingNamed(name)
	m.flag = &s
	m.values = 0
	isShort := flag[1:] == name
	if isShort && !isKnownFlag(name) {
		if len(name) > 1 && !goFlag.MatchString(argument) { // The value is joined to it, as in -pVALUE.
			m.flag = nil
			return maskJoinedValue(argument)
		}
		// One letter does not say what its value is, and -p is as often a password as a port.
		s.secret = s.secret || len(name) == 1
	}
	if !isSafeName(name) {
		m.flag = nil
		return "--" + Masked
	}
	if !hasValue {
		if len(name) == 1 && s.secret {
			m.flag = nil // What follows is judged as a positional argument, which keeps no number.
		}
		return flag
	}
	m.values++
	return flag + "=" + s.mask(value)
}

// maskJoinedValue masks a one-letter flag with its value joined to it: -pVALUE becomes -p***.
func maskJoinedValue(argument string) string {
	if !isAlphanumeric(argument[1]) {
		return "-" + Masked
	}
	return argument[:2] + Masked
}

// maskFirstValue masks the argument that directly follows the current flag.
func (m *argumentMasker) maskFirstValue(argument string) string {
	safe := m.flag.mask(argument)
	if safe != Masked || m.flag.secret {
		return safe
	}
	// The flag may take no value, and this be the next part of the command.
	return m.maskPositional(argument)
}

// continuesList reports whether an argument is a further value of the current flag.
func (m *argumentMasker) continuesList(argument string) bool {
	return listSettings[m.flag.name()] || numericValue.MatchString(m.previous) && numericValue.MatchString(argument)
}

// maskPositional masks an argument that belongs to no flag. It keeps only those that say what runs: programs, a script
// or module, the model, and the names of environment variables.
func (m *argumentMasker) maskPositional(argument string) string {
	name := path.Base(argument)
	isLauncher := python.MatchString(m.program) || m.program == "torchrun"
	if groups := variableAssignment.FindStringSubmatch(argument); groups != nil && isSafeName(groups[1]) {
		return groups[1] + "=" + settingNamed(groups[1]).mask(groups[2])
	}
	switch {
	case m.isModelArgument(argument), argument == "serve":
	case programs[name] || shells[name] || python.MatchString(name):
		m.program = name
	case isLauncher && m.previous == "-m":
		m.program, _, _ = strings.Cut(argument, ".")
	case isLauncher && strings.HasSuffix(name, ".py"), shells[m.program] && strings.HasSuffix(name, ".sh"):
		m.program = name
	default:
		return Masked
	}
	return maskText(argument)
}

// isModelArgument reports whether a positional argument stands where an engine takes its model.
func (m *argumentMasker) isModelArgument(argument string) bool {
	switch m.previous {
	case "serve":
		return m.program == "vllm" || m.program == "sglang" || m.program == "trtllm-serve"
	case "trtllm-serve":
		return argument != "serve"
	case "-m":
		return m.program == "llama-server"
	}
	return false
}

// shellWord matches a word of a script with its quotes, or an operator.
var shellWord = regexp.MustCompile(`(?s)(?:[^\s"'\\;&|]|\\[^\n]|"(?:[^"\\]|\\.)*"?|'[^']*'?)+|[;&|]+|\\?\n`)

// maskScript masks the commands in a shell script, such as the argument after sh -c.
func (m *argumentMasker) maskScript(script string) string {
	return shellWord.ReplaceAllStringFunc(script, func(word string) string {
		switch {
		case word == "\\\n":
			return word
		case strings.ContainsAny(word[:1], ";&|\n"):
			*m = argumentMasker{inScript: true}
			return word
		}
		plain := removeShellQuotes(word)
		safe := m.next(plain)
		switch {
		case safe == plain:
			return word
		case strings.ContainsAny(safe, `";`):
			return "'" + safe + "'"
		}
		return safe
	})
}

var quotedPart = regexp.MustCompile(`(?s)"(?:[^"\\]|\\.)*"|'[^']*'`)

// removeShellQuotes returns a word of a script as the shell would pass it to a program.
func removeShellQuotes(word string) string {
	return quotedPart.ReplaceAllStringFunc(word, func(part string) string {
		return strings.ReplaceAll(part[1:len(part)-1], `\"`, `"`)
	})
}
