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

// randomColumn returns a random pattern, repeated for up to two blocks.
func randomColumn(random *rand.Rand) []byte {
	pattern := make([]byte, 1+random.IntN(700))
	for i := range pattern {
		pattern[i] = byte(random.IntN(256))
	}
	return bytes.Repeat(pattern, 1+random.IntN(2*blockSize/len(pattern)))
}

func TestPooledWritersAndReadersKeepMessagesApart(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(4, 4))
	for range 30 {
		first, second := randomColumn(random), randomColumn(random)
		packed := pack(t, first, second)
		got, err := unpack(t, packed)
		testenv.Must(t, err)
		if want := append(first, second...); !bytes.Equal(got, want) {
			t.Fatalf("got %d bytes that differ from the %d that were sent", len(got), len(want))
		}
		if _, err := unpack(t, packed[:len(packed)-1]); err == nil {
			t.Fatal("a truncated message gave no error")
		}
	}
}
