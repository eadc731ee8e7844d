package inject

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
)

const pageSize = 4096

var littleEndian = binary.LittleEndian

// Process is a process that we have the right to debug.
type Process struct {
	pid     int
	memory  *os.File
	maps    []*procfs.ProcMap
	objects []*object // in order of address
	// cacheOnly is set while a thread is stopped. It forbids reading an object's pages, which may have to come from
	// a slow disk.
	cacheOnly bool
}

// Open prepares to inject into a process, and only reads from it. Its error names what stands in the way, and the
// fix.
func Open(pid int) (*Process, error) {
	p := &Process{pid: pid}
	if err := p.checkInjectable(); err != nil {
		return nil, err
	}
	var err error
	p.memory, err = os.Open(p.path("mem"))
	if err != nil {
		return nil, p.explainError(err)
	}
	if err := p.refreshMappings(); err != nil {
		p.Close()
		return nil, p.explainError(err)
	}
	return p, nil
}

// Close closes our handle on the process's memory. It does not affect the process.
func (p *Process) Close() { _ = p.memory.Close() } // It was only read.

// path returns the path of an entry below the process's directory in /proc.
func (p *Process) path(parts ...any) string {
	name := "/proc/" + strconv.Itoa(p.pid)
	for _, part := range parts {
		name += fmt.Sprint("/", part)
	}
	return name
}

// readStatus returns the fields of a status file in /proc, or none if the thread has gone. procfs's ProcStatus lacks
// several that are needed here, such as State, TracerPid, Groups and Seccomp.
func readStatus(file string) map[string]string {
	content, _ := os.ReadFile(file)
	fields := map[string]string{}
	for line := range strings.Lines(string(content)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}

// threads returns the ids of the process's threads.
func (p *Process) threads() (tids []int) {
	entries, _ := os.ReadDir(p.path("task")) // There are none if it has exited.
	for _, entry := range entries {
		if tid, err := strconv.Atoi(entry.Name()); err == nil {
			tids = append(tids, tid)
		}
	}
	return tids
}

// refreshMappings reads the process's mappings and loaded objects again. An object that is still loaded keeps its
// cache.
func (p *Process) refreshMappings() error {
	proc, err := procfs.NewProc(p.pid)
	if err == nil {
		p.maps, err = proc.ProcMaps()
	}
	if err != nil {
		return err
	}
	if len(p.maps) == 0 {
		return errExited
	}
	type identity struct{ start, inode uint64 }
	previous := map[identity]*object{}
	for _, o := range p.objects {
		previous[identity{o.start, o.inode}] = o
	}
	p.objects = nil
	var current *object
	for _, m := range p.maps {
		start := uint64(m.StartAddr)
		isAnonymous := m.Inode == 0 && m.Pathname != "[vdso]"
		switch {
		case isAnonymous || m.Perms.Shared || strings.HasPrefix(m.Pathname, "/dev/nvidia"):
			continue
		case m.Offset == 0 && m.Perms.Read:
			// This is an object's first mapping, which holds its headers.
			current = previous[identity{start, m.Inode}]
			if current == nil {
				name := path.Base(strings.TrimSuffix(m.Pathname, " (deleted)"))
				current = &object{process: p, start: start, inode: m.Inode, name: name}
			}
		case current == nil || current.inode != m.Inode:
			continue
		}
		if m.Perms.Execute {
			if len(p.objects) == 0 || p.objects[len(p.objects)-1] != current {
				p.objects = append(p.objects, current)
			}
			current.codeEnd = uint64(m.EndAddr)
		}
	}
	return nil
}

// mappingAt returns the mapping that holds an address, or nil.
func (p *Process) mappingAt(address uint64) *procfs.ProcMap {
	i := slices.IndexFunc(p.maps, func(m *procfs.ProcMap) bool { return address < uint64(m.EndAddr) })
	if i < 0 || address < uint64(p.maps[i].StartAddr) {
		return nil
	}
	return p.maps[i]
}

// objectAt returns the object that holds a code address, or nil.
func (p *Process) objectAt(code uint64) *object {
	return p.findObject(func(o *object) bool { return o.start <= code && code < o.codeEnd })
}

// findObject returns the first loaded object that matches, or nil.
func (p *Process) findObject(matches func(*object) bool) *object {
	if i := slices.IndexFunc(p.objects, matches); i >= 0 {
		return p.objects[i]
	}
	return nil
}

// executable returns the object of the main program, or nil.
func (p *Process) executable() *object {
	const programHeaders = 3 // AT_PHDR
	vector, _ := os.ReadFile(p.path("auxv"))
	for ; len(vector) >= 16; vector = vector[16:] {
		if littleEndian.Uint64(vector) == programHeaders {
			return p.objectAt(littleEndian.Uint64(vector[8:]))
		}
	}
	return nil
}

// read fills the buffer from the process's memory.
func (p *Process) read(address uint64, into []byte) error {
	if _, err := p.memory.ReadAt(into, int64(address)); err != nil {
		return errors.New("its memory cannot be read")
	}
	return nil
}

// readWord returns the 64-bit word at an address, or 0 if it cannot be read.
func (p *Process) readWord(address uint64) uint64 {
	var word [8]byte
	_ = p.read(address, word[:]) // Callers treat 0 as a null pointer.
	return littleEndian.Uint64(word[:])
}

// Getenv reads a variable from the process's memory, because setting a title overwrites /proc/PID/environ.
func (p *Process) Getenv(name string) string {
	var entries uint64
	// If the executable refers to environ, it holds the copy that counts, and libc's is stale.
	for _, o := range []*object{p.executable(), p.findObject((*object).isLibc)} {
		if o != nil && entries == 0 {
			entries = p.readWord(o.symbolAddress("__environ"))
		}
	}
	entry := make([]byte, 4*pageSize)
	for ; p.readWord(entries) != 0; entries += 8 {
		size, _ := p.memory.ReadAt(entry, int64(p.readWord(entries))) // It is short at the end of a mapping.
		text, _, _ := bytes.Cut(entry[:size], []byte{0})
		if value, found := strings.CutPrefix(string(text), name+"="); found {
			return value
		}
	}
	return ""
}
