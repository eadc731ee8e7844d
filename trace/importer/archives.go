package importer

import (
	"context"
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kernelight/kernelight/internal/textio"
	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/importkit"
)

// An archive that the user names is always read as the directory that it holds. One that is found in a directory is
// read only if it seems to add a profile. Often it is the download that the files beside it came from, or it is a
// PyTorch checkpoint, which is a zip archive too.

var (
	errArchiveAddsNothing = fmt.Errorf("%w: it is an archive that adds no profile", importkit.ErrUnknownFormat)
	errEmptyArchive       = errors.New("the archive holds no files to import")
)

var archiveName = regexp.MustCompile(`(?i)\.(zip|tar|tgz|tzst|txz|tbz2?)$`)

// expandArchives replaces each recognized archive among the inputs with its members, or else gives it the error that
// says why not. It returns the new inputs, whose formats are not known yet.
func (t *importTask) expandArchives(ctx context.Context) []*input {
	isArchive := func(in *input) bool { return errors.Is(in.Err, textio.ErrArchive) }
	if !slices.ContainsFunc(t.inputs, isArchive) {
		return nil
	}
	recognized := newFileIndex()
	dirHasProfile := map[string]bool{}
	for _, in := range t.inputs {
		if in.Source != nil {
			recognized.addImported(in.Path)
			dirHasProfile[in.givenDir] = true
		}
		if in.Err == nil {
			recognized.addPathEndings(in.Path)
		}
	}

	var expanded, added []*input
	for _, in := range t.inputs {
		if !isArchive(in) {
			expanded = append(expanded, in)
			continue
		}
		var members []*input
		if in.wasGiven() || recognized.archiveAddsProfile(ctx, in.Path, dirHasProfile[in.givenDir]) {
			members, in.Err = t.unpack(ctx, in)
		} else {
			in.Err = errArchiveAddsNothing
		}
		in.Close()
		if in.Err != nil {
			expanded = append(expanded, in)
		}
		expanded = append(expanded, members...)
		added = append(added, members...)
	}
	t.inputs = expanded
	return added
}

// unpack unpacks an archive, and returns an input for each file and trace in it.
func (t *importTask) unpack(ctx context.Context, in *input) ([]*input, error) {
	var archive *textio.Archive
	var err error
	if stream := in.PipedArchive(); stream != nil {
		t.hasPipedArchive = true
		in.CancelWith(ctx)
		archive, err = t.unpacker.UnpackStream(ctx, in.Path, stream)
	} else {
		archive, err = t.unpacker.Unpack(ctx, in.Path)
	}
	if err != nil {
		return nil, err
	}
	t.unpackProblems = append(t.unpackProblems, archive.Problems...)

	if trace.IsTrace(archive.Dir) {
		stored := newInput(archive.Dir, in.Name, in.givenDir)
		stored.isTrace = true
		return []*input{stored}, nil
	}
	members, err := listDirectory(ctx, archive.Dir)
	if err != nil {
		return nil, err
	}
	if len(members) == 0 {
		return nil, errEmptyArchive
	}
	for _, member := range members {
		member.givenDir = in.Path
		if !in.wasGiven() { // The archive stands for a subdirectory.
			member.givenDir = in.givenDir
			member.Name = path.Join(in.Name, member.Name)
		}
	}
	return members, markRepeatedPaths(ctx, members)
}

// archiveAddsProfile reports whether an archive that was found in a directory is worth unpacking, given the files
// that have been recognized and whether any of them is in that directory. It judges by the members' names.
func (x fileIndex) archiveAddsProfile(ctx context.Context, archivePath string, dirHasProfile bool) bool {
	if x.stems[stemOf(archivePath)] || documentName.MatchString(plainName(archivePath)) {
		return false
	}
	if !dirHasProfile && archiveName.MatchString(textio.TrimCompressionSuffix(archivePath)) {
		return true
	}
	members, err := textio.ListArchive(ctx, archivePath)
	if err != nil || x.namePatterns[namePatternOf(archivePath)] {
		return true // If it cannot be listed, unpacking it keeps what can be read, or says what is wrong.
	}
	return slices.ContainsFunc(members, func(member string) bool {
		name := plainName(member)
		isProfile := isNamedLikeProfile(name) || x.namePatterns[namePatternOf(name)]
		isAlreadyUnpacked := x.pathEndings[distinctiveEnding(member)]
		return isProfile && !isAlreadyUnpacked && !strings.HasPrefix(name, ".")
	})
}

// distinctiveEnding returns a member's path from its first part with a number in it. The directories before that are
// often dropped when an archive is unpacked, while a number may be all that tells one rank's file from another's.
func distinctiveEnding(member string) string {
	parts := strings.Split(path.Join(path.Dir(member), plainName(member)), "/")
	first := max(slices.IndexFunc(parts, digits.MatchString), 0)
	return strings.Join(parts[first:], "/")
}

// warnOfUnpackProblems stores a warning for each archive or member that was not unpacked in full, other than a
// document such as a link to a log.
func (t *importTask) warnOfUnpackProblems(w *trace.Writer) {
	for _, problem := range t.unpackProblems {
		unpackErr, hasPath := errors.AsType[*textio.UnpackError](problem)
		if hasPath && documentName.MatchString(filepath.Base(unpackErr.Path)) {
			continue
		}
		t.warn(w, trace.Warning{
			ID:      unreadableInput,
			Message: problem.Error(),
			Advice: "If a rank's profile is missing, the totals lack that rank and another may be blamed for it. " +
				"Make or copy the archive again.",
		})
	}
}
