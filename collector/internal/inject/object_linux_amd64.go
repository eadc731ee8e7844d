package inject

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"regexp"
)

// object is a loaded program or library. It is read from the process's memory,
// since its file may have been upgraded, or lie in another container.
type object struct {
	process        *Process
	name           string
	inode          uint64
	start, codeEnd uint64
	pages          map[uint64][]byte
	layout         *layout
}

// layout holds addresses from an object's headers.
type layout struct {
	bias, frameIndex uint64
	usedCodeEnd      uint64
	dynamic          map[elf.DynTag]uint64
	definesMalloc    bool
}

var (
	errUnread   = errors.New("its unwind tables had not been read yet")
	libcName    = regexp.MustCompile(`^libc(\.so\.6|-2\.\d+\.so)$`)
	glibcName   = regexp.MustCompile(`^(lib(c|dl|pthread|rt)(\.so\.\d|-2\.\d+\.so)|\[vdso\])$`) // separate before 2.34
	loaderName  = regexp.MustCompile(`^ld-(linux.*|2\.\d+\.so)$`)
	lastingName = regexp.MustCompile(`^lib(m|gcc_s|stdc\+\+|cuda)[.-]`)
)

func (o *object) isLibc() bool   { return libcName.MatchString(o.name) }
func (o *object) isGlibc() bool  { return glibcName.MatchString(o.name) }
func (o *object) isLoader() bool { return loaderName.MatchString(o.name) }

// cursor reads an object in sequence. After an error it yields zeros.
type cursor struct {
	*object
	at  uint64
	err error
}

func (o *object) from(address uint64) *cursor { return &cursor{object: o, at: address} }

func (c *cursor) seek(address uint64) *cursor {
	c.at = address
	return c
}

func (c *cursor) Read(into []byte) (int, error) {
	for rest := into; len(rest) > 0 && c.err == nil; {
		base := c.at &^ (pageSize - 1)
		page := c.pages[base]
		if page == nil {
			if c.process.hurried {
				c.err = errUnread
				break
			}
			page = make([]byte, pageSize)
			c.err = c.process.read(base, page)
			if c.err != nil {
				break
			}
			if c.pages == nil {
				c.pages = map[uint64][]byte{}
			}
			c.pages[base] = page
		}
		size := copy(rest, page[c.at-base:])
		rest, c.at = rest[size:], c.at+uint64(size)
	}
	if c.err != nil {
		clear(into)
		return 0, c.err
	}
	return len(into), nil
}

func (c *cursor) unsigned(size int) uint64 {
	var word [8]byte
	_, _ = c.Read(word[:size]) // kept in c.err
	return little.Uint64(word[:])
}

func (c *cursor) signed32() uint64 { return uint64(int32(c.unsigned(4))) }

func (c *cursor) text() string {
	var text []byte
	for b := c.unsigned(1); b != 0 && len(text) < pageSize; b = c.unsigned(1) {
		text = append(text, byte(b))
	}
	return string(text)
}

func (o *object) headers() (*layout, error) {
	if o.layout != nil {
		return o.layout, nil
	}
	c := o.from(o.start)
	var header elf.Header64
	if err := binary.Read(c, little, &header); err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG)) || elf.Machine(header.Machine) != elf.EM_X86_64 {
		return nil, errors.New(o.name + " is not amd64 code")
	}
	segments := make([]elf.Prog64, header.Phnum)
	if err := binary.Read(c.seek(o.start+header.Phoff), little, segments); err != nil {
		return nil, err
	}
	l := &layout{dynamic: map[elf.DynTag]uint64{}}
	for _, s := range segments {
		if elf.ProgType(s.Type) == elf.PT_LOAD && s.Off == 0 {
			l.bias = o.start - s.Vaddr
		}
	}
	for _, s := range segments {
		switch at := l.bias + s.Vaddr; elf.ProgType(s.Type) {
		case elf.PT_GNU_EH_FRAME:
			l.frameIndex = at
		case elf.PT_LOAD:
			if at < o.codeEnd {
				l.usedCodeEnd = max(l.usedCodeEnd, at+s.Memsz)
			}
		case elf.PT_DYNAMIC:
			for c.seek(at); c.at < at+s.Memsz && c.err == nil; {
				tag := elf.DynTag(c.unsigned(8))
				l.dynamic[tag] = c.unsigned(8)
			}
		}
	}
	l.definesMalloc = l.lookUp(c, "malloc") != 0
	if c.err != nil {
		return nil, c.err
	}
	o.layout = l
	return l, nil
}

// table allows for the loader having relocated the entry, as it does unless that is read-only.
func (l *layout) table(tag elf.DynTag) uint64 {
	address := l.dynamic[tag]
	if address != 0 && address < l.bias {
		address += l.bias
	}
	return address
}

// lookUp returns the address of what the object defines under a name, or 0.
func (l *layout) lookUp(c *cursor, name string) uint64 {
	const symbolSize = 24
	hashes := l.table(elf.DT_GNU_HASH)
	if hashes == 0 {
		return 0
	}
	hash := uint32(5381)
	for _, b := range []byte(name) {
		hash = hash*33 + uint32(b)
	}
	bucketCount, firstHashed, filterWords := c.seek(hashes).unsigned(4), c.unsigned(4), c.unsigned(4)
	buckets := hashes + 16 + 8*filterWords
	if bucketCount == 0 {
		return 0
	}
	for i := c.seek(buckets + 4*(uint64(hash)%bucketCount)).unsigned(4); i >= firstHashed && i != 0 && c.err == nil; i++ {
		link := uint32(c.seek(buckets + 4*(bucketCount+i-firstHashed)).unsigned(4))
		var symbol elf.Sym64
		if link|1 == hash|1 && binary.Read(c.seek(l.table(elf.DT_SYMTAB)+i*symbolSize), little, &symbol) == nil &&
			symbol.Shndx != 0 && c.seek(l.table(elf.DT_STRTAB)+uint64(symbol.Name)).text() == name {
			return l.bias + symbol.Value
		}
		if link&1 != 0 {
			break
		}
	}
	return 0
}

func (o *object) symbol(name string) uint64 {
	l, err := o.headers()
	if err != nil {
		return 0
	}
	return l.lookUp(o.from(0), name)
}

// mentions reports whether a symbol or a version has that name.
func (o *object) mentions(name string) bool {
	const largest = 1 << 20
	l, err := o.headers()
	if err != nil {
		return false
	}
	names := make([]byte, min(l.dynamic[elf.DT_STRSZ], largest))
	return o.process.read(l.table(elf.DT_STRTAB), names) == nil && bytes.Contains(names, []byte("\x00"+name+"\x00"))
}
