package probe

import (
	"debug/elf"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/testenv"
)

// globalSymbols returns the names that an object file defines for others, and those that it needs from others.
func globalSymbols(t *testing.T, object string) (defined, needed []string) {
	t.Helper()
	file, err := elf.Open(object)
	testenv.Must(t, err)
	defer file.Close()
	symbols, err := file.Symbols()
	testenv.Must(t, err)
	for _, symbol := range symbols {
		if elf.ST_BIND(symbol.Info) != elf.STB_GLOBAL {
			continue
		}
		if symbol.Section == elf.SHN_UNDEF {
			needed = append(needed, symbol.Name)
		} else {
			defined = append(defined, symbol.Name)
		}
	}
	return defined, needed
}

func TestSourcesAreLayered(t *testing.T) {
	header, err := embedded.ReadFile("src/probe.h")
	testenv.Must(t, err)
	var bottomUp []string
	for _, match := range regexp.MustCompile(`(?m)^// (\w+\.c): `).FindAllSubmatch(header, -1) {
		source, err := filepath.Abs("src/" + string(match[1]))
		testenv.Must(t, err)
		bottomUp = append(bottomUp, source)
	}
	if want := len(translationUnits()); len(bottomUp) != want {
		t.Fatalf("probe.h lists %d source files, want all %d", len(bottomUp), want)
	}
	compile := exec.Command("cc", append([]string{"-std=gnu11", "-c"}, bottomUp...)...)
	compile.Dir = t.TempDir()
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}

	neededBelow := map[string]string{} // the file that needs each symbol
	for _, source := range bottomUp {
		name := filepath.Base(source)
		defined, needed := globalSymbols(t, filepath.Join(compile.Dir, strings.TrimSuffix(name, ".c")+".o"))
		for _, symbol := range defined {
			if lower, isNeeded := neededBelow[symbol]; isNeeded {
				t.Errorf("%s uses %s from %s, which is a higher layer", lower, symbol, name)
			}
		}
		for _, symbol := range needed {
			neededBelow[symbol] = name
		}
	}
}
