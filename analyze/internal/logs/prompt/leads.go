package prompt

import "bytes"

// Leads come before a prompt or an answer that has no : or = and may span several lines.
// Each begins with a byte that is rare in logs, which keeps the search quick.
const (
	// parsedValue begins the warning of SGLang's tool-call parsers about an argument. They do not escape its value.
	parsedValue = "Parsed value '"
	promptTag   = "PROMPT] "
	arrowHead   = "> "
)

var (
	leads = [...]string{parsedValue, promptTag, arrowHead}
	// beforeArrow leaves out words such as input and text, which also name the ends of a conversion.
	beforeArrow = setOf(`prompt query question response reply answer completion`)
)

// nextLead returns the offset of the next lead, or else the text's length.
func (f *finder) nextLead(from int) int {
	first := len(f.text)
	for i, lead := range leads {
		if f.leadsAt[i] < from || from == 0 {
			f.leadsAt[i] = f.index(lead, from)
		}
		first = min(first, f.leadsAt[i])
	}
	return first
}

// index returns the offset of a text, or else the length of the whole.
func (f *finder) index(text string, from int) int {
	if at := bytes.Index(f.text[min(from, len(f.text)):], []byte(text)); at >= 0 {
		return from + at
	}
	return len(f.text)
}

// takeLead hides what follows a lead. It returns where the search goes on.
func (f *finder) takeLead(at int) int {
	const arrowTail = " -"
	switch {
	case bytes.HasPrefix(f.text[at:], []byte(parsedValue)):
		return f.takeParsedValue(at + len(parsedValue))
	case bytes.HasPrefix(f.text[at:], []byte(promptTag)):
		bracket := at + len("PROMPT")
		return f.takeField(bracket, bracket)
	case bytes.HasSuffix(f.text[:at], []byte(arrowTail)):
		end := at - len(arrowTail)
		if beforeArrow[string(bytes.ToLower(nameBefore(f.text[:end]).word))] {
			return f.takeField(end, at)
		}
	}
	return at
}

func (f *finder) takeParsedValue(start int) int {
	size := bytes.Index(f.text[start:f.index(parsedValue, start)], []byte("' of parameter '"))
	if size >= 0 {
		f.hide(start, start+size)
		return start + size
	}
	f.moveTo(start - 1)
	return f.takeBare(field{sign: start - 1, value: start, opener: -1}, start)
}
