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
	pages          map[uint64][]byte // a cache, by address
	layout         *layout
}

// layout holds addresses from an object's headers.
type layout struct {
	bias          uint64 // what the loader added to the file's addresses
	frameIndex    uint64 // the address of .eh_frame_hdr, or 0
	usedCodeEnd   uint64 // The rest of the last page of code is padding.
	dynamic       map[elf.DynTag]uint64
	definesMalloc bool
}

var (
	errPagesNotCached = errors.New("its unwind tables had not been read yet")
	libcName          = regexp.MustCompile(`^libc(\.so\.6|-2\.\d+\.so)$`)
	// Before version 2.34, glibc was several libraries.
	glibcName  = regexp.MustCompile(`^(lib(c|dl|pthread|rt)(\.so\.\d|-2\.\d+\.so)|\[vdso\])$`)
	loaderName = regexp.MustCompile(`^ld-(linux.*|2\.\d+\.so)$`)
	// These libraries are never unloaded in practice.
	permanentLibraryName = regexp.MustCompile(`^lib(m|gcc_s|stdc\+\+|cuda)[.-]`)
)

// These recognize an object by its file name: as libc itself, as any part of glibc, and as the dynamic loader.

func (o *object) isLibc() bool   { return libcName.MatchString(o.name) }
func (o *object) isGlibc() bool  { return glibcName.MatchString(o.name) }
func (o *object) isLoader() bool { return loaderName.MatchString(o.name) }

// cursor reads an object's memory in sequence. After an error it yields zeros.
type cursor struct {
	*object
	at  uint64
	err error
}

// cursorAt returns a cursor at an address in the process.
func (o *object) cursorAt(address uint64) *cursor { return &cursor{object: o, at: address} }

// seek moves the cursor to an address, and returns the cursor.
func (c *cursor) seek(address uint64) *cursor {
	c.at = address
	return c
}

// Read fills the buffer through the object's cache of pages. While the process is cacheOnly, a page that is not
// cached gives errPagesNotCached.
func (c *cursor) Read(into []byte) (int, error) {
	for rest := into; len(rest) > 0 && c.err == nil; {
		base := c.at &^ (pageSize - 1)
		page := c.pages[base]
		if page == nil {
			if c.process.cacheOnly {
				c.err = errPagesNotCached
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
		rest = rest[size:]
		c.at += uint64(size)
	}
	if c.err != nil {
		clear(into)
		return 0, c.err
	}
	return len(into), nil
}

// unsigned reads a little-endian integer of size bytes.
func (c *cursor) unsigned(size int) uint64 {
	var word [8]byte
	_, _ = c.Read(word[:size]) // An error is kept in c.err.
	return littleEndian.Uint64(word[:])
}

// signed32 reads a 32-bit integer and extends its sign, so that it can be added to an address.
func (c *cursor) signed32() uint64 { return uint64(int32(c.unsigned(4))) }

// cString reads a string that ends in a zero byte. It stops after a page.
func (c *cursor) cString() string {
	var text []byte
	for b := c.unsigned(1); b != 0 && len(text) < pageSize; b = c.unsigned(1) {
		text = append(text, byte(b))
	}
	return string(text)
}

// headers parses the object's ELF header, program headers and dynamic section, once.
func (o *object) headers() (*layout, error) {
	if o.layout != nil {
		return o.layout, nil
	}
	c := o.cursorAt(o.start)
	var header elf.Header64
	if err := binary.Read(c, littleEndian, &header); err != nil {
		return nil, err
	}
	if !bytes.HasPrefix(header.Ident[:], []byte(elf.ELFMAG)) || elf.Machine(header.Machine) != elf.EM_X86_64 {
		return nil, errors.New(o.name + " is not amd64 code")
	}
	segments := make([]elf.Prog64, header.Phnum)
	if err := binary.Read(c.seek(o.start+header.Phoff), littleEndian, segments); err != nil {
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
	l.definesMalloc = l.lookUpSymbol(c, "malloc") != 0
	if c.err != nil {
		return nil, c.err
	}
	o.layout = l
	return l, nil
}

// tableAddress returns the address of a table that the dynamic section names, or 0. The loader has relocated that
// entry already, unless the section is read-only.
func (l *layout) tableAddress(tag elf.DynTag) uint64 {
	address := l.dynamic[tag]
	if address != 0 && address < l.bias {
		address += l.bias
	}
	return address
}

// lookUpSymbol finds a name in the object's GNU hash table. It returns the address of what the object defines under
// that name, or 0.
func (l *layout) lookUpSymbol(c *cursor, name string) uint64 {
	hashes := l.tableAddress(elf.DT_GNU_HASH)
	if hashes == 0 {
		return 0
	}
	hash := uint32(5381)
	for _, b := range []byte(name) {
		hash = hash*33 + uint32(b)
	}
	const headerSize = 16
	bucketCount := c.seek(hashes).unsigned(4)
	firstHashed := c.unsigned(4)
	filterWords := c.unsigned(4)
	if bucketCount == 0 {
		return 0
	}
	buckets := hashes + headerSize + 8*filterWords
	chains := buckets + 4*bucketCount
	first := c.seek(buckets + 4*(uint64(hash)%bucketCount)).unsigned(4)
	for i := first; i >= firstHashed && i != 0 && c.err == nil; i++ {
		// A chain's entry is its symbol's hash, but its lowest bit marks the chain's end.
		entry := uint32(c.seek(chains + 4*(i-firstHashed)).unsigned(4))
		if entry|1 == hash|1 {
			if address := l.addressIfNamed(c, i, name); address != 0 {
				return address
			}
		}
		if entry&1 != 0 {
			break
		}
	}
	return 0
}

// addressIfNamed returns the address of the symbol at an index if the object defines it and it has the name,
// and otherwise 0.
func (l *layout) addressIfNamed(c *cursor, index uint64, name string) uint64 {
	var symbol elf.Sym64
	err := binary.Read(c.seek(l.tableAddress(elf.DT_SYMTAB)+index*elf.Sym64Size), littleEndian, &symbol)
	if err != nil || elf.SectionIndex(symbol.Shndx) == elf.SHN_UNDEF {
		return 0
	}
	if c.seek(l.tableAddress(elf.DT_STRTAB)+uint64(symbol.Name)).cString() != name {
		return 0
	}
	return l.bias + symbol.Value
}

// symbolAddress returns the address of a symbol that the object defines, or 0.
func (o *object) symbolAddress(name string) uint64 {
	l, err := o.headers()
	if err != nil {
		return 0
	}
	return l.lookUpSymbol(o.cursorAt(0), name)
}

// hasDynamicString reports whether the object's dynamic string table has the name, as that of a symbol or a version.
func (o *object) hasDynamicString(name string) bool {
	const maxTableSize = 1 << 20 // glibc's is far smaller.
	l, err := o.headers()
	if err != nil {
		return false
	}
	names := make([]byte, min(l.dynamic[elf.DT_STRSZ], maxTableSize))
	if o.process.read(l.tableAddress(elf.DT_STRTAB), names) != nil {
		return false
	}
	return bytes.Contains(names, []byte("\x00"+name+"\x00"))
}
