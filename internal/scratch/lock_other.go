//go:build !unix

package scratch

import (
	"errors"
	"io/fs"
	"os"
)

// Windows cannot rename a folder that holds an open file, so no folder is locked or swept there.

func lock(*os.File) error    { return errors.ErrUnsupported }
func tryLock(string) error   { return errors.ErrUnsupported }
func isOwn(fs.FileInfo) bool { return false }
