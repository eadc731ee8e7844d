// Package scratch makes working directories that a later run removes if their process was killed.
//
// A process holds a lock on a file in each of its directories, and the system releases that lock however the
// process ends. Unlike a pid, a lock means the same in every container, and on every host that shares the locks.
package scratch

import (
	"cmp"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// LockFile is the name of the locked file in a directory.
const LockFile = ".kernelight-lock"

var directoryName = regexp.MustCompile(`^\.?kernelight-\w+-[0-9a-f]{12}\.tmp$`)

// Dir is a working directory that this process holds.
type Dir struct {
	Path string
	lock *os.File // It is nil where the file system has no locks, and after Release.
}

// Temp makes a directory that only this user can enter, in the system's temporary directory. purpose is one word,
// which becomes part of its name.
func Temp(purpose string) (*Dir, error) {
	SweepTemp()
	directory, err := create(os.TempDir(), "kernelight-"+purpose+"-", 0o700)
	if err == nil {
		ownTemps.Store(directory.Path, true)
	}
	return directory, err
}

// ownTemps holds the paths of the directories that Temp has made, and that have not been removed.
var ownTemps sync.Map

// RemoveOwnTemps deletes this process's temporary directories. It is for a process that exits with work still under
// way.
func RemoveOwnTemps() {
	for path := range ownTemps.Range {
		_ = os.RemoveAll(path.(string)) // There is no time left to try again.
	}
}

// Beside makes a hidden directory next to a destination, for what will be renamed to it.
// It first removes what killed runs left there.
func Beside(destination string, mode fs.FileMode) (*Dir, error) {
	parent := filepath.Dir(destination)
	Sweep(parent)
	return create(parent, prefixFor(destination), mode)
}

// prefixFor returns the start of the name of every working directory for a destination.
func prefixFor(destination string) string {
	return fmt.Sprintf(".kernelight-%08x-", crc32.ChecksumIEEE([]byte(filepath.Base(destination))))
}

// create makes and locks a directory with a random name.
func create(parent, prefix string, mode fs.FileMode) (*Dir, error) {
	directory := &Dir{Path: filepath.Join(parent, fmt.Sprintf("%s%012x.tmp", prefix, rand.Uint64N(1<<48)))}
	if err := os.Mkdir(directory.Path, mode); err != nil {
		return nil, err
	}
	if err := directory.hold(); err != nil {
		_ = directory.Remove() // The first error is the one to report.
		return nil, err
	}
	return directory, nil
}

// hold creates and locks the directory's lock file. The file gets its name only once it is locked, so that a sweep
// never finds a live directory unlocked.
func (f *Dir) hold() error {
	path := filepath.Join(f.Path, LockFile)
	file, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	if lock(file) != nil { // A directory with no lock file is usable, and is never swept.
		return cmp.Or(file.Close(), os.Remove(file.Name()))
	}
	f.lock = file
	return os.Rename(file.Name(), path)
}

// Rename moves the directory, which stays held. Under its new name it is never swept.
func (f *Dir) Rename(path string) error {
	if err := os.Rename(f.Path, path); err != nil {
		return err
	}
	f.Path = path
	return nil
}

// Release unlocks the directory, and keeps its contents.
func (f *Dir) Release() {
	if f.lock == nil {
		return
	}
	_ = os.Remove(filepath.Join(f.Path, LockFile)) // An unlocked one that stays does no harm.
	_ = f.lock.Close()
	f.lock = nil
}

// Remove deletes the directory. The lock file goes last, so that a sweep can finish a removal that was killed.
func (f *Dir) Remove() error {
	entries, _ := os.ReadDir(f.Path) // The last step reports what could not be removed.
	for _, entry := range entries {
		if entry.Name() != LockFile {
			_ = os.RemoveAll(filepath.Join(f.Path, entry.Name()))
		}
	}
	f.Release()
	ownTemps.Delete(f.Path)
	return os.RemoveAll(f.Path)
}

// HasOtherWriter reports whether another live process is writing the destination, directly or in a directory that
// Beside made for it.
func (f *Dir) HasOtherWriter(destination string) bool {
	parent := filepath.Dir(destination)
	for _, name := range workingDirectoriesIn(parent) {
		isRival := strings.HasPrefix(name, prefixFor(destination)) && name != filepath.Base(f.Path)
		if isRival && IsHeld(filepath.Join(parent, name)) {
			return true
		}
	}
	return IsHeld(destination) // It comes last, since a rival may be renamed to it at any moment.
}

// IsHeld reports whether a live process holds the directory.
func IsHeld(directory string) bool { return errors.Is(tryLock(directory), errHeld) }

var errHeld = errors.New("a live process holds the lock")

// SweepTemp sweeps the system's temporary directory, once in the life of the process.
func SweepTemp() { sweepTemp() }

var sweepTemp = sync.OnceFunc(func() { Sweep(os.TempDir()) })

// Sweep removes the working directories in parent that belong to this user, and whose process has ended.
func Sweep(parent string) {
	for _, name := range workingDirectoriesIn(parent) {
		directory := Dir{Path: filepath.Join(parent, name)}
		info, err := os.Lstat(directory.Path)
		if err == nil && info.IsDir() && ownedByThisUser(info) && tryLock(directory.Path) == nil {
			_ = directory.Remove() // The next sweep tries again.
		}
	}
}

// workingDirectoriesIn lists the entries of parent that are named like our working directories.
func workingDirectoriesIn(parent string) (names []string) {
	entries, _ := os.ReadDir(parent) // A directory that cannot be listed has nothing for us.
	for _, entry := range entries {
		if directoryName.MatchString(entry.Name()) {
			names = append(names, entry.Name())
		}
	}
	return names
}
