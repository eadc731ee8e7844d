package counter_test

import (
	"fmt"

	"github.com/kernelight/kernelight/trace/counter"
)

// A sample's name and attributes are all that a reader needs to show it.
func Example() {
	rail := counter.Source{Rail: "mlx5_0"}.Event(counter.Sent)
	fan := counter.Source{Type: "fan", Instance: "2"}.DefinedEvent(
		counter.Definition{Measure: "speed", Unit: "rpm", Kind: counter.Gauge},
	)

	series := counter.Describe(rail.Name, rail.Attributes)
	fmt.Println(rail.Name, series.Kind, series.Unit.Format(4e9), series.BuiltIn)
	series = counter.Describe(fan.Name, fan.Attributes)
	fmt.Println(fan.Name, series.Kind, series.Unit.Format(1200), series.BuiltIn)
	fmt.Println(fan.Attributes)
	// Output:
	// rail_mlx5_0_sent_bytes total 4.00 GB true
	// fan_2_speed gauge 1,200 rpm false
	// {"source_type":"fan","instance":"2","unit":"rpm","kind":"gauge"}
}

// A counter that declares nothing is judged by its name.
func ExampleDescribe() {
	for _, name := range []string{"evictions_total", "batch_size", "requests_queued"} {
		series := counter.Describe(name, "")
		fmt.Println(series.Measure, series.Kind, series.BuiltIn)
	}
	// Output:
	// evictions_total total false
	// batch_size gauge false
	// requests_queued gauge true
}
