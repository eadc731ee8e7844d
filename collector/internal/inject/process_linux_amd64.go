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

var little = binary.LittleEndian

// Process is a process that we have the right to debug.
type Process struct {
	pid     int
	memory  *os.File
	maps    []*procfs.ProcMap
	objects []*object // in order of address
	// hurried forbids reading an object's pages, which may have to come from a
	// slow disk, while a thread waits for us.
	hurried bool
}

// Open only reads. Its error names what stands in the way, and the fix.
func Open(pid int) (*Process, error) {
	p := &Process{pid: pid}
	if err := p.obstacle(); err != nil {
		return nil, err
	}
	var err error
	p.memory, err = os.Open(p.path("mem"))
	if err != nil {
		return nil, p.explain(err)
	}
	if err := p.survey(); err != nil {
		p.Close()
		return nil, p.explain(err)
	}
	return p, nil
}

// Close releases the process's memory.
func (p *Process) Close() { _ = p.memory.Close() } // it was only read

func (p *Process) path(parts ...any) string {
	name := "/proc/" + strconv.Itoa(p.pid)
	for _, part := range parts {
		name += fmt.Sprint("/", part)
	}
	return name
}

// statusOf returns a thread's /proc/PID/status, or nothing if it has gone.
func statusOf(file string) map[string]string {
	content, _ := os.ReadFile(file)
	fields := map[string]string{}
	for line := range strings.Lines(string(content)) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	return fields
}

func (p *Process) threads() (tids []int) {
	entries, _ := os.ReadDir(p.path("task")) // none, if it has exited
	for _, entry := range entries {
		if tid, err := strconv.Atoi(entry.Name()); err == nil {
			tids = append(tids, tid)
		}
	}
	return tids
}

// survey lists the loaded objects again, and keeps what it has read of those that stay.
func (p *Process) survey() error {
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
	known := map[identity]*object{}
	for _, o := range p.objects {
		known[identity{o.start, o.inode}] = o
	}
	p.objects = nil
	var last *object
	for _, m := range p.maps {
		switch start := uint64(m.StartAddr); {
		case m.Inode == 0 && m.Pathname != "[vdso]" || m.Perms.Shared || strings.HasPrefix(m.Pathname, "/dev/nvidia"):
			continue
		case m.Offset == 0 && m.Perms.Read:
			last = known[identity{start, m.Inode}]
			if last == nil {
				last = &object{
					process: p,
					start:   start,
					inode:   m.Inode,
					name:    path.Base(strings.TrimSuffix(m.Pathname, " (deleted)")),
				}
			}
		case last == nil || last.inode != m.Inode:
			continue
		}
		if m.Perms.Execute {
			if len(p.objects) == 0 || p.objects[len(p.objects)-1] != last {
				p.objects = append(p.objects, last)
			}
			last.codeEnd = uint64(m.EndAddr)
		}
	}
	return nil
}

func (p *Process) mappingAt(address uint64) *procfs.ProcMap {
	i := slices.IndexFunc(p.maps, func(m *procfs.ProcMap) bool { return address < uint64(m.EndAddr) })
	if i < 0 || address < uint64(p.maps[i].StartAddr) {
		return nil
	}
	return p.maps[i]
}

func (p *Process) objectAt(code uint64) *object {
	return p.objectThat(func(o *object) bool { return o.start <= code && code < o.codeEnd })
}

func (p *Process) objectThat(matches func(*object) bool) *object {
	if i := slices.IndexFunc(p.objects, matches); i >= 0 {
		return p.objects[i]
	}
	return nil
}

// program returns the executable itself, or nil.
func (p *Process) program() *object {
	const programHeaders = 3 // AT_PHDR
	vector, _ := os.ReadFile(p.path("auxv"))
	for ; len(vector) >= 16; vector = vector[16:] {
		if little.Uint64(vector) == programHeaders {
			return p.objectAt(little.Uint64(vector[8:]))
		}
	}
	return nil
}

func (p *Process) read(address uint64, into []byte) error {
	if _, err := p.memory.ReadAt(into, int64(address)); err != nil {
		return errors.New("its memory cannot be read")
	}
	return nil
}

func (p *Process) word(address uint64) uint64 {
	var word [8]byte
	_ = p.read(address, word[:]) // 0 is no valid pointer either
	return little.Uint64(word[:])
}

// Getenv reads the live environment, since a process's title overwrites /proc/PID/environ.
func (p *Process) Getenv(name string) string {
	var entries uint64
	// A program that names the variable holds the copy that counts.
	for _, o := range []*object{p.program(), p.objectThat((*object).isLibc)} {
		if o != nil && entries == 0 {
			entries = p.word(o.symbol("__environ"))
		}
	}
	entry := make([]byte, 4*pageSize)
	for ; p.word(entries) != 0; entries += 8 {
		size, _ := p.memory.ReadAt(entry, int64(p.word(entries))) // short at the end of a mapping
		text, _, _ := bytes.Cut(entry[:size], []byte{0})
		if value, found := strings.CutPrefix(string(text), name+"="); found {
			return value
		}
	}
	return ""
}
