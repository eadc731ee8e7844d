package main

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/kernelight/kernelight/analyze"
	"github.com/kernelight/kernelight/cmd/internal/capture"
	"github.com/kernelight/kernelight/cmd/internal/console"
	"github.com/kernelight/kernelight/cmd/internal/diagnose"
	"github.com/kernelight/kernelight/cmd/internal/report"
	"github.com/kernelight/kernelight/cmd/internal/watch"
	"github.com/kernelight/kernelight/collector"
	"github.com/kernelight/kernelight/engine/load"
	"github.com/kernelight/kernelight/fixtures/lab"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

const module = "github.com/kernelight/kernelight"

var promise = flag.Bool("promise", false, "add what is new to fixtures/promises; nothing is ever taken out")

// keeps wants every promised line to be offered still, and nothing to be offered by accident.
func keeps(t *testing.T, name string, offered []string) {
	text, _ := os.ReadFile(testenv.Fixture("promises/" + name))
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	if *promise {
		promised = slices.Compact(slices.Sorted(slices.Values(append(promised, offered...))))
		testenv.WriteFile(t, testenv.Fixture("promises"), name, []byte(strings.Join(promised, "\n")+"\n"))
	}
	for _, line := range promised {
		if !slices.Contains(offered, line) {
			t.Errorf("a promise is broken: %s", line)
		}
	}
	for _, line := range offered {
		if !slices.Contains(promised, line) {
			t.Errorf("this is new; if it is to stay for ever, pass -promise: %s", line)
		}
	}
}

func TestPromisedCommandsAndFlags(t *testing.T) {
	var offered []string
	for _, command := range rootCommand(console.New(io.Discard)).Commands() {
		offered = append(offered, command.Name())
		command.Flags().VisitAll(func(f *pflag.Flag) {
			value := map[bool]string{true: " VALUE"}[f.NoOptDefVal == ""]
			if !f.Hidden {
				offered = append(offered, command.Name()+" --"+f.Name+value)
			}
			if f.Shorthand != "" {
				offered = append(offered, command.Name()+" -"+f.Shorthand+value)
			}
		})
	}
	keeps(t, "commands.txt", offered)
}

func TestPromisedJSONFields(t *testing.T) {
	var offered []string
	for name, result := range map[string]any{
		"analyze": diagnose.Report{}, "diagnose": analyze.Diagnosis{}, "rails": analyze.RailReport{},
		"attach": report.Written{}, "ps": capture.Listing{}, "doctor": capture.Examination{}, "watch": watch.Saved{}, "bench": load.Report{}, "version": version{},
		"manifest.workers": trace.Worker{}, "manifest.warnings": trace.Warning{}, "agent.workers": collector.Process{}, "agent.scope": collector.Scope{},
	} {
		offered = append(offered, jsonFields(name, reflect.TypeOf(result))...)
	}
	// These two write their own JSON, from these fields.
	for result, paths := range map[reflect.Type]map[string]string{
		reflect.TypeFor[analyze.KernelReport](): {"report": "kernels", "findings": "kernels.findings"},
		reflect.TypeFor[analyze.Comparison]():   {"result": "diff", "settings": "diff.settings", "Findings": "diff.findings"},
	} {
		for name, path := range paths {
			field, _ := result.FieldByName(name)
			offered = append(offered, jsonFields(path, field.Type)...)
		}
	}
	keeps(t, "json.txt", offered)
}

func jsonFields(path string, t reflect.Type) (lines []string) {
	switch {
	case t.Kind() == reflect.Pointer:
		return jsonFields(path, t.Elem())
	case t.Kind() == reflect.Slice:
		return jsonFields(path+"[]", t.Elem())
	case t.Kind() == reflect.Map:
		return jsonFields(path+".*", t.Elem())
	case t.Kind() == reflect.String || t.Kind() == reflect.Bool:
		return []string{path + " " + t.Kind().String()}
	case t.Kind() != reflect.Struct || t == reflect.TypeFor[trace.Optional]():
		return []string{path + " number"}
	}
	for field := range t.Fields() {
		switch name, _, _ := strings.Cut(field.Tag.Get("json"), ","); {
		case name == "" && field.Anonymous:
			lines = append(lines, jsonFields(path, field.Type)...)
		case name == "" && field.IsExported():
			lines = append(lines, jsonFields(path+"."+field.Name, field.Type)...)
		case name != "-" && field.IsExported():
			lines = append(lines, jsonFields(path+"."+name, field.Type)...)
		}
	}
	return lines
}

func TestPromisedGoNames(t *testing.T) {
	t.Parallel()
	listing, err := lab.Output(
		exec.Command(
			"go",
			"list",
			fmt.Sprint("-race=", testenv.Race()),
			"-export",
			"-f",
			"{{.ImportPath}} {{.Export}}",
			module+"/trace/...",
			module+"/collector/...",
			module+"/rpc/...",
			module+"/analyze/...",
			module+"/tui/...",
			module+"/engine/...",
		),
	)
	testenv.Must(t, err)
	files := map[string]string{}
	for line := range strings.Lines(listing) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		files[path] = file
	}
	packages := importer.ForCompiler(
		token.NewFileSet(),
		"gc",
		func(path string) (io.ReadCloser, error) { return os.Open(files[path]) },
	)
	names := goNames{seen: map[types.Type]bool{}}
	for path := range files {
		if !strings.Contains(path, "/internal/") {
			p, err := packages.Import(path)
			testenv.Must(t, err)
			names.addPackage(p)
		}
	}
	keeps(t, "go.txt", names.lines)
}

// goNames lists what a program can name, with the fields of each internal type that it can reach.
type goNames struct {
	lines []string
	seen  map[types.Type]bool
}

func spell(t types.Type) string {
	if signature, isFunction := t.(*types.Signature); isFunction { // its parameters' names are no promise
		list := func(variables *types.Tuple) (texts []string) {
			for v := range variables.Variables() {
				texts = append(texts, spell(v.Type()))
			}
			return texts
		}
		variadic := map[bool]string{true: "..."}[signature.Variadic()]
		return fmt.Sprintf(
			"func(%s%s) (%s)",
			strings.Join(list(signature.Params()), ", "),
			variadic,
			strings.Join(list(signature.Results()), ", "),
		)
	}
	return types.TypeString(t, (*types.Package).Name)
}

func (n *goNames) addPackage(p *types.Package) {
	for _, name := range p.Scope().Names() {
		if object := p.Scope().Lookup(name); object.Exported() {
			n.add(strings.TrimPrefix(p.Path(), module+"/"), object)
		}
	}
}

func (n *goNames) add(owner string, object types.Object) {
	if !object.Exported() {
		return
	}
	n.lines = append(n.lines, owner+"."+object.Name()+" "+spell(types.Unalias(object.Type())))
	n.reach(object.Type())
}

func (n *goNames) reach(t types.Type) {
	switch t := types.Unalias(t).(type) {
	case interface{ Elem() types.Type }:
		n.reach(t.Elem())
	case *types.Signature:
		for v := range t.Results().Variables() {
			n.reach(v.Type())
		}
	case *types.Named:
		if p := t.Obj().Pkg(); !n.seen[t] && p != nil && strings.HasPrefix(p.Path(), module) {
			n.seen[t] = true
			n.addMembers(t)
		}
	}
}

func (n *goNames) addMembers(t *types.Named) {
	for method := range t.Methods() {
		if !strings.Contains(t.Obj().Pkg().Path(), "/internal/") {
			n.add(spell(t), method)
		}
	}
	switch underlying := t.Underlying().(type) {
	case *types.Struct:
		for field := range underlying.Fields() {
			n.add(spell(t), field)
			if field.Embedded() {
				n.reach(field.Type())
			}
		}
	case *types.Interface:
		for method := range underlying.Methods() {
			n.add(spell(t), method)
		}
	}
}
