package logline

import (
	"bytes"
	"hash/maphash"
	"unicode/utf8"
)

var templateSeed = maphash.MakeSeed()

// TemplateHash returns a hash that is the same for lines that differ only in their numbers, ids and punctuation.
func TemplateHash(line []byte) uint64 {
	var hash maphash.Hash
	hash.SetSeed(templateSeed)
	isSeparator := func(r rune) bool { return r < utf8.RuneSelf && !isWordByte(byte(r)) }
	for word := range bytes.FieldsFuncSeq(line, isSeparator) {
		if !bytes.ContainsAny(word, "0123456789") {
			_, _ = hash.Write(word) // It never fails.
		}
	}
	return hash.Sum64()
}

func isDigit(c byte) bool    { return c >= '0' && c <= '9' }
func isUpper(c byte) bool    { return c >= 'A' && c <= 'Z' }
func isLower(c byte) bool    { return c >= 'a' && c <= 'z' }
func isWordByte(c byte) bool { return isUpper(c) || isLower(c) || isDigit(c) || c == '_' }
