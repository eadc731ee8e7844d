package textio

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// entry is a member of a test archive. It is a symbolic link if it has a target.
type entry struct{ name, text, target string }

func tarOf(t *testing.T, entries ...entry) string {
	t.Helper()
	var out bytes.Buffer
	writer := tar.NewWriter(&out)
	for _, e := range entries {
		header := &tar.Header{Name: e.name, Size: int64(len(e.text)), Linkname: e.target}
		if e.target != "" {
			header.Typeflag = tar.TypeSymlink
		}
		if err := writer.WriteHeader(header); err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(writer, e.text) // Close reports any failure.
	}
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func zipOf(t *testing.T, entries ...entry) string {
	t.Helper()
	var out bytes.Buffer
	writer := zip.NewWriter(&out)
	for _, e := range entries {
		header := &zip.FileHeader{Name: e.name}
		if e.target != "" {
			header.SetMode(fs.ModeSymlink)
		}
		member, err := writer.CreateHeader(header)
		if err != nil {
			t.Fatal(err)
		}
		_, _ = io.WriteString(member, e.text+e.target) // Close reports any failure.
	}
	if err := writer.Close(); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func newUnpacker(t *testing.T) *Unpacker {
	unpacker := &Unpacker{}
	t.Cleanup(func() { _ = unpacker.Close() })
	return unpacker
}

func unpackFile(t *testing.T, unpacker *Unpacker, path string) *Archive {
	t.Helper()
	archive, err := unpacker.Unpack(t.Context(), path)
	if err != nil {
		t.Fatal(err)
	}
	return archive
}

// checkFiles compares the files under a directory with the wanted text for each relative path.
func checkFiles(t *testing.T, dir string, want map[string]string) {
	t.Helper()
	got := map[string]string{}
	err := fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := os.ReadFile(filepath.Join(dir, name))
		got[name] = string(text)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if !maps.Equal(got, want) {
		t.Errorf("got files %q, want %q", got, want)
	}
}

func TestArchiveIsReadAsItsDirectory(t *testing.T) {
	t.Parallel()
	entries := []entry{
		{name: "run/a.log", text: "A"},
		{name: "run/host/b.log", text: "B"},
		{name: "run/host/latest.log", target: "../a.log"},
		{name: "run/current.log", target: "host/latest.log"},
		{name: "__MACOSX/run/._a.log", text: "attributes"},
	}
	want := map[string]string{"a.log": "A", "host/b.log": "B", "host/latest.log": "A", "current.log": "A"}
	for name, content := range map[string]string{
		"x.zip":     zipOf(t, entries...),
		"x.zip.gz":  compress(t, packedGzip, zipOf(t, entries...)),
		"x.tar":     tarOf(t, entries...),
		"x.tar.zst": compress(t, packedZstd, tarOf(t, entries...)),
	} {
		t.Run(name, func(t *testing.T) {
			path := writeFile(t, name, content)
			if !IsArchive(path) {
				t.Fatal("IsArchive is false")
			}
			unpacker := newUnpacker(t)
			archive := unpackFile(t, unpacker, path)
			checkFiles(t, archive.Dir, want)
			member := filepath.Join(archive.Dir, "a.log")
			if got := unpacker.DisplayPath(member); got != path+"/run/a.log" {
				t.Errorf("got the display path %s, want run/a.log under %s", got, path)
			}
			if got := unpacker.DisplayText("open " + member); got != "open "+path+"/run/a.log" {
				t.Errorf("got the message %q, want one with run/a.log under %s", got, path)
			}

			stream, isArchive := PeekArchive(strings.NewReader(content))
			if !isArchive {
				t.Fatal("PeekArchive is false")
			}
			streamed, err := unpacker.UnpackStream(t.Context(), "stdin", stream)
			if err != nil {
				t.Fatal(err)
			}
			checkFiles(t, streamed.Dir, want)

			if err := unpacker.Close(); err != nil {
				t.Fatal(err)
			}
			if _, err := os.Stat(filepath.Join(archive.root, "..", "..")); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("after Close, the temporary directory gives %v, want it gone", err)
			}
		})
	}
}

// This is how `tar cf x.tar .` names its members.
func TestMembersMayBeginWithADot(t *testing.T) {
	t.Parallel()
	content := tarOf(t, entry{name: "./a.log", text: "A"}, entry{name: "./host/b.log", text: "B"})
	archive := unpackFile(t, newUnpacker(t), writeFile(t, "x.tar", content))
	checkFiles(t, archive.Dir, map[string]string{"a.log": "A", "host/b.log": "B"})
}

func TestListArchiveNamesTheFiles(t *testing.T) {
	t.Parallel()
	entries := []entry{{name: "./run/a", text: "A"}, {name: "run/link", target: "a"}, {name: "run/b"}}
	plainTar := tarOf(t, entries...)
	for _, content := range []string{zipOf(t, entries...), plainTar, compress(t, packedXZ, plainTar)} {
		got, err := ListArchive(t.Context(), writeFile(t, "x", content))
		if want := []string{"run/a", "run/b"}; err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q and error %v, want %q", got, err, want)
		}
	}
}

func TestMembersAndLinksStayInsideTheArchive(t *testing.T) {
	t.Parallel()
	outside := writeFile(t, "outside", "private")
	entries := []entry{
		{name: "../../up", text: "1"},
		{name: "/absolute", text: "2"},
		{name: "absolute-link", target: outside},
		{name: "relative-link", target: "../../../../../.." + outside},
		{name: "link-to-link", target: "absolute-link"},
		{name: "circle", target: "circle"},
		{name: "dir", target: filepath.Dir(outside)},
		{name: "dir/outside", text: "3"},
	}
	for _, content := range []string{tarOf(t, entries...), zipOf(t, entries...)} {
		archive := unpackFile(t, newUnpacker(t), writeFile(t, "x", content))
		checkFiles(t, archive.Dir, map[string]string{"up": "1", "absolute": "2", "dir/outside": "3"})
		checkFiles(t, filepath.Dir(outside), map[string]string{"outside": "private"})
		if len(archive.Problems) != 5 {
			t.Errorf("got the problems %q, want one for each of the five links", archive.Problems)
		}
	}
}

func TestDamagedArchiveKeepsWhatCanBeRead(t *testing.T) {
	t.Parallel()
	entries := []entry{{name: "a", text: "whole"}, {name: "b", text: "0123456789"}}
	truncatedTar, _, _ := strings.Cut(tarOf(t, entries...), "56789")
	for content, wantB := range map[string]string{
		truncatedTar: "01234",
		strings.Replace(zipOf(t, entries...), "56789", "xxxxx", 1): "01234xxxxx",
	} {
		archive := unpackFile(t, newUnpacker(t), writeFile(t, "x", content))
		checkFiles(t, archive.Dir, map[string]string{"a": "whole", "b": wantB})
		if len(archive.Problems) != 1 {
			t.Errorf("got the problems %q, want one", archive.Problems)
		}
	}
}

func TestTarThatLosesAWholeMemberIsReported(t *testing.T) {
	t.Parallel()
	const firstMemberBytes = 1024 // It has one block for its header, and one for its text.
	first, second := entry{name: "a", text: "whole"}, entry{name: "b", text: "lost"}
	both := tarOf(t, first, second)
	firstMember := both[:firstMemberBytes]
	for name, content := range map[string]string{
		"cut between members":     firstMember,
		"cut in the padding":      firstMember[:firstMemberBytes-1],
		"cut and then compressed": compress(t, packedZstd, firstMember),
		"a damaged gzip member":   compress(t, packedGzip, firstMember) + "damage",
		"two archives joined":     tarOf(t, first) + tarOf(t, second),
	} {
		t.Run(name, func(t *testing.T) {
			archive := unpackFile(t, newUnpacker(t), writeFile(t, "x", content))
			checkFiles(t, archive.Dir, map[string]string{"a": "whole"})
			if len(archive.Problems) != 1 {
				t.Errorf("got the problems %q, want one", archive.Problems)
			}
		})
	}
	if _, err := ListArchive(t.Context(), writeFile(t, "x", firstMember)); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("ListArchive gave the error %v, want io.ErrUnexpectedEOF", err)
	}
}

func TestTarIsWholeWhateverPaddingFollows(t *testing.T) {
	t.Parallel()
	whole := tarOf(t, entry{name: "a", text: "whole"})
	compressed := compress(t, packedGzip, whole)
	for _, content := range []string{whole, whole + strings.Repeat("\x00", 8192), compressed, compressed + "junk"} {
		if archive := unpackFile(t, newUnpacker(t), writeFile(t, "x", content)); len(archive.Problems) > 0 {
			t.Errorf("got the problems %q, want none", archive.Problems)
		}
	}
}

func TestTarChecksumIsChecked(t *testing.T) {
	t.Parallel()
	const trailerBytes = 8 // It holds gzip's checksum, and then the size.
	content := []byte(compress(t, packedGzip, tarOf(t, entry{name: "a", text: "whole"})))
	content[len(content)-trailerBytes]++
	if archive := unpackFile(t, newUnpacker(t), writeFile(t, "x", string(content))); len(archive.Problems) != 1 {
		t.Errorf("got the problems %q, want one", archive.Problems)
	}
}

func TestArchiveThatDeclaresTooMuchIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	const hugeBytes = 4 << 30
	var hugeTar, hugeZip bytes.Buffer
	if err := tar.NewWriter(&hugeTar).WriteHeader(&tar.Header{Name: "a", Size: hugeBytes}); err != nil {
		t.Fatal(err)
	}
	zipWriter := zip.NewWriter(&hugeZip)
	_, err := zipWriter.CreateRaw(&zip.FileHeader{Name: "a", UncompressedSize64: hugeBytes})
	if err := errors.Join(err, zipWriter.Close()); err != nil {
		t.Fatal(err)
	}
	for name, content := range map[string]string{
		"huge.tar": hugeTar.String(),
		"huge.zip": hugeZip.String(),
		"many.zip": zipOf(t, slices.Repeat([]entry{{name: "a"}}, maxMembers+1)...),
	} {
		if _, err := newUnpacker(t).Unpack(t.Context(), writeFile(t, name, content)); !errors.Is(err, ErrOverLimit) {
			t.Errorf("%s: got error %v, want ErrOverLimit", name, err)
		}
	}
}

func TestNestingIsLimited(t *testing.T) {
	t.Parallel()
	third := zipOf(t, entry{name: "a"})
	path := writeFile(t, "1.zip", zipOf(t, entry{name: "2.tar", text: tarOf(t, entry{name: "3.zip", text: third})}))
	unpacker := newUnpacker(t)
	first := unpackFile(t, unpacker, path)
	second := unpackFile(t, unpacker, filepath.Join(first.Dir, "2.tar"))
	thirdPath := filepath.Join(second.Dir, "3.zip")
	if got, want := unpacker.DisplayPath(thirdPath), path+"/2.tar/3.zip"; got != want {
		t.Errorf("got the display path %s, want %s", got, want)
	}
	if _, err := unpacker.Unpack(t.Context(), thirdPath); !errors.Is(err, ErrOverLimit) {
		t.Errorf("got error %v, want ErrOverLimit", err)
	}
}

func TestUnpackStopsWhenCancelled(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := newUnpacker(t).Unpack(ctx, writeFile(t, "x.tar", tarOf(t, entry{name: "a"})))
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got error %v, want context.Canceled", err)
	}
}
