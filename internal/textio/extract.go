package textio

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// extractor writes the members of one archive to disk. It works through an os.Root, and makes links last and only
// to members, so nothing outside the archive's directory can be written or read.
type extractor struct {
	ctx     context.Context
	archive *Archive
	root    *os.Root
	buffer  []byte
	files   int
	links   []member
}

// extract creates archive.root, and writes the members of the archive in source to it.
func extract(ctx context.Context, archive *Archive, source io.Reader) error {
	content, err := removeCompression(cancellableReader{ctx, source})
	if err != nil {
		return err
	}
	defer content.Close()
	file, fileSize := asRegularFile(source)
	if archive.usage == nil {
		packedBytes := func() int64 { return max(fileSize, content.source.bytes) }
		archive.usage = &diskUsage{packedBytes: packedBytes, isStream: file == nil}
	}
	if err := os.MkdirAll(archive.root, 0o700); err != nil {
		return TempDirError(err)
	}
	root, err := os.OpenRoot(archive.root)
	if err != nil {
		return TempDirError(err)
	}
	defer root.Close()

	const copyBufferBytes = 256 << 10
	e := &extractor{ctx: ctx, archive: archive, root: root, buffer: make([]byte, copyBufferBytes)}
	switch {
	case ctx.Err() != nil:
		err = ctx.Err()
	case content.innerPacking == packedTar:
		err = e.extractTar(content.Reader)
	case content.innerPacking != packedZip:
		err = errors.New("it is not a zip or tar archive")
	case file != nil && !content.Compressed:
		err = e.extractZip(file)
	default:
		err = e.extractZipStream(content)
	}
	if err != nil {
		return err
	}
	e.makeLinks()
	if e.files == 0 && len(archive.Problems) > 0 {
		return fmt.Errorf("no file in the archive can be read (%w)", archive.Problems[0])
	}
	return nil
}

// asRegularFile returns the source and its size if it is a regular file, which allows random access.
func asRegularFile(source io.Reader) (*os.File, int64) {
	file, isFile := source.(*os.File)
	if !isFile {
		return nil, 0
	}
	info, err := file.Stat()
	if err != nil || !info.Mode().IsRegular() {
		return nil, 0
	}
	return file, info.Size()
}

// isFatal reports whether an error ends the extraction with nothing kept, as damage to the archive does not.
func (e *extractor) isFatal(err error) bool {
	return errors.Is(err, ErrOverLimit) || errors.Is(err, errTempDir) || e.ctx.Err() != nil
}

// addProblem records why a member, or the archive itself if name is empty, was not unpacked in full.
func (e *extractor) addProblem(name string, err error) {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	displayPath := e.archive.displayPath
	if name != "" {
		displayPath += string(filepath.Separator) + filepath.FromSlash(name)
	}
	e.archive.Problems = append(e.archive.Problems, &UnpackError{Path: displayPath, Err: err})
}

// extractTar keeps whatever comes before any damage, including the start of a truncated member.
func (e *extractor) extractTar(content *bufio.Reader) error {
	err := walkTar(content, e.extractMember)
	if err == nil {
		err = checkAfterTar(content)
	}
	switch {
	case err == nil:
		return nil
	case e.isFatal(err):
		return cmp.Or(e.ctx.Err(), err)
	case !errors.Is(err, errJoinedArchives):
		err = fmt.Errorf("the archive is damaged or cut short, so files may be missing or incomplete (%w)", err)
	}
	e.addProblem("", err)
	return nil
}

var errJoinedArchives = errors.New("another tar archive follows its end, and is not read; " +
	"unpack them all with tar --ignore-zeros")

// checkAfterTar reads what follows a tar archive's end marker, because a compressed stream's checksum is checked only
// at its end. It ignores that data, unless it is a second archive.
func checkAfterTar(content *bufio.Reader) error {
	_ = skipPadding(content) // A failure comes back at the next read.
	if detectPacking(content) == packedTar {
		return errJoinedArchives
	}
	if _, err := io.Copy(io.Discard, content); !errors.Is(err, ErrTrailingData) {
		return err
	}
	return nil
}

// extractZip goes on after a damaged member, because each member of a zip archive is stored by itself.
func (e *extractor) extractZip(file *os.File) error {
	return walkZip(file, e.archive.usage.check, func(m member) error {
		err := e.extractMember(m)
		if err == nil || e.isFatal(err) {
			return err
		}
		e.addProblem(m.name, err)
		return nil
	})
}

// extractZipStream first copies the archive to disk, because a zip archive's list of members is at its end.
func (e *extractor) extractZipStream(content io.Reader) error {
	file, err := os.CreateTemp(filepath.Dir(e.archive.root), "")
	if err != nil {
		return TempDirError(err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := e.copyWithinLimit(file, content); err != nil {
		return err
	}
	return e.extractZip(file)
}

// extractMember writes a regular file, and keeps a link for makeLinks. Directories are made when a file needs them.
// Pipes and devices hold no data, and are left out.
func (e *extractor) extractMember(m member) error {
	usage := e.archive.usage
	usage.members++
	if err := cmp.Or(e.ctx.Err(), usage.check(0, 0)); err != nil {
		return err
	}
	switch {
	case m.name == "" || m.isMacMetadata():
	case m.isHardLink || m.mode&fs.ModeSymlink != 0:
		e.links = append(e.links, m)
	case m.mode.IsRegular():
		return e.extractFile(m)
	}
	return nil
}

// extractFile replaces any earlier member of the same name, as tar does.
func (e *extractor) extractFile(m member) error {
	if err := e.checkDeclaredSize(m.size); err != nil {
		return err
	}
	content, err := m.open()
	if err != nil {
		return err
	}
	defer content.Close()
	_ = e.root.MkdirAll(path.Dir(m.name), 0o700) // If it fails, so does Create.
	file, err := e.root.Create(m.name)
	if err != nil {
		e.addProblem(m.name, err)
		return nil
	}
	e.files++
	err = e.copyWithinLimit(file, content)
	if closeErr := file.Close(); closeErr != nil {
		return TempDirError(closeErr)
	}
	return err
}

// checkDeclaredSize refuses a member that is too large before any of it is written. A stream's size is not known
// until its end, so a member of a stream is checked only while it is copied.
func (e *extractor) checkDeclaredSize(bytes int64) error {
	if e.archive.usage.isStream {
		return nil
	}
	return e.archive.usage.check(0, bytes)
}

// copyWithinLimit copies content to a file, and counts it against the archive's limit on disk use.
func (e *extractor) copyWithinLimit(file *os.File, content io.Reader) error {
	usage := e.archive.usage
	for {
		n, readErr := content.Read(e.buffer)
		usage.unpackedBytes += int64(n)
		if err := cmp.Or(e.ctx.Err(), usage.check(0, 0)); err != nil {
			return err
		}
		if _, err := file.Write(e.buffer[:n]); err != nil {
			return TempDirError(err)
		}
		if errors.Is(readErr, io.EOF) {
			return nil
		}
		if readErr != nil {
			return readErr
		}
	}
}

var errLinkLeavesArchive = errors.New("it is a link to a file that is not in the archive")

// makeLinks makes the links whose targets are files or directories of the archive. All targets are checked, and all
// directories made, before the first link exists, so no link can be reached through another.
func (e *extractor) makeLinks() {
	targetOfLink := map[string]string{}
	for _, link := range e.links {
		targetOfLink[link.name] = link.linkTarget
	}
	var inside []member
	for _, link := range e.links {
		var isInside bool
		link.linkTarget, isInside = e.followLinks(link.linkTarget, targetOfLink)
		if !isInside {
			e.addProblem(link.name, errLinkLeavesArchive)
			continue
		}
		_ = e.root.MkdirAll(path.Dir(link.name), 0o700) // If it fails, so does making the link.
		inside = append(inside, link)
	}
	for _, link := range inside {
		if err := e.makeLink(link); err != nil {
			e.addProblem(link.name, cmp.Or(errors.Unwrap(err), err))
		}
	}
}

// followLinks returns the file or directory that a link's target leads to, and reports whether the archive has it.
// The target may itself be a link that has not been made yet.
func (e *extractor) followLinks(target string, targetOfLink map[string]string) (final string, isInside bool) {
	const maxChainLength = 8 // It ends a circle of links.
	for range maxChainLength {
		if _, err := e.root.Lstat(target); err == nil {
			return target, true
		}
		next, isLink := targetOfLink[target]
		if !isLink {
			break
		}
		target = next
	}
	return "", false
}

// makeLink makes a hard link, or a relative symbolic link, to another member.
func (e *extractor) makeLink(link member) error {
	if link.isHardLink {
		if link.linkTarget == link.name { // tar writes this for a file that it is given twice.
			return nil
		}
		return e.root.Link(link.linkTarget, link.name)
	}
	target, _ := filepath.Rel(path.Dir(link.name), link.linkTarget) // It cannot fail for two paths inside one root.
	return e.root.Symlink(target, link.name)
}
