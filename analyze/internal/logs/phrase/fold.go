// Package phrase finds many phrases at once in text that may be damaged, such as a log read from a screenshot.
//
// Text and phrases are first folded: letters lose their case, characters that look alike become one, and everything
// but letters and digits is dropped, including line ends. That undoes wrong brackets, lost underscores and wrapping.
// The damage that remains is allowed for by edit distance. An Aho-Corasick library would find only exact copies.
package phrase

import (
	"encoding/binary"
	"sync"
)

// lookAlikes lists the characters that text recognition confuses. Each folds to the first of its group.
var lookAlikes = []string{"o0", "li1|", "s5", "b8", "z2", "g9q", "vu"}

// byteFoldings says what each byte folds to. The low 16 bits of an entry hold up to two folded bytes,
// and the bits above them hold how many there are.
var byteFoldings = func() (table [256]uint32) {
	set := func(c byte, folded string) {
		entry := uint32(len(folded))<<16 | uint32(folded[0]) | uint32(folded[len(folded)-1])<<8
		table[c] = entry
		if c >= 'a' && c <= 'z' {
			table[c-'a'+'A'] = entry
		}
	}
	for _, c := range []byte("abcdefghijklmnopqrstuvwxyz0123456789") {
		set(c, string(c))
	}
	for _, group := range lookAlikes {
		for _, c := range []byte(group) {
			set(c, group[:1])
		}
	}
	set('m', "rn")
	set('w', "vv")
	return table
}()

// Fold returns text in the form in which it is compared with phrases.
func Fold(text string) []byte {
	folded := make([]byte, 2*len(text)+gramSize)
	return folded[:foldInto(folded, 0, []byte(text))]
}

// pairFoldings is byteFoldings for two bytes at once: up to four folded bytes, with their count above bit 32.
// The table is large, but text uses so little of it that it stays in the processor's cache.
var pairFoldings = sync.OnceValue(func() *[1 << 16]uint64 {
	table := new([1 << 16]uint64)
	for pair := range table {
		first, second := uint64(byteFoldings[byte(pair)]), uint64(byteFoldings[pair>>8])
		count := first>>16 + second>>16
		firstBits := first >> 16 * 8
		table[pair] = count<<32 | first&(1<<firstBits-1) | second&0xffff<<firstBits
	}
	return table
})

// foldInto writes the folded text into folded, starting at an offset, and returns the offset after it.
// There must be room for twice the text's length plus gramSize.
func foldInto(folded []byte, at int, text []byte) (end int) {
	for pairs := pairFoldings(); len(text) >= 8; text = text[8:] {
		eight := binary.LittleEndian.Uint64(text)
		out := (*[20]byte)(folded[at:])
		a, b, c, d := pairs[uint16(eight)], pairs[uint16(eight>>16)], pairs[uint16(eight>>32)], pairs[eight>>48]
		afterA := a >> 32
		afterB := afterA + b>>32
		afterC := afterB + c>>32
		// The masks change no value. They only let the compiler drop its bounds checks.
		binary.LittleEndian.PutUint32(out[:], uint32(a))
		binary.LittleEndian.PutUint32(out[afterA&15:], uint32(b))
		binary.LittleEndian.PutUint32(out[afterB&15:], uint32(c))
		binary.LittleEndian.PutUint32(out[afterC&15:], uint32(d))
		at += int(afterC + d>>32)
	}
	for _, c := range text {
		entry := byteFoldings[c]
		binary.LittleEndian.PutUint16(folded[at:at+2:at+2], uint16(entry))
		at += int(entry >> 16)
	}
	return at
}
