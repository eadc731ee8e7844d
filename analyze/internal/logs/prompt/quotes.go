package prompt

import "bytes"

// quoteStyle says how a quoted value was opened, and so what closes it.
type quoteStyle struct {
	mark byte
	// escapes is how many backslashes came before the mark: 1 within a JSON string, 3 within two.
	escapes int
}

// next returns the offset of the next mark that is neither escaped nor an apostrophe within a word, or -1.
func (q quoteStyle) next(line []byte, from int) int {
	for {
		at := bytes.IndexByte(line[from:], q.mark)
		if at < 0 {
			return -1
		}
		at += from
		from = at + 1
		start := at
		for start > 0 && line[start-1] == '\\' {
			start--
		}
		isApostrophe := q.mark == '\'' && start > 0 && isWordByte(line[start-1]) &&
			from < len(line) && isWordByte(line[from])
		// Each level of escaping doubles the backslashes.
		if !isApostrophe && (at-start)%(2*q.escapes+2) == q.escapes {
			return at
		}
	}
}

// count returns how many quotes of this style a line has from an offset on.
func (q quoteStyle) count(line []byte, from int) (marks int) {
	for at := q.next(line, from); at >= 0; at = q.next(line, at+1) {
		marks++
	}
	return marks
}

// closingQuoteIn returns the offset of the quote that closes a value within a line, or -1. A program may have put
// quotes around a text without escaping those within it, so quotes that pair up are skipped.
func (q quoteStyle) closingQuoteIn(line []byte, from int) int {
	const maxRestSize = 1024 // This bounds the work on a long line.
	inPair := false
	for at := q.next(line, from); at >= 0; at = q.next(line, at+1) {
		rest := line[at+1:]
		switch {
		case inPair:
			inPair = false
		case endsValue(rest):
			return at
		case isWordByte(rest[0]), at > 0 && line[at-1] == ' ' && rest[0] != ' ':
			inPair = true
		case q.count(line[:min(at+maxRestSize, len(line))], at+1)%2 == 0:
			return at
		}
	}
	return -1
}

// isCloser reports whether a byte is a closing bracket of any kind.
func isCloser(c byte) bool { return c == ')' || c == ']' || c == '}' }

// endsValue reports whether the rest of a line is what follows a field: nothing, a delimiter, or the next field.
func endsValue(rest []byte) bool {
	if len(rest) == 0 || isCloser(rest[0]) || bytes.IndexByte([]byte(",;\"\\\r"), rest[0]) >= 0 {
		return true
	}
	if string(rest) == "." || bytes.HasPrefix(rest, []byte(elision)) {
		return true
	}
	end := 1
	for end < len(rest) && isWordByte(rest[end]) {
		end++
	}
	isNextField := end < len(rest) && (rest[end] == '=' || rest[end] == ':')
	return rest[0] == ' ' && (len(rest) == 1 || isNextField)
}

var isQuoteOrBracket = [256]bool{
	'(': true, '[': true, '{': true, ')': true, ']': true, '}': true, '"': true, '\'': true,
}

// bracketEnd returns the offset of the bracket that matches the one at an offset, or -1.
func bracketEnd(line []byte, opener int) int {
	depth := 0
	for at := opener; at < len(line); at++ {
		c := line[at]
		if !isQuoteOrBracket[c] {
			continue
		}
		switch {
		case c == '(' || c == '[' || c == '{':
			depth++
		case isCloser(c):
			depth--
			if depth == 0 {
				return at
			}
		case isQuote(c):
			escapes := at - len(bytes.TrimRight(line[:at], `\`))
			at = quoteStyle{c, escapes}.closingQuoteIn(line, at+1)
			if at < 0 {
				return -1
			}
		}
	}
	return -1
}
