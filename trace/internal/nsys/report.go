package nsys

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// reportMagic begins an .nsys-rep, and the .qdrep before it.
const reportMagic = "NVIDIA Tegra Profiler Report"

// report is in a closed format, which only nsys can read.
type report struct{ input *intake.Input }

// Import has nsys export the report to a temporary folder.
func (r report) Import(ctx context.Context, target *intake.Target) error {
	program, err := exec.LookPath("nsys")
	if err != nil {
		return errors.New("it is an Nsight Systems report, and nsys is not on PATH; " +
			"install Nsight Systems, or run `nsys export --type sqlite REPORT` where it is and import the result")
	}
	folder, err := scratch.Temp("nsys")
	if err != nil {
		return fmt.Errorf("cannot make a folder for its export (set TMPDIR to a writable one): %s", err.Error())
	}
	defer func() { _ = folder.Remove() }() // A later run removes what stays.
	path, err := r.pathForNsys(ctx, folder.Path)
	if err != nil {
		return err
	}
	exported := &intake.Input{Path: filepath.Join(folder.Path, "export.sqlite")}
	defer exported.Close()
	command := exec.CommandContext(ctx, program, "export", "--type", "sqlite", "--output", exported.Path, path)
	command.WaitDelay = time.Second
	said, err := command.CombinedOutput()
	if _, missing := os.Stat(exported.Path); err == nil && missing != nil {
		err = errors.New("it wrote nothing")
	}
	if err != nil {
		const most = 400
		said = bytes.Join(bytes.Fields(said), []byte(" "))
		return fmt.Errorf(
			"nsys could not export it (%w): %q; nsys must be no older than the one that recorded it",
			err,
			said[max(len(said)-most, 0):],
		)
	}
	return export{exported}.Import(ctx, target)
}

// pathForNsys returns a path that nsys will not take for a flag, with the extension by which it knows a report.
func (r report) pathForNsys(ctx context.Context, folder string) (string, error) {
	path, err := r.input.File(ctx)
	if err == nil {
		path, err = filepath.Abs(path)
	}
	if extension := filepath.Ext(path); err != nil || extension == ".nsys-rep" || extension == ".qdrep" {
		return path, err
	}
	link := filepath.Join(folder, "report.nsys-rep")
	if os.Link(path, link) != nil {
		err = os.Symlink(path, link)
	}
	return link, err
}

// preferExports sets aside a report whose export lies beside it, as nsys stats leaves one.
func preferExports(_ context.Context, all []*intake.Found) {
	stem := func(f *intake.Found) string {
		path := strings.TrimSuffix(filepath.Clean(f.Path), ".gz")
		return strings.TrimSuffix(path, filepath.Ext(path))
	}
	exports := map[string]*intake.Found{}
	for _, f := range all {
		if _, ok := f.Source.(export); ok {
			exports[stem(f)] = f
		}
	}
	for _, f := range all {
		if _, ok := f.Source.(report); ok && exports[stem(f)] != nil {
			f.SetAside(exports[stem(f)])
		}
	}
}
