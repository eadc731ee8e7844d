package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/kernelight/kernelight/cmd/internal/report"
)

// release is set by the linker in a release archive.
var release string

type version struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

// currentVersion returns the release's version, or else the module version that Go recorded in the binary.
func currentVersion() version {
	v := version{release, runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if info, known := debug.ReadBuildInfo(); known {
		v.Version = cmp.Or(v.Version, info.Main.Version, "(devel)")
	}
	return v
}

func (v version) String() string { return fmt.Sprintf("%s (%s, %s)", v.Version, v.Go, v.Platform) }

func (v version) WriteText(out io.Writer) error {
	_, err := fmt.Fprintln(out, "kernelight version", v)
	return err
}

func versionCommand() *cobra.Command {
	var style report.Style
	command := &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  noArguments(""),
		RunE:  runAction(func(context.Context, []string) error { return style.Print(currentVersion()) }),
	}
	addJSONFlag(command, &style.JSON)
	return command
}
