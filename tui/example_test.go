package tui_test

import (
	"context"
	"fmt"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/tui"
)

// Run takes over the terminal, so this example is compiled but not run.
func ExampleRun() {
	open := func(context.Context, func(done, total int64)) (*trace.Reader, error) { return trace.Open("run.trace") }
	if err := tui.Run(context.Background(), tui.Options{Title: "run.trace", Open: open}); err != nil {
		fmt.Println(err)
	}
}

// The options must name one source of events. Run checks that before it touches the terminal.
func ExampleOptions() {
	fmt.Println(tui.Run(context.Background(), tui.Options{Title: "nothing"}))
	// Output: the browser needs either a trace to open or a live feed
}
