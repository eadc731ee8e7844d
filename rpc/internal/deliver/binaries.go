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

// Binaries finds the agent to send for each architecture, and remembers it. It is safe for concurrent use.
type Binaries struct {
	// Program is the kernelight binary that is running.
	Program string

	mu     sync.Mutex
	agents map[string]*binary
}

// binary is a Linux program on this machine that can be sent to a target.
type binary struct {
	path, hash string
	size       int64
	// static is set if it needs no C library.
	static bool
	// packed returns its bytes, gzipped. It does that work only once.
	packed func() ([]byte, error)
}

// architectures gives the GOARCH and the ELF machine for each output of `uname -m` that is supported.
var architectures = map[string]struct {
	name    string
	machine elf.Machine
}{
	"x86_64":  {"amd64", elf.EM_X86_64},
	"aarch64": {"arm64", elf.EM_AARCH64},
	"arm64":   {"arm64", elf.EM_AARCH64},
}

// releaseAdvice says how to get a static agent. The layout that it names is the one that `GOOS=linux go install` makes.
func releaseAdvice(architecture string) string {
	return fmt.Sprintf("Use a release archive, which carries static agents; or build one with "+
		"`CGO_ENABLED=0 GOOS=linux GOARCH=%s go build ./cmd/kernelight`, "+
		"and put it in a directory linux_%[1]s beside this program.", architecture)
}

// agentFor returns the agent for a processor, as `uname -m` names it. That is this program or the one in linux_GOARCH
// beside it, and a static one is preferred.
func (b *Binaries) agentFor(processor string) (*binary, error) {
	wanted, supported := architectures[processor]
	if !supported {
		return nil, &FixableError{
			fmt.Sprintf("its processor is %.40q, and the agent runs on x86_64 and aarch64", processor),
			"Copy the engine's own profile from there, and use `kernelight import`.",
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if cached := b.agents[wanted.name]; cached != nil {
		return cached, nil
	}
	program, err := filepath.EvalSymlinks(b.Program)
	if err != nil {
		return nil, err
	}
	var best *binary
	for _, path := range []string{program, filepath.Join(filepath.Dir(program), "linux_"+wanted.name, "kernelight")} {
		candidate := inspectBinary(path, wanted.machine)
		if candidate != nil && (best == nil || candidate.static && !best.static) {
			best = candidate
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
	if b.agents == nil {
		b.agents = map[string]*binary{}
	}
	b.agents[wanted.name] = best
	return best, nil
}

// inspectBinary describes a file if it is a Linux program for the machine, and otherwise returns nil.
func inspectBinary(path string, machine elf.Machine) *binary {
	file, err := elf.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	isLinux := file.OSABI == elf.ELFOSABI_NONE || file.OSABI == elf.ELFOSABI_LINUX
	if !isLinux || file.Machine != machine {
		return nil
	}
	return &binary{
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

// pack returns the program's bytes, gzipped.
func (b *binary) pack() ([]byte, error) {
	var packed bytes.Buffer
	writer := gzip.NewWriter(&packed)
	if _, err := copyFile(writer, b.path); err != nil {
		return nil, err
	}
	err := writer.Close()
	return packed.Bytes(), err
}

// copyFile writes a file's content to a writer, and returns its size.
func copyFile(to io.Writer, path string) (int64, error) {
	file, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return io.Copy(to, file)
}

// PackedCompanion returns, gzipped, the named program that comes with the agent for an architecture. It looks in
// linux_GOARCH beside the program, and then beside the program itself.
func PackedCompanion(program, name, architecture string) ([]byte, error) {
	program, err := filepath.EvalSymlinks(program)
	if err != nil {
		return nil, err
	}
	for _, supported := range architectures {
		if supported.name != architecture {
			continue
		}
		for _, directory := range []string{"linux_" + architecture, "."} {
			path := filepath.Join(filepath.Dir(program), directory, name)
			if companion := inspectBinary(path, supported.machine); companion != nil {
				return companion.pack()
			}
		}
	}
	return nil, os.ErrNotExist
}
