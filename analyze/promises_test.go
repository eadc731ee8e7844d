package analyze

import (
	"reflect"
	"testing"

	"github.com/kernelight/kernelight/analyze/internal/counters"
	"github.com/kernelight/kernelight/fixtures/promises"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/internal/finding"
)

// objectWithList returns a struct that has one JSON field, which is a list of values of the same type as element.
func objectWithList(key string, element any) any {
	field := reflect.StructField{
		Name: "List",
		Type: reflect.SliceOf(reflect.TypeOf(element)),
		Tag:  reflect.StructTag(`json:"` + key + `"`),
	}
	return reflect.Zero(reflect.StructOf([]reflect.StructField{field})).Interface()
}

func TestPromisedJSONFieldsOfAnalyze(t *testing.T) {
	report, err := Summarize(t.Context(), testenv.Open(t, testenv.Fixture("traces/v1.trace")), Options{})
	testenv.Must(t, err)
	objects := append(report.result.Figures(), diagnosisField{}, objectWithList("findings", finding.Finding{}))
	for _, figures := range report.result.WorkerFigures(report.result.Workers[0]) {
		objects = append(objects, objectWithList("ranks", figures))
	}
	promises.CheckJSON(t, "analyze", objects...)
}

func TestPromisedJSONFieldsOfRails(t *testing.T) {
	promises.CheckJSON(t, "rails", counters.RailReport{})
}
