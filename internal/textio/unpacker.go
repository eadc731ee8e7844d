package textio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/kernelight/kernelight/internal/scratch"
)

// Unpacker unpacks zip and tar archives into a temporary directory, so that the code which reads a directory
// can read them too. Its zero value is ready to use. Unpack and Close are not safe for concurrent use.
type Unpacker struct {
	temporary *scratch.Dir
	archives  []*Archive
}

// Archive is an archive that has been unpacked.
type Archive struct {
	// Dir is the directory to read in place of the archive. If the archive holds nothing but one directory,
	// Dir is that directory. Never show it to a user: pass the paths under it to Unpacker.DisplayPath.
	Dir string
	// Problems lists what was not unpacked in full, such as the end of a truncated archive or a link that leads out
	// of it. Each is an *UnpackError. The caller warns of them.
	Problems []error

	// root is the directory on disk that stands for displayPath. It has the archive's name, so that a reader which
	// takes a rank from a directory's name finds the same one in both.
	root        string
	displayPath string
	depth       int // It is 1 for an archive that is not inside another.
	usage       *diskUsage
}

// UnpackError says why an archive, or one of its members, was not unpacked in full.
type UnpackError struct {
	// Path is the display path of the archive or the member.
	Path string
	Err  error
}

func (e *UnpackError) Error() string { return e.Path + ": " + e.Err.Error() }
func (e *UnpackError) Unwrap() error { return e.Err }

// diskUsage is what an archive and the archives inside it have used of their limits.
type diskUsage struct {
	// packedBytes returns the size of the outermost archive, or of a stream so far.
	packedBytes   func() int64
	isStream      bool
	unpackedBytes int64
	members       int
}

// check returns an error if the given members and bytes would pass a limit.
func (u *diskUsage) check(members int, bytes int64) error {
	return cmp.Or(
		checkMemberCount(u.members+members),
		CheckDiskUse(u.packedBytes(), u.unpackedBytes+min(bytes, maxDiskBytes+1)),
	)
}

// Unpack unpacks the archive at a path for which IsArchive is true. The path may lie in an archive that this
// Unpacker has unpacked, and the two then share their limits. Unpack fails if a limit is passed or if no file
// can be read. Its errors do not name the archive.
func (u *Unpacker) Unpack(ctx context.Context, path string) (*Archive, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	archive := &Archive{displayPath: u.DisplayPath(path), depth: 1}
	if outer := u.archiveHolding(path); outer != nil {
		archive.depth = outer.depth + 1
		archive.usage = outer.usage
	}
	if archive.depth > maxArchiveDepth {
		return nil, fmt.Errorf("%w: archives are nested more than %d deep; unpack the outer one first",
			ErrOverLimit, maxArchiveDepth)
	}
	return u.unpack(ctx, archive, file)
}

// UnpackStream is Unpack for a stream for which PeekArchive is true. The name stands for it in display paths.
func (u *Unpacker) UnpackStream(ctx context.Context, name string, stream io.Reader) (*Archive, error) {
	return u.unpack(ctx, &Archive{displayPath: name, depth: 1}, stream)
}

// unpack extracts an archive from the source into a new subdirectory of the temporary directory, and remembers it.
func (u *Unpacker) unpack(ctx context.Context, archive *Archive, source io.Reader) (*Archive, error) {
	var err error
	if u.temporary == nil {
		u.temporary, err = scratch.Temp("archive")
		if err != nil {
			return nil, TempDirError(err)
		}
	}
	archive.root = filepath.Join(u.temporary.Path, strconv.Itoa(len(u.archives)), filepath.Base(archive.displayPath))
	if err := extract(ctx, archive, source); err != nil {
		_ = os.RemoveAll(filepath.Dir(archive.root)) // Close tries again.
		return nil, err
	}
	archive.Dir = innermostDirectory(archive.root)
	u.archives = append(u.archives, archive)
	return archive, nil
}

// innermostDirectory descends from dir for as long as a directory holds nothing but one other directory.
func innermostDirectory(dir string) string {
	for {
		entries, _ := os.ReadDir(dir) // The caller meets any failure when it reads the directory.
		if len(entries) != 1 || !entries[0].IsDir() {
			return dir
		}
		dir = filepath.Join(dir, entries[0].Name())
	}
}

// archiveHolding returns the unpacked archive that a path on disk lies in, or nil.
func (u *Unpacker) archiveHolding(path string) *Archive {
	const separator = string(filepath.Separator)
	for _, archive := range u.archives {
		if strings.HasPrefix(path+separator, archive.root+separator) {
			return archive
		}
	}
	return nil
}

// DisplayPath returns the path to show for a file on disk. For an unpacked file, that is the member's name under
// the archive's path, such as logs.zip/host1/server.log. Any other path is returned as it is.
func (u *Unpacker) DisplayPath(path string) string {
	archive := u.archiveHolding(path)
	if archive == nil {
		return path
	}
	return archive.displayPath + strings.TrimPrefix(path, archive.root)
}

// DisplayText replaces the paths of unpacked files in a message with their display paths.
func (u *Unpacker) DisplayText(message string) string {
	for _, archive := range u.archives {
		// Only the directories are replaced, because the message may hold the archive's own name in escaped form.
		onDisk, _ := filepath.Split(archive.root)
		displayed, _ := filepath.Split(archive.displayPath)
		message = strings.ReplaceAll(message, onDisk, displayed)
	}
	return message
}

// Close removes everything that was unpacked.
func (u *Unpacker) Close() error {
	temporary := u.temporary
	*u = Unpacker{}
	if temporary == nil {
		return nil
	}
	return temporary.Remove()
}

// errTempDir is wrapped by the errors that TempDirError returns.
var errTempDir = errors.New("set TMPDIR to a directory with room")

// TempDirError explains a failure to write unpacked data to the temporary directory. It does not wrap the cause,
// so that callers do not take it for a fault of the input.
func TempDirError(cause error) error {
	if pathErr, ok := errors.AsType[*os.PathError](cause); ok {
		cause = pathErr.Err
	}
	return fmt.Errorf("cannot unpack it into %s (%w): %s", os.TempDir(), errTempDir, cause.Error())
}
