package arrowfile

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/apache/arrow/go/v17/arrow"
	"github.com/apache/arrow/go/v17/arrow/array"
	"github.com/apache/arrow/go/v17/arrow/ipc"
	"github.com/apache/arrow/go/v17/arrow/memory"
)

func TestColumnsAreFoundPastOnesOfAnyOtherType(t *testing.T) {
	text := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: arrow.BinaryTypes.String}
	name := arrow.Field{Name: "name", Type: text}
	count := arrow.Field{Name: "count", Type: arrow.PrimitiveTypes.Int64, Nullable: true}
	schema := arrow.NewSchema([]arrow.Field{
		{Name: "words", Type: arrow.ListOf(arrow.BinaryTypes.String)},
		{Name: "nothing", Type: arrow.Null},
		{Name: "colour", Type: text},
		{Name: "point", Type: arrow.StructOf(arrow.Field{Name: "x", Type: arrow.FixedWidthTypes.Boolean})},
		name, count,
	}, nil)
	record, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(`[
		{"words": ["a"], "nothing": null, "colour": "red", "point": {"x": true}, "name": "one", "count": 7},
		{"words": [], "nothing": null, "colour": "red", "point": {"x": false}, "name": "two", "count": null}]`))
	must(t, err)

	for _, codec := range []ipc.Option{ipc.WithZstd(), ipc.WithLZ4(), ipc.WithCompressConcurrency(1)} {
		out, err := os.Create(filepath.Join(t.TempDir(), "file.arrow"))
		must(t, err)
		writer, err := ipc.NewFileWriter(out, ipc.WithSchema(schema), codec)
		must(t, err)
		must(t, writer.Write(record))
		must(t, writer.Close())
		must(t, out.Close())
		content, err := os.ReadFile(out.Name())
		must(t, err)

		var file File
		must(t, file.Open(bytes.NewReader(content), int64(len(content))))
		must(t, file.Select(0))
		names, err := file.Column(name)
		must(t, err)
		if want := []string{"one", "two"}; !slices.Equal(names.Dictionary, want) {
			t.Errorf("got the dictionary %q, want %q", names.Dictionary, want)
		}
		if got := arrow.GetData[int32](names.Values)[1]; got != 1 {
			t.Errorf("the second name has id %d, want 1", got)
		}

		counts, err := file.Column(count)
		must(t, err)
		if counts.Rows != 2 {
			t.Errorf("got %d rows, want 2", counts.Rows)
		}
		if got := counts.Validity[0] & 0b11; got != 0b01 {
			t.Errorf("got the validity bits %02b, want 01", got)
		}
		if got := arrow.GetData[int64](counts.Values)[0]; got != 7 {
			t.Errorf("the first count is %d, want 7", got)
		}

		absent, err := file.Column(arrow.Field{Name: "absent", Type: text})
		must(t, err)
		if !absent.Missing {
			t.Errorf("got %+v for an absent column, want it marked as missing", absent)
		}
		if _, err := file.Column(arrow.Field{Name: "words", Type: text}); err == nil {
			t.Error("a column of another type was read, want an error")
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
