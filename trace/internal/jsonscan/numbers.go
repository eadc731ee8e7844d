package jsonscan

import (
	"bytes"
	"math"

	"github.com/kernelight/kernelight/trace"
)

// Int parses a number, quoted or not, and rounds it to an integer. It returns false for anything else.
func Int(value []byte) (int64, bool) { return ScaledInt(value, 0) }

// OptionalInt is like Int, but its result is unknown if the value is not a number.
func OptionalInt(value []byte) trace.Optional {
	if n, ok := Int(value); ok {
		return trace.Some(n)
	}
	return trace.Optional{}
}

// ScaledInt parses a number, quoted or not, multiplies it by 10 to the given power, and rounds half to even.
// It works in decimal, because a float64 cannot hold microseconds since the epoch with their nanosecond digits.
// It returns false if the value is not a number, or if the result does not fit.
func ScaledInt(value []byte, power int) (int64, bool) {
	const maxDigits = 19 // So many digits always fit in a uint64.
	n, wholeDigits := accumulateDigits(0, value)
	fractionDigits := 0
	length := wholeDigits
	if wholeDigits < len(value) && value[wholeDigits] == '.' {
		n, fractionDigits = accumulateDigits(n, value[wholeDigits+1:])
		length += 1 + fractionDigits
	}
	isPlainDecimal := wholeDigits > 0 && length == len(value)
	if !isPlainDecimal || fractionDigits > power || wholeDigits+power > maxDigits {
		return scaledIntSlow(trimQuotes(value), power)
	}
	for range power - fractionDigits {
		n *= 10
	}
	return int64(n), n <= math.MaxInt64
}

// accumulateDigits appends the leading decimal digits of text to n, and also returns how many there were.
func accumulateDigits(n uint64, text []byte) (uint64, int) {
	for i, c := range text {
		if c-'0' > 9 {
			return n, i
		}
		n = n*10 + uint64(c-'0')
	}
	return n, len(text)
}

// scaledIntSlow is ScaledInt for a number that has a sign or an exponent, needs rounding, or may overflow.
func scaledIntSlow(text []byte, power int) (int64, bool) {
	negative := len(text) > 0 && text[0] == '-'
	if negative {
		text = text[1:]
	}
	whole := leadingDigits(text)
	text = text[len(whole):]
	var fraction []byte
	if len(text) > 0 && text[0] == '.' {
		fraction = leadingDigits(text[1:])
		text = text[1+len(fraction):]
	}
	exponent, ok := parseExponent(text)
	digitCount := len(whole) + len(fraction)
	if !ok || digitCount == 0 {
		return 0, false
	}

	keptDigits := len(whole) + power + exponent // So many digits end up before the decimal point.
	var n int64
	var firstDropped, laterDropped byte
	for i := range max(keptDigits, digitCount) {
		var digit byte
		if i < len(whole) {
			digit = whole[i] - '0'
		} else if i < digitCount {
			digit = fraction[i-len(whole)] - '0'
		}
		switch {
		case i > keptDigits:
			laterDropped |= digit
		case i == keptDigits:
			firstDropped = digit
		case n > math.MaxInt64/10-1:
			return 0, false
		default:
			n = n*10 + int64(digit)
		}
	}
	isExactlyHalf := firstDropped == 5 && laterDropped == 0
	if firstDropped >= 5 && (!isExactlyHalf || n%2 == 1) {
		n++
	}
	if negative {
		n = -n
	}
	return n, true
}

func leadingDigits(text []byte) []byte {
	_, count := accumulateDigits(0, text)
	return text[:count]
}

// parseExponent parses what follows a number's digits, which must be nothing or an exponent such as e-3.
func parseExponent(text []byte) (exponent int, ok bool) {
	const maxExponentDigits = 3
	if len(text) == 0 {
		return 0, true
	}
	if text[0] != 'e' && text[0] != 'E' {
		return 0, false
	}
	digits := bytes.TrimPrefix(text[1:], []byte("+"))
	digits, negative := bytes.CutPrefix(digits, []byte("-"))
	magnitude, count := accumulateDigits(0, digits)
	if count == 0 || count > maxExponentDigits || count != len(digits) {
		return 0, false
	}
	if negative {
		return -int(magnitude), true
	}
	return int(magnitude), true
}
