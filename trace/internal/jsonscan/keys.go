package jsonscan

import "encoding/binary"

// KeyReader reads the keys of objects that resemble each other, faster than Cursor.Key does. It remembers the exact
// text that led from one value to the next, with its comma, white space and key, and first tries what followed
// that text before.
type KeyReader[ID any] struct {
	identify    func(key []byte) ID
	objectStart keyText[ID] // It stands for the opening brace.
	previous    *keyText[ID]
	seen        map[string]*keyText[ID]
}

// keyText is the text between one value of an object and the next, such as `, "name": `.
type keyText[ID any] struct {
	text string
	// firstWord and lastWord are the first and last eight bytes of text, if it has that many.
	firstWord, lastWord uint64
	id                  ID
	endsObject          bool
	// successors are the texts that have most recently followed this one. The next to be replaced is at oldest.
	successors [4]*keyText[ID]
	oldest     int
}

// isPrefixOf reports whether data, which must be longer, starts with the text. For the usual text of 8 to 16 bytes
// it compares two words, which is quicker than a call that compares memory.
func (k *keyText[ID]) isPrefixOf(data []byte) bool {
	size := len(k.text)
	if size >= 8 &&
		(binary.LittleEndian.Uint64(data[size-8:]) != k.lastWord || binary.LittleEndian.Uint64(data) != k.firstWord) {
		return false
	}
	return size >= 8 && size <= 16 || string(data[:size]) == k.text
}

// NewKeyReader returns a reader that gives each key as the id that identify returns for it.
func NewKeyReader[ID any](identify func(key []byte) ID) *KeyReader[ID] {
	return &KeyReader[ID]{identify: identify, seen: map[string]*keyText[ID]{}}
}

// BeginObject must be called each time that the cursor has entered an object.
func (r *KeyReader[ID]) BeginObject() { r.previous = &r.objectStart }

// Next returns the id of the object's next key, and leaves the cursor at that key's value.
// It returns false after the closing brace, and on an error.
func (r *KeyReader[ID]) Next(c *Cursor) (id ID, ok bool) {
	if c.Err != nil {
		return id, false
	}
	rest := c.Data[c.Pos:]
	for _, guess := range &r.previous.successors {
		if guess == nil {
			break
		}
		size := len(guess.text)
		// If white space follows the guess, the value has not started yet.
		if len(rest) > size && guess.isPrefixOf(rest) && (guess.endsObject || !isSpace(rest[size])) {
			c.Pos += size
			r.previous = guess
			return guess.id, !guess.endsObject
		}
	}
	return r.parseAndRemember(c)
}

// parseAndRemember is the slow path of Next. It parses the key, and records its text as a guess for the next time.
func (r *KeyReader[ID]) parseAndRemember(c *Cursor) (id ID, ok bool) {
	// These bound the memory for a file whose keys never repeat.
	const maxTexts, maxTextBytes = 4096, 256
	start := c.Pos
	key, ok := c.Key()
	if c.Err != nil {
		return id, false
	}
	if ok {
		id = r.identify(key)
	}
	text := c.Data[start:c.Pos]
	current := r.seen[string(text)]
	if current == nil {
		if len(r.seen) == maxTexts || len(text) > maxTextBytes {
			return id, ok
		}
		current = &keyText[ID]{text: string(text), id: id, endsObject: !ok}
		if len(text) >= 8 {
			current.firstWord = binary.LittleEndian.Uint64(text)
			current.lastWord = binary.LittleEndian.Uint64(text[len(text)-8:])
		}
		r.seen[current.text] = current
	}
	previous := r.previous
	previous.successors[previous.oldest] = current
	previous.oldest = (previous.oldest + 1) % len(previous.successors)
	r.previous = current
	return id, ok
}
