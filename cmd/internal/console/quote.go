package console

import (
	"regexp"
	"strings"
)

var plainPath = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// QuotePath writes a path so that a suggested command can be pasted into a shell.
func QuotePath(path string) string {
	if strings.HasPrefix(path, "-") {
		path = "./" + path
	}
	if plainPath.MatchString(path) {
		return path
	}
	return "'" + strings.ReplaceAll(path, "'", `'\''`) + "'"
}
