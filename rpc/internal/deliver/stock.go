package deliver

import (
	"bytes"
	"crypto/sha256"
	"debug/elf"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
)

// Binaries finds the agent for each architecture, once. It is safe for concurrent use.
type Binaries struct {
	// Program is the kernelight binary that is running.
	Program string

	mu     sync.Mutex
	agents map[string]*agent
}

type agent struct {
	path, hash string
	size       int64
	static     bool
	packed     func() ([]byte, error)
}

var architectures = map[string]struct {
	name    string
	machine elf.Machine
}{"x86_64": {"amd64", elf.EM_X86_64}, "aarch64": {"arm64", elf.EM_AARCH64}, "arm64": {"arm64", elf.EM_AARCH64}}

// releaseAdvice names the layout that `GOOS=linux go install` also makes.
func releaseAdvice(architecture string) string {
	return fmt.Sprintf("Use a release archive, which carries static agents; or build one with "+
		"`CGO_ENABLED=0 GOOS=linux GOARCH=%s go build ./cmd/kernelight`, and put it in a folder linux_%[1]s beside this program.", architecture)
}

// forProcessor takes what `uname -m` says.
func (s *Binaries) forProcessor(processor string) (*agent, error) {
	wanted, supported := architectures[processor]
	if !supported {
		return nil, &FixableError{
			fmt.Sprintf("its processor is %.40q, and the agent runs on x86_64 and aarch64", processor),
			"Copy the engine's own profile from there, and use `kernelight import`.",
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.agents[wanted.name]; known != nil {
		return known, nil
	}
	program, err := filepath.EvalSymlinks(s.Program)
	if err != nil {
		return nil, err
	}
	var best *agent
	for _, path := range []string{program, filepath.Join(filepath.Dir(program), "linux_"+wanted.name, "kernelight")} {
		if a := inspect(path, wanted.machine); a != nil && (best == nil || a.static && !best.static) {
			best = a
		}
	}
	if best == nil {
		return nil, &FixableError{
			"it needs the agent for linux/" + wanted.name + ", which is not here",
			releaseAdvice(wanted.name),
		}
	}
	best.hash, best.size, err = HashFile(best.path)
	if err != nil {
		return nil, err
	}
	best.packed = sync.OnceValues(best.pack)
	if s.agents == nil {
		s.agents = map[string]*agent{}
	}
	s.agents[wanted.name] = best
	return best, nil
}

// inspect returns nil unless the file is a Linux program for the machine.
func inspect(path string, machine elf.Machine) *agent {
	file, err := elf.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	if file.Machine != machine || file.OSABI != elf.ELFOSABI_NONE && file.OSABI != elf.ELFOSABI_LINUX {
		return nil
	}
	return &agent{
		path:   path,
		static: !slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }),
	}
}

// HashFile returns a file's SHA-256 in hex, and its size.
func HashFile(path string) (hash string, size int64, err error) {
	digest := sha256.New()
	size, err = copyFile(digest, path)
	return hex.EncodeToString(digest.Sum(nil)), size, err
}

func (a *agent) pack() ([]byte, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if _, err := copyFile(writer, a.path); err != nil {
		return nil, err
	}
	err := writer.Close()
	return packed.Bytes(), err
}

func copyFile(to io.Writer, path string) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return io.Copy(to, file)
}

// PackedCompanion returns the program of that name which lies with an architecture's agent, packed with gzip.
func PackedCompanion(program, name, architecture string) ([]byte, error) {
	program, err := filepath.EvalSymlinks(program)
	if err != nil {
		return nil, err
	}
	for _, known := range architectures {
		for _, folder := range []string{"linux_" + known.name, "."} {
			if found := inspect(
				filepath.Join(filepath.Dir(program), folder, name),
				known.machine,
			); found != nil &&
				known.name == architecture {
				return found.pack()
			}
		}
	}
	return nil, os.ErrNotExist
}
