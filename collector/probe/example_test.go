//go:build linux

package probe_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/kernelight/kernelight/collector/probe"
)

// A CUDA program loads the probe if CUDA_INJECTION64_PATH is set to this path.
func ExampleLibrary() {
	directory, err := os.MkdirTemp("", "probe-")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer os.RemoveAll(directory)
	path, err := probe.Library(context.Background(), directory)
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(filepath.Match("libkernelight-probe-*.so", filepath.Base(path)))
	// Output: true <nil>
}
