package textio

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/dsnet/compress/bzip2"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/ulikunitz/xz"
)

var compressions = []packing{packedGzip, packedZstd, packedXZ, packedBzip2}

func compress(t *testing.T, compression packing, text string) string {
	t.Helper()
	var out bytes.Buffer
	var writer io.WriteCloser
	var err error
	switch compression {
	case packedZstd:
		writer, err = zstd.NewWriter(&out)
	case packedXZ:
		writer, err = xz.WriterConfig{DictCap: 1 << 16}.NewWriter(&out)
	case packedBzip2:
		writer, err = bzip2.NewWriter(&out, &bzip2.WriterConfig{Level: 1})
	default:
		writer = gzip.NewWriter(&out)
	}
	if err != nil {
		t.Fatal(err)
	}
	_, err = io.WriteString(writer, text)
	if err := errors.Join(err, writer.Close()); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func readText(content, encodingName string) (string, error) {
	reader, err := NewReader(strings.NewReader(content), encodingName)
	if err != nil {
		return "", err
	}
	defer reader.Close()
	text, err := io.ReadAll(reader)
	return string(text), err
}

func writeFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// randomLines returns text that compresses poorly, so that half of its compressed form holds about half of it.
func randomLines(count int) string {
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	for range count {
		text.WriteString(strconv.FormatUint(random.Uint64(), 36) + "\n")
	}
	return text.String()
}

func TestEveryCompressionIsReadWithItsCommonOddities(t *testing.T) {
	t.Parallel()
	const text = "first line\nsecond line\n"
	for _, compression := range compressions {
		whole := compress(t, compression, text)
		for name, content := range map[string]string{
			"whole":            whole,
			"padded":           whole + strings.Repeat("\x00", 512),
			"concatenated":     compress(t, compression, text[:7]) + compress(t, compression, text[7:]),
			"compressed again": compress(t, packedGzip, whole),
			"with a mark":      compress(t, compression, "\ufeff"+text),
		} {
			got, err := readText(content, "")
			if err != nil || got != text {
				t.Errorf("%s, %s: got %q and error %v, want %q", compression, name, got, err, text)
			}
		}
	}
}

func TestTruncatedStreamKeepsItsStart(t *testing.T) {
	t.Parallel()
	text := randomLines(30_000)
	for _, compression := range compressions {
		whole := compress(t, compression, text)
		got, err := readText(whole[:len(whole)*3/4], "")
		if !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%s: got error %v, want io.ErrUnexpectedEOF", compression, err)
		}
		if len(got) < len(text)/4 || !strings.HasPrefix(text, got) {
			t.Errorf("%s: got %d bytes, want a start of the %d bytes of text", compression, len(got), len(text))
		}
	}
}

func TestDataAfterTheCompressedStreamIsReported(t *testing.T) {
	t.Parallel()
	for _, compression := range compressions {
		got, err := readText(compress(t, compression, "kept\n")+"a line that was appended later\n", "")
		if got != "kept\n" {
			t.Errorf("%s: got %q, want the compressed text", compression, got)
		}
		if !errors.Is(err, ErrTrailingData) {
			t.Errorf("%s: got error %v, want ErrTrailingData", compression, err)
		}
	}
}

func TestContentThatIsNotOneFileIsRefused(t *testing.T) {
	t.Parallel()
	threeLayers := compress(t, packedGzip, compress(t, packedGzip, compress(t, packedGzip, "text")))
	for name, c := range map[string]struct {
		content string
		want    error
	}{
		"zip":          {zipOf(t, entry{name: "a"}), ErrArchive},
		"tar.gz":       {compress(t, packedGzip, tarOf(t, entry{name: "a"})), ErrArchive},
		"7z":           {"7z\xbc\xaf\x27\x1c....", ErrUnsupportedPacking},
		"three layers": {threeLayers, ErrOverLimit},
		"2 GiB window": {"\x28\xb5\x2f\xfd\x00\xa8\x01\x00\x00", ErrOverLimit},
	} {
		if _, err := readText(c.content, ""); !errors.Is(err, c.want) {
			t.Errorf("%s: got error %v, want %v", name, err, c.want)
		}
	}
}

func TestStreamThatExpandsTooFarIsRefused(t *testing.T) {
	t.Parallel()
	frame := compress(t, packedZstd, strings.Repeat("a", 8<<20))
	content, err := Decompress(strings.NewReader(compress(t, packedGzip, strings.Repeat(frame, 1000))))
	if err != nil {
		t.Fatal(err)
	}
	defer content.Close()
	if size, err := io.Copy(io.Discard, content); !errors.Is(err, ErrOverLimit) {
		t.Errorf("got %d bytes and error %v, want ErrOverLimit", size, err)
	}
}

func TestEncodingComesFromTheMarkOrTheNameAlone(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ content, encoding, want string }{
		{"", "", ""},
		{"显存", "", "显存"},
		{"\xff\xfeo\x00k\x00", "", "ok"},
		{"\xfe\xff\x00o\x00k", "gbk", "ok"},
		{"\ufeff显存", "gbk", "显存"},
		{"\xcf\xd4\xb4\xe6", "GBK", "显存"},
		{"o\x00k\x00", "utf-16le", "ok"},
		{"\xcf\xd4\xb4\xe6", "", "\xcf\xd4\xb4\xe6"},
		{"a\xff", "utf-8", "a\xff"},
		{"o\x00k\x00", "", "o\x00k\x00"},
		{strings.Repeat(" ", 256) + "mustard\n", "", strings.Repeat(" ", 256) + "mustard\n"},
	} {
		got, err := readText(c.content, c.encoding)
		if err != nil || got != c.want {
			t.Errorf("%q as %q: got %q and error %v, want %q", c.content, c.encoding, got, err, c.want)
		}
	}
	for _, name := range []string{"klingon", "iso-2022-kr"} {
		if CheckEncoding(name) == nil {
			t.Errorf("the encoding %q was accepted", name)
		}
	}
}

func TestReadFileChecksSizeAndEncoding(t *testing.T) {
	t.Parallel()
	path := writeFile(t, "config.json", compress(t, packedZstd, "\xcf\xd4\xb4\xe6"))
	if got, err := ReadFile(path, "gbk", 6); err != nil || string(got) != "显存" {
		t.Errorf("got %q and error %v, want the decoded text", got, err)
	}
	if _, err := ReadFile(path, "gbk", 5); !errors.Is(err, ErrOverLimit) {
		t.Errorf("got error %v, want ErrOverLimit", err)
	}
	_, err := ReadFile(path, "", 6)
	if want := path + ": " + ErrNotUTF8.Error(); err == nil || err.Error() != want {
		t.Errorf("got error %v, want %s", err, want)
	}
}

func TestDecodingWriterJoinsSplitCharacters(t *testing.T) {
	t.Parallel()
	var got strings.Builder
	writer, err := NewDecodingWriter(&got, "gbk")
	if err != nil {
		t.Fatal(err)
	}
	_, firstErr := io.WriteString(writer, "\xcf\xd4\xb4")
	_, secondErr := io.WriteString(writer, "\xe6")
	if err := errors.Join(firstErr, secondErr, writer.Close()); err != nil || got.String() != "显存" {
		t.Errorf("got %q and error %v, want the decoded text", got.String(), err)
	}
}
