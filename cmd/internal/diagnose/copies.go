package diagnose

// People often leave a compressed or archived copy beside a log. This file finds those copies, which are not read.

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/textio"
)

// isCompressedCopy reports whether a file such as server.log.gz repeats a server.log beside it that is read too.
func (r *logReader) isCompressedCopy(f file) bool {
	original := textio.TrimCompressionSuffix(f.path)
	return original != f.path && r.lister.seen[realPath(original)] && isCopyOf(r.ctx, f.path, original)
}

// isArchivedCopy reports whether a member of an archive repeats a log outside the archives. That log's path must end
// with the member's, as it does after unpacking.
func (r *logReader) isArchivedCopy(archive *textio.Archive, member file) bool {
	pathInArchive := strings.TrimPrefix(member.path, filepath.Clean(archive.Dir))
	return member.skipReason == "" && slices.ContainsFunc(r.unarchivedLogs, func(original string) bool {
		return strings.HasSuffix(original, pathInArchive) && isCopyOf(r.ctx, member.path, original)
	})
}

// isCopyOf reports whether the original begins with all the text of the copy. It may have grown since it was packed.
// The result is false if either cannot be read, so that reading it as a log reports the cause.
func isCopyOf(ctx context.Context, copyPath, originalPath string) bool {
	if !isRegularFile(copyPath) || !isRegularFile(originalPath) { // A pipe can be read only once.
		return false
	}
	copied, err := textio.Open(copyPath, "")
	if err != nil {
		return false
	}
	defer copied.Close()
	original, err := textio.Open(originalPath, "")
	if err != nil {
		return false
	}
	defer original.Close()
	_, err = io.Copy(prefixChecker{ctx, original}, copied)
	return err == nil
}

func isRegularFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

var errNotAPrefix = errors.New("the texts differ")

// prefixChecker is a writer that fails unless it is given the bytes that come next in the original.
type prefixChecker struct {
	ctx      context.Context
	original io.Reader
}

// Write compares a chunk with as many bytes of the original.
func (c prefixChecker) Write(chunk []byte) (int, error) {
	expected := make([]byte, len(chunk))
	if _, err := io.ReadFull(c.original, expected); err != nil || !bytes.Equal(chunk, expected) {
		return 0, errNotAPrefix
	}
	return len(chunk), c.ctx.Err()
}
