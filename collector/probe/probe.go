// Package probe builds the C library that records CUDA processes, from source
// that the binary carries.
package probe

import (
	"cmp"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/kernelight/kernelight/internal/scratch"
)

//go:embed src
var embedded embed.FS

// nodelete keeps the code mapped for our thread, whoever closes the library.
var flags = []string{"-std=gnu11", "-O2", "-fPIC", "-shared", "-fvisibility=hidden", "-pthread", "-Wl,-z,nodelete"}

func sources() []string {
	paths, _ := fs.Glob(embedded, "src/*") // the pattern is valid
	return paths
}

// fileName changes with the source, so an old build is never taken for this one.
func fileName(architecture string) string {
	hash := sha256.New()
	for _, path := range sources() {
		content, _ := embedded.ReadFile(path)
		fmt.Fprint(hash, path, len(content), string(content))
	}
	fmt.Fprint(hash, flags)
	return fmt.Sprintf("libkernelight-probe-%s-%.6x.so", architecture, hash.Sum(nil))
}

// Library returns the absolute path of the probe in a folder, having compiled it
// with $CC or cc if it was not there. With no folder, it looks beside this
// binary, and then uses the user's cache.
func Library(ctx context.Context, folder string) (string, error) {
	if runtime.GOOS != "linux" {
		return "", errors.New("the probe runs only on Linux")
	}
	name := fileName(runtime.GOARCH)
	if folder == "" {
		self, _ := os.Executable()
		if beside := filepath.Join(filepath.Dir(self), name); self != "" && exists(beside) {
			return beside, nil
		}
		cache, err := os.UserCacheDir()
		if err != nil {
			return "", fmt.Errorf("there is no cache folder for the probe (%w); name one with --probe-dir", err)
		}
		folder = filepath.Join(cache, "kernelight")
	}
	path, err := filepath.Abs(filepath.Join(folder, name))
	if err == nil && !exists(path) {
		err = compile(ctx, path)
	}
	return path, err
}

// ForAMD64 returns the content of a probe for Linux on amd64: a release's, or one that Library builds.
func ForAMD64(ctx context.Context) ([]byte, error) {
	self, _ := os.Executable()
	if path := filepath.Join(filepath.Dir(self), "linux_amd64", fileName("amd64")); exists(path) {
		return os.ReadFile(path)
	}
	if runtime.GOARCH != "amd64" {
		return nil, errors.New("no probe for amd64 can be built here")
	}
	path, err := Library(ctx, "")
	if err != nil {
		return nil, err
	}
	return os.ReadFile(path)
}

func exists(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() > 0
}

// compile renames the library into place, since many ranks may launch at once.
func compile(ctx context.Context, path string) error {
	folder := filepath.Dir(path)
	err := os.MkdirAll(folder, 0o755)
	var build *scratch.Folder
	if err == nil {
		build, err = scratch.Beside(path, 0o700)
	}
	if err == nil {
		defer func() { _ = build.Remove() }() // A later build removes what stays.
		err = os.CopyFS(build.Path, embedded)
	}
	if err != nil {
		return fmt.Errorf("cannot build the probe (%w); name a writable folder with --probe-dir", err)
	}

	compiler := strings.Fields(cmp.Or(strings.TrimSpace(os.Getenv("CC")), "cc"))
	units := slices.DeleteFunc(sources(), func(path string) bool { return filepath.Ext(path) != ".c" })
	command := exec.CommandContext(
		ctx,
		compiler[0],
		slices.Concat(compiler[1:], flags, units, []string{"-o", "probe.so", "-ldl"})...)
	command.Dir = build.Path
	command.Env = append(command.Environ(), "TMPDIR=.") // A compiler that is killed leaves its own files.
	command.WaitDelay = 200 * time.Millisecond          // Its subprocesses keep its output open after it is killed.
	switch output, err := command.CombinedOutput(); {
	case ctx.Err() != nil:
		return ctx.Err()
	case errors.Is(err, exec.ErrNotFound), errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf(
			"the probe is compiled on first use, and there is no C compiler %q; install gcc, or build it on a like machine "+
				"with `kernelight run --print-env --probe-dir DIR` and put it beside this binary",
			compiler[0],
		)
	case err != nil && !errors.Is(err, exec.ErrWaitDelay):
		return fmt.Errorf(
			"cannot compile the probe with %s: %w: %.500s",
			compiler[0],
			err,
			strings.Join(strings.Fields(string(output)), " "),
		)
	}
	return os.Rename(filepath.Join(build.Path, "probe.so"), path)
}
