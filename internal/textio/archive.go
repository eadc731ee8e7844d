package textio

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"os"
	"path"
	"strings"
)

// IsArchive reports whether the path is a regular file that holds a zip or tar archive, compressed or not.
// Note that PyTorch checkpoints, wheels and office documents are zip archives too.
func IsArchive(path string) bool {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	return startsAsArchive(file)
}

// PeekArchive is IsArchive for a stream that can be read only once, such as standard input.
// The returned reader gives the whole stream, including the bytes that were examined.
func PeekArchive(stream io.Reader) (whole io.Reader, isArchive bool) {
	var examined bytes.Buffer
	source := &countingReader{source: stream}
	isArchive = startsAsArchive(io.TeeReader(source, &examined))
	return io.MultiReader(&examined, source), isArchive
}

// startsAsArchive reads the start of a stream, and reports whether it is a zip or tar archive once decompressed.
func startsAsArchive(stream io.Reader) bool {
	content, err := removeCompression(stream)
	if err != nil {
		return false
	}
	defer content.Close()
	return content.innerPacking.isArchive()
}

// ListArchive returns the paths of the regular files in an archive, and writes nothing to disk.
// It cannot list a zip archive that has been compressed again.
func ListArchive(ctx context.Context, archivePath string) ([]string, error) {
	file, err := os.Open(archivePath)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content, err := removeCompression(cancellableReader{ctx, file})
	if err != nil {
		return nil, err
	}
	defer content.Close()

	var names []string
	members := 0
	addName := func(m member) error {
		if m.mode.IsRegular() && !m.isMacMetadata() {
			names = append(names, m.name)
		}
		members++
		return errors.Join(checkMemberCount(members), ctx.Err())
	}
	switch {
	case content.innerPacking == packedZip:
		err = walkZip(file, nil, addName)
	case content.Compressed:
		err = walkTar(content, addName)
	default: // Given the file itself, archive/tar seeks past the members' data.
		err = walkTar(io.NewSectionReader(file, 0, math.MaxInt64), addName)
	}
	return names, err
}

func checkMemberCount(members int) error {
	if members > maxMembers {
		return fmt.Errorf("%w: it has more than %d members; unpack it yourself, and name the part to read",
			ErrOverLimit, maxMembers)
	}
	return nil
}

// member is one entry of a zip or tar archive.
type member struct {
	// name is a relative path with forward slashes, which cannot lead out of the archive.
	name string
	mode fs.FileMode
	size int64
	// linkTarget is where a link points, relative to the archive's root. It may lead out of the archive.
	linkTarget string
	isHardLink bool
	open       func() (io.ReadCloser, error)
}

// confine removes a leading "/" or "../" from a member's name, as tar does when it extracts.
func confine(name string) string {
	return strings.TrimPrefix(path.Clean("/"+name), "/")
}

// isMacMetadata reports whether the member holds only the extended attributes that macOS adds to archives.
func (m member) isMacMetadata() bool {
	return strings.HasPrefix(m.name+"/", "__MACOSX/") || strings.HasPrefix(path.Base(m.name), "._")
}

// resolveSymlink returns a symbolic link's target relative to the archive's root. An absolute target stays absolute.
func resolveSymlink(name, target string) string {
	if path.IsAbs(target) {
		return target
	}
	return path.Join(path.Dir(name), target)
}

// tarSource notes whether a tar stream has run out. A whole archive never does, because it ends with a marker.
// archive/tar itself reports a clean end for an archive that is cut short between two members.
type tarSource struct {
	stream io.Reader
	ranOut bool
}

func (s *tarSource) Read(into []byte) (int, error) {
	n, err := s.stream.Read(into)
	if n < len(into) && errors.Is(err, io.EOF) {
		s.ranOut = true
	}
	return n, err
}

// Seek lets archive/tar skip a member's data. If it fails, that package reads the data instead.
func (s *tarSource) Seek(offset int64, whence int) (int64, error) {
	if seeker, canSeek := s.stream.(io.Seeker); canSeek {
		return seeker.Seek(offset, whence)
	}
	return 0, errors.ErrUnsupported
}

// walkTar calls visit for each member of a tar stream, until visit fails. It returns io.ErrUnexpectedEOF if the
// archive is cut short.
func walkTar(stream io.Reader, visit func(member) error) error {
	source := &tarSource{stream: stream}
	archive := tar.NewReader(source)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) && source.ranOut {
			return io.ErrUnexpectedEOF
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		m := member{name: confine(header.Name), mode: header.FileInfo().Mode(), size: header.Size}
		m.open = func() (io.ReadCloser, error) { return io.NopCloser(archive), nil }
		switch header.Typeflag {
		case tar.TypeXGlobalHeader: // `git archive` stores its commit id in one.
			continue
		case tar.TypeSymlink:
			m.linkTarget = resolveSymlink(m.name, header.Linkname)
		case tar.TypeLink:
			m.linkTarget = confine(header.Linkname)
			m.isHardLink = true
		}
		if err := visit(m); err != nil {
			return err
		}
	}
}

// walkZip calls visit for each member of a zip file, until visit fails. If checkTotals is set, it first sees the
// number of members and their declared size, which archive/zip holds them to, and can refuse the archive.
func walkZip(file *os.File, checkTotals func(members int, bytes int64) error, visit func(member) error) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	archive, err := zip.NewReader(file, info.Size())
	if err != nil {
		return fmt.Errorf("the zip archive is damaged or cut short; copy it again (%w)", err)
	}
	if checkTotals != nil {
		var totalBytes int64
		for _, entry := range archive.File {
			totalBytes += zipEntrySize(entry)
		}
		if err := checkTotals(len(archive.File), totalBytes); err != nil {
			return err
		}
	}
	for _, entry := range archive.File {
		if err := visit(zipMember(entry)); err != nil {
			return err
		}
	}
	return nil
}

// zipEntrySize returns an entry's declared size, capped just past the limit so that a sum of sizes cannot overflow.
func zipEntrySize(entry *zip.File) int64 {
	return int64(min(entry.UncompressedSize64, maxDiskBytes+1))
}

var errEncrypted = errors.New("it is encrypted; unpack the archive yourself")

// zipMember describes an entry of a zip archive. If the entry is a symbolic link, it reads the link's target.
func zipMember(entry *zip.File) member {
	const (
		encryptedFlag = 1
		maxLinkBytes  = 4096
	)
	name := strings.ReplaceAll(entry.Name, `\`, "/") // Windows PowerShell 5 writes backslashes.
	m := member{name: confine(name), mode: entry.Mode(), size: zipEntrySize(entry), open: entry.Open}
	if strings.HasSuffix(name, "/") {
		m.mode = fs.ModeDir
	}
	if entry.Flags&encryptedFlag != 0 {
		m.open = func() (io.ReadCloser, error) { return nil, errEncrypted }
	}
	if m.mode&fs.ModeSymlink == 0 {
		return m
	}
	if content, err := m.open(); err == nil { // A link that cannot be read has no target, and is reported later.
		defer content.Close()
		target, _ := io.ReadAll(io.LimitReader(content, maxLinkBytes))
		m.linkTarget = resolveSymlink(m.name, string(target))
	}
	return m
}

// cancellableReader fails once its context has ended.
type cancellableReader struct {
	ctx    context.Context
	source io.Reader
}

func (r cancellableReader) Read(into []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.source.Read(into)
}
