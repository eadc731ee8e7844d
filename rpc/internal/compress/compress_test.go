package compress

import (
	"bytes"
	"io"
	"math/rand/v2"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

func pack(t *testing.T, pieces ...[]byte) []byte {
	t.Helper()
	var packed bytes.Buffer
	writer, err := compressor{}.Compress(&packed)
	testenv.Must(t, err)
	for _, piece := range pieces {
		_, err := writer.Write(piece)
		testenv.Must(t, err)
	}
	testenv.Must(t, writer.Close())
	return packed.Bytes()
}

func unpack(t *testing.T, packed []byte) ([]byte, error) {
	t.Helper()
	reader, err := compressor{}.Decompress(bytes.NewReader(packed))
	testenv.Must(t, err)
	return io.ReadAll(reader)
}

// randomColumns returns runs of a repeated pattern, of various periods and lengths. The longest period is like noise.
func randomColumns(random *rand.Rand) []byte {
	periods := []int{1, 3, 4, 8, 9, 700}
	var data []byte
	for range random.IntN(6) {
		pattern := make([]byte, periods[random.IntN(len(periods))])
		for i := range pattern {
			pattern[i] = byte(random.IntN(256))
		}
		data = append(data, bytes.Repeat(pattern, random.IntN(blockSize/len(pattern)))...)
	}
	return data
}

func wantUnpacked(t *testing.T, packed, want []byte) {
	t.Helper()
	got, err := unpack(t, packed)
	testenv.Must(t, err)
	if !bytes.Equal(got, want) {
		t.Fatalf("got %d bytes that differ from the %d that were sent", len(got), len(want))
	}
}

func TestMessagesComeBackWholeAndDamageNeverPanics(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(4, 4))
	for range 100 {
		first, second := randomColumns(random), randomColumns(random)
		packed := pack(t, first, second)
		wantUnpacked(t, packed, append(first, second...))
		if len(packed) == 0 {
			continue
		}
		if _, err := unpack(t, packed[:len(packed)-1]); err == nil {
			t.Fatal("a truncated message gave no error")
		}
		packed[random.IntN(len(packed))] ^= 1 << random.IntN(8)
		_, _ = unpack(t, packed)
	}
}

func FuzzMessages(f *testing.F) {
	f.Add(bytes.Repeat([]byte("column12"), 99))
	f.Fuzz(func(t *testing.T, data []byte) {
		wantUnpacked(t, pack(t, data), data)
		_, _ = unpack(t, data)
	})
}
