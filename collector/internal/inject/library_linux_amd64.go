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

func (p *Process) chooseBuild(builds iter.Seq2[[]byte, error]) (library, stub []byte, err error) {
	var reasons []string
	for library, err := range builds {
		if err == nil {
			stub, err = p.stubOf(library)
			if err == nil {
				return library, stub, nil
			}
		}
		reasons = append(reasons, err.Error())
	}
	return nil, nil, errors.New(
		"there is no probe that it can load (a release archive has one for any glibc from 2.28): " + strings.Join(
			reasons,
			"; and ",
		),
	)
}

// stubOf fails for a build that the process could not load.
func (p *Process) stubOf(library []byte) ([]byte, error) {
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
			if p.objectThat(func(o *object) bool { return o.isLibc() && o.mentions(version.Dep) }) == nil {
				return nil, fmt.Errorf("the one at hand needs %s, which is newer than the worker's", version.Dep)
			}
		}
	}
	return file.Section(stubSection).Data()
}

// place writes the library where the process can map it, and returns its path there.
func (p *Process) place(library []byte, longestPath int) (name string, remove func(), err error) {
	// Its links must not lead us out of its container.
	root, err := os.OpenRoot(p.path("root"))
	if err != nil {
		return "", nil, p.explain(err)
	}
	var reasons []string
	for _, folder := range []string{"/tmp", "/var/tmp", "/dev/shm", "/run", p.Getenv("TMPDIR"), p.Getenv("HOME")} {
		name = path.Join(folder, ProbePrefix+strings.ToLower(rand.Text())+".so")
		if !path.IsAbs(folder) || len(name) > longestPath {
			continue
		}
		removeAbandoned(root, path.Dir(name[1:]))
		err = p.write(root, name[1:], library)
		if err == nil {
			return name, func() { _, _ = root.Remove(name[1:]), root.Close() }, nil // once mapped, it needs no name
		}
		reasons = append(reasons, fmt.Sprintf("%s: %v", folder, cmp.Or(errors.Unwrap(err), err)))
	}
	_ = root.Close()
	return "", nil, fmt.Errorf(
		"there is no folder from which it could load the probe (%s); give it a writable /tmp that allows running code",
		strings.Join(reasons, ", "),
	)
}

func (p *Process) write(root *os.Root, name string, library []byte) error {
	if err := p.mayEnter(root, path.Dir(name)); err != nil {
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
	err = cmp.Or(err, file.Chmod(readable), file.Close())
	if err != nil { // whatever our umask
		_ = root.Remove(name)
	}
	return err
}

// mayEnter checks the process's own right, which is less than ours if we are root.
func (p *Process) mayEnter(root *os.Root, folder string) error {
	theirs := credentialsIn(statusOf(p.path("status")))
	for ; folder != "."; folder = path.Dir(folder) {
		var stat unix.Stat_t
		file, err := root.OpenFile(folder, unix.O_PATH|unix.O_DIRECTORY, 0)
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
