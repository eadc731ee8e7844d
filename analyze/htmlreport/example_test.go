package htmlreport_test

import (
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/kernelight/kernelight/analyze/flame"
	"github.com/kernelight/kernelight/analyze/htmlreport"
	"github.com/kernelight/kernelight/analyze/inspect"
	"github.com/kernelight/kernelight/trace"
)

func ExampleWrite() {
	ctx := context.Background()
	reader, err := trace.Open("../../fixtures/traces/v1.trace")
	if err != nil {
		panic(err)
	}
	defer reader.Close()

	content := htmlreport.Content{Name: "My run"}
	content.Inspection, err = inspect.Inspect(ctx, reader, inspect.Options{})
	if err != nil {
		panic(err)
	}
	content.Flame, err = flame.Build(ctx, reader, flame.Options{})
	if err != nil {
		panic(err)
	}
	var page strings.Builder
	if err := htmlreport.Write(&page, content); err != nil {
		panic(err)
	}
	fmt.Println(regexp.MustCompile("<h1>.*</h1>").FindString(page.String()))
	// Output: <h1>My run</h1>
}
