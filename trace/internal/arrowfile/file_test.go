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
	name, count := arrow.Field{
		Name: "name",
		Type: text,
	}, arrow.Field{
		Name:     "count",
		Type:     arrow.PrimitiveTypes.Int64,
		Nullable: true,
	}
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
		if c, err := file.Column(
			name,
		); err != nil || !slices.Equal(c.Dictionary, []string{"one", "two"}) ||
			arrow.GetData[int32](c.Values)[1] != 1 {
			t.Errorf("name = %+v, %v", c, err)
		}
		if c, err := file.Column(
			count,
		); err != nil || c.Rows != 2 || c.Validity[0]&3 != 1 ||
			arrow.GetData[int64](c.Values)[0] != 7 {
			t.Errorf("count = %+v, %v", c, err)
		}
		if c, err := file.Column(arrow.Field{Name: "absent", Type: text}); err != nil || !c.Missing {
			t.Errorf("absent = %+v, %v", c, err)
		}
		if _, err := file.Column(arrow.Field{Name: "words", Type: text}); err == nil {
			t.Error("a column of another type was read")
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
