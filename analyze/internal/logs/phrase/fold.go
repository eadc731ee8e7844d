// Package phrase finds many phrases at once in text that may be damaged.
//
// Text and phrases are first folded: case goes, characters that look alike become
// one, and all but letters and digits is dropped, line ends too. That undoes wrong
// brackets, lost underscores and wrapping. What damage is left is found by edit
// distance. An Aho-Corasick library would find only exact copies.
package phrase

import (
	"encoding/binary"
	"sync"
)

// lookAlikes are read as the first of their group.
var lookAlikes = []string{"o0", "li1|", "s5", "b8", "z2", "g9q", "vu"}

// foldings holds, for each byte, up to two folded bytes and above them their count.
var foldings = func() (table [256]uint32) {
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

// Fold returns the form in which text is compared.
func Fold(text string) []byte {
	folded := make([]byte, 2*len(text)+gramSize)
	return folded[:foldInto(folded, 0, []byte(text))]
}

// pairFoldings is foldings for two bytes at once, with the count above 32 bits. Text uses little of it.
var pairFoldings = sync.OnceValue(func() *[1 << 16]uint64 {
	table := new([1 << 16]uint64)
	for pair := range table {
		first, second := uint64(foldings[byte(pair)]), uint64(foldings[pair>>8])
		bits := first >> 16 * 8
		table[pair] = (first>>16+second>>16)<<32 | first&(1<<bits-1) | second&0xffff<<bits
	}
	return table
})

// foldInto needs room for twice the text, and a gram more.
func foldInto(folded []byte, at int, text []byte) (end int) {
	for pairs := pairFoldings(); len(text) >= 8; text = text[8:] {
		eight, out := binary.LittleEndian.Uint64(text), (*[20]byte)(folded[at:])
		a, b, c, d := pairs[uint16(eight)], pairs[uint16(eight>>16)], pairs[uint16(eight>>32)], pairs[eight>>48]
		afterA := a >> 32
		afterB := afterA + b>>32
		afterC := afterB + c>>32
		binary.LittleEndian.PutUint32(out[:], uint32(a))
		binary.LittleEndian.PutUint32(out[afterA&15:], uint32(b)) // the masks only spare the checks of bounds
		binary.LittleEndian.PutUint32(out[afterB&15:], uint32(c))
		binary.LittleEndian.PutUint32(out[afterC&15:], uint32(d))
		at += int(afterC + d>>32)
	}
	for _, c := range text {
		entry := foldings[c]
		binary.LittleEndian.PutUint16(folded[at:at+2:at+2], uint16(entry))
		at += int(entry >> 16)
	}
	return at
}
