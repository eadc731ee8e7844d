package jsonscan

import "encoding/binary"

// Keys reads the keys of objects that resemble each other, faster than
// Cursor.Key. It remembers the text that led from one value to the next, comma,
// whitespace and key together, and tries that first.
type Keys[ID any] struct {
	identify func(key []byte) ID
	start    lead[ID]
	last     *lead[ID]
	known    map[string]*lead[ID]
}

type lead[ID any] struct {
	text          string
	first8, last8 uint64 // of text, if it is that long
	id            ID
	closes        bool // it ends the object
	next          [4]*lead[ID]
	oldest        int // of next
}

// begins spares the usual lead, of 8 to 16 bytes, a call to compare memory.
func (l *lead[ID]) begins(text []byte) bool {
	size := len(l.text)
	if size >= 8 &&
		(binary.LittleEndian.Uint64(text[size-8:]) != l.last8 || binary.LittleEndian.Uint64(text) != l.first8) {
		return false
	}
	return size >= 8 && size <= 16 || string(text[:size]) == l.text
}

// NewKeys returns a reader that gives each key as the id that identify chooses.
func NewKeys[ID any](identify func(key []byte) ID) *Keys[ID] {
	return &Keys[ID]{identify: identify, known: map[string]*lead[ID]{}}
}

// Begin must be called when the cursor has entered an object.
func (k *Keys[ID]) Begin() { k.last = &k.start }

// Next is like Cursor.Key.
func (k *Keys[ID]) Next(c *Cursor) (id ID, ok bool) {
	if c.Err != nil {
		return id, false
	}
	rest := c.Data[c.Pos:]
	for _, guess := range &k.last.next {
		if guess == nil {
			break
		}
		if size := len(guess.text); len(rest) > size && guess.begins(rest) && (guess.closes || !IsSpace(rest[size])) {
			c.Pos += size
			k.last = guess
			return guess.id, !guess.closes
		}
	}
	return k.learn(c)
}

func (k *Keys[ID]) learn(c *Cursor) (id ID, ok bool) {
	const maxKnown, maxSize = 4096, 256
	from := c.Pos
	key, ok := c.Key()
	if c.Err != nil {
		return id, false
	}
	if ok {
		id = k.identify(key)
	}
	text := c.Data[from:c.Pos]
	found := k.known[string(text)]
	if found == nil {
		if len(k.known) == maxKnown || len(text) > maxSize {
			return id, ok
		}
		found = &lead[ID]{text: string(text), id: id, closes: !ok}
		if len(text) >= 8 {
			found.first8, found.last8 = binary.LittleEndian.Uint64(text), binary.LittleEndian.Uint64(text[len(text)-8:])
		}
		k.known[found.text] = found
	}
	k.last.next[k.last.oldest], k.last.oldest = found, (k.last.oldest+1)%len(k.last.next)
	k.last = found
	return id, ok
}
