package importer

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/trace/internal/intake"
)

// errPacked is wrapped for an archive, and for a compression other than gzip.
var errPacked = fmt.Errorf("%w: it is packed", intake.ErrUnknownFormat)

var packings = []struct {
	name, magic string
	offset      int
}{
	{"zstd", "\x28\xb5\x2f\xfd", 0}, {"xz", "\xfd7zXZ\x00", 0}, {"bzip2", "1AY&SY", 4}, {"lz4", "\x04\x22\x4d\x18", 0},
	{"zip", "PK\x03\x04", 0}, {"7z", "7z\xbc\xaf\x27\x1c", 0}, {"rar", "Rar!\x1a\x07", 0}, {"tar", "ustar", 257},
}

// checkPacking returns an error that names a packing which is not read.
func checkPacking(head []byte) error {
	for _, p := range packings {
		if bytes.HasPrefix(head[min(p.offset, len(head)):], []byte(p.magic)) {
			return fmt.Errorf("%w with %s; unpack it first, since only gzip is read", errPacked, p.name)
		}
	}
	return nil
}

// mayHoldProfile is false for an archive whose members have all been unpacked and read, or are no profiles.
func (r readFiles) mayHoldProfile(ctx context.Context, archive string) bool {
	members, err := listArchive(ctx, archive)
	if err != nil {
		return true
	}
	for _, member := range members {
		name := unwrapped(path.Base(member))
		isProfile := profileName.MatchString(name) || rankName.MatchString(name) || r.patterns[patternOf(name)]
		if isProfile && !r.endings[numberedEnding(member)] && !strings.HasPrefix(name, ".") {
			return true
		}
	}
	return false
}

// numberedEnding leaves out the folders that wrap an archive's member, which are often dropped in unpacking.
// A folder with a number stays, since that may be all that tells one rank's file from another's.
func numberedEnding(member string) string {
	parts := strings.Split(path.Join(path.Dir(member), unwrapped(path.Base(member))), "/")
	first := max(slices.IndexFunc(parts, digits.MatchString), 0)
	return strings.Join(parts[first:], "/")
}

// listArchive returns the names in a zip file, or in a tar file that is plain or gzipped.
func listArchive(ctx context.Context, archive string) (members []string, err error) {
	if zipped, err := zip.OpenReader(archive); err == nil {
		defer zipped.Close()
		for _, file := range zipped.File {
			members = append(members, file.Name)
		}
		return members, nil
	}
	in := &intake.Input{Path: archive}
	defer in.Close()
	in.CancelWith(ctx)
	text, err := in.Text()
	if err != nil {
		return nil, err
	}
	for tarred := tar.NewReader(text); ; {
		header, err := tarred.Next()
		if errors.Is(err, io.EOF) {
			return members, nil
		} else if err != nil {
			return nil, err
		}
		members = append(members, header.Name)
	}
}
