package inject

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"debug/elf"
	"errors"
	"fmt"
	"iter"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"
)

// chooseBuild returns the first build of the probe that the process could load, and the stub that it carries.
func (p *Process) chooseBuild(builds iter.Seq2[[]byte, error]) (library, stub []byte, err error) {
	var reasons []string
	for library, err := range builds {
		if err == nil {
			stub, err = p.extractStub(library)
			if err == nil {
				return library, stub, nil
			}
		}
		reasons = append(reasons, err.Error())
	}
	return nil, nil, fmt.Errorf("there is no probe that it can load "+
		"(a release archive has one for any glibc from 2.28): %s", strings.Join(reasons, "; and "))
}

// extractStub returns the stub's machine code from a build of the probe. It fails if the process could not load that
// build, because it is for another processor or a newer glibc.
func (p *Process) extractStub(library []byte) ([]byte, error) {
	file, err := elf.NewFile(bytes.NewReader(library))
	if err != nil || file.Machine != elf.EM_X86_64 || file.Section(stubSection) == nil {
		return nil, errors.New("the one at hand is not for amd64")
	}
	needs, err := file.DynamicVersionNeeds()
	if err != nil {
		return nil, err
	}
	for _, need := range needs {
		for _, version := range need.Needs {
			providesVersion := func(o *object) bool { return o.isLibc() && o.hasDynamicString(version.Dep) }
			if p.findObject(providesVersion) == nil {
				return nil, fmt.Errorf("the one at hand needs %s, which is newer than the worker's", version.Dep)
			}
		}
	}
	return file.Section(stubSection).Data()
}

// installLibrary writes the library to a directory from which the process can map it, and returns its path as the
// process sees it. Call remove once the library is loaded, since it then needs no name.
func (p *Process) installLibrary(library []byte, maxPathLength int) (name string, remove func(), err error) {
	// The process's symbolic links must not lead us out of its container.
	root, err := os.OpenRoot(p.path("root"))
	if err != nil {
		return "", nil, p.explainError(err)
	}
	var reasons []string
	for _, directory := range []string{"/tmp", "/var/tmp", "/dev/shm", "/run", p.Getenv("TMPDIR"), p.Getenv("HOME")} {
		name = path.Join(directory, ProbePrefix+strings.ToLower(rand.Text())+".so")
		if !path.IsAbs(directory) || len(name) > maxPathLength {
			continue
		}
		removeAbandoned(root, path.Dir(name[1:]))
		err = p.writeLibrary(root, name[1:], library)
		if err == nil {
			return name, func() {
				_ = root.Remove(name[1:])
				_ = root.Close()
			}, nil
		}
		reasons = append(reasons, fmt.Sprintf("%s: %v", directory, cmp.Or(errors.Unwrap(err), err)))
	}
	_ = root.Close()
	return "", nil, fmt.Errorf("there is no directory from which it could load the probe (%s); "+
		"give it a writable /tmp that allows running code", strings.Join(reasons, ", "))
}

// writeLibrary creates a file that anyone may read, below the process's root. It fails if the process could not
// reach the file, or could not run code from it.
func (p *Process) writeLibrary(root *os.Root, name string, library []byte) error {
	if err := p.checkCanEnter(root, path.Dir(name)); err != nil {
		return err
	}
	const readable = 0o444
	file, err := root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, readable)
	if err != nil {
		return err
	}
	var system unix.Statfs_t
	err = unix.Fstatfs(int(file.Fd()), &system)
	if err == nil && system.Flags&unix.ST_NOEXEC != 0 {
		err = errors.New("mounted noexec")
	}
	if err == nil {
		_, err = file.Write(library)
	}
	err = cmp.Or(err, file.Chmod(readable), file.Close()) // Chmod overrides our umask.
	if err != nil {
		_ = root.Remove(name)
	}
	return err
}

// checkCanEnter fails unless the process's user may enter a directory and each of its parents. That user may have
// fewer rights than we do.
func (p *Process) checkCanEnter(root *os.Root, directory string) error {
	theirs := parseCredentials(readStatus(p.path("status")))
	for ; directory != "."; directory = path.Dir(directory) {
		var stat unix.Stat_t
		file, err := root.OpenFile(directory, unix.O_PATH|unix.O_DIRECTORY, 0)
		if err != nil {
			return err
		}
		if err := cmp.Or(unix.Fstat(int(file.Fd()), &stat), file.Close()); err != nil {
			return err
		}
		if !theirs.maySearch(stat) {
			return errors.New("closed to its user")
		}
	}
	return nil
}
