package kernels

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/analyze/internal/hardware"
	"github.com/kernelight/kernelight/fixtures/testenv"
	"github.com/kernelight/kernelight/trace"
)

func textOf(t *testing.T, report *Report) string {
	t.Helper()
	var text strings.Builder
	testenv.Must(t, report.WriteText(&text))
	return text.String()
}

func TestTheLongerTimeAtPeakBinds(t *testing.T) {
	r := &run{}
	r.product(1000, 1000, 1000, func() { r.kernel("gemm", "", 40_000) })
	r.product(1, 1000, 1000, func() { r.kernel("gemm", "", 10_000) })
	report := analyze(t, r.trace(t), Options{TFLOPS: hardware.Rates{hardware.BF16: 100}, Bandwidth: 1000})
	for i, want := range []string{
		`"flops":2000000000,"bytes":6000000,"compute_ns":20000,"memory_ns":6000,"bound":"compute","peak_share":0.5}`,
		`"flops":2000000,"bytes":2004000,"compute_ns":20,"memory_ns":2004,"bound":"memory","peak_share":0.2004}`,
	} {
		if got, _ := json.Marshal(report.Kernels[i].Estimate); !strings.HasSuffix(string(got), want) {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if report.EstimatedShare != 1 || report.BoundShares["compute"] != 0.8 || report.BoundShares["memory"] != 0.2 {
		t.Errorf("got %+v", report)
	}
}

func TestAnUnknownDeviceGetsNoTimesAndNamesTheFlags(t *testing.T) {
	r := &run{}
	r.product(8, 8, 8, func() { r.kernel("gemm", "", 1000) })
	report := analyze(t, testenv.Trace(t, []trace.Worker{{DeviceName: "Acme X1"}}, r.events), Options{})
	row := report.Kernels[0]
	if e := row.Estimate; e.FLOPs != 1024 || e.ComputeNS != nil || e.MemoryNS != nil || row.Bound != nil ||
		row.Occupancy != nil ||
		row.NCUCommand != nil {
		t.Errorf("got %+v and %+v", row, e)
	}
	if text := textOf(t, report); !strings.Contains(text, "--peak-bandwidth GB/S and --peak-tflops bf16=N") {
		t.Error(text)
	}
}

func TestAnOperatorsWorkIsCountedOnce(t *testing.T) {
	r := &run{}
	for i := range 6 {
		r.product(10, 10, 10, func() {
			r.kernel("gemm_prologue", "", 5)
			r.kernel("gemm_main", "", 900)
		})
		r.product(20, 10, 10, func() {
			r.kernel("gemm_half", "", 300)
			r.kernel("gemm_half", "", 300)
		})
		r.product(30, 10, 10, func() { r.kernel([]string{"gemm_either", "gemm_or"}[i%2], "", 100) })
	}
	got := map[string]float64{}
	for _, row := range analyze(t, r.trace(t), Options{}).Kernels {
		if row.Estimate != nil {
			got[row.Name] = row.Estimate.FLOPs * float64(row.Count)
		}
	}
	if want := "map[gemm_either:18000 gemm_half:24000 gemm_main:12000 gemm_or:18000]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestMeasurementsJoinTheKernelThatTheyAreOf(t *testing.T) {
	const (
		launch = `"grid":[132,1,1],"block":[128,1,1],"registers":32,"shared_bytes":0`
		add    = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float> >(int)"
		fill   = "void at::native::vectorized_elementwise_kernel<4, at::native::FillFunctor<float> >(int)"
	)
	r := &run{}
	r.product(4096, 4096, 4096, func() { r.kernel("gemm", "{"+launch+"}", 200_000) })
	r.product(1, 4096, 4096, func() { r.kernel("gemm", "{"+launch+"}", 15_000) })
	r.kernel(add, "{"+launch+"}", 3000)
	r.kernel(fill, "{"+launch+"}", 2000)
	measure := func(name, launch string, duration int64, memory, compute float64) {
		r.events = append(
			r.events,
			trace.Event{Kind: trace.Kernel, Name: name, Worker: 1, Duration: duration, Attributes: fmt.Sprintf(
				`{%s,"measured":{"duration_ns":%d,"memory_share":%v,"compute_share":%v}}`,
				launch,
				duration,
				memory,
				compute,
			)},
		)
	}
	measure("gemm", launch, 19_000, 0.3, 0.1)
	measure("gemm", launch, 21_000, 0.5, 0.1)
	measure("void vectorized_elementwise_kernel<4, CUDAFunctor_add<float>>(int)", launch, 2000, 0.9, 0.1)
	measure("gemm", `"grid":[7,1,1],"block":[128,1,1]`, 200_000, 0.1, 0.9)
	report := analyze(t, testenv.Trace(t, []trace.Worker{h100, {ID: 1, Untimed: true}}, r.events), Options{})

	var got []string
	for _, row := range report.Kernels {
		verdict, _, _ := strings.Cut(row.verdict(), "-bound")
		got = append(got, fmt.Sprint(verdict, " ", row.NCUCommand != nil))
	}
	if want := []string{
		"estimate: compute true",
		"measured: latency false",
		"measured: memory false",
		" true",
	}; !slices.Equal(
		got,
		want,
	) {
		t.Errorf("got %q, want %q", got, want)
	}
	if report.KernelCount != 4 || report.UnmatchedLaunches != 1 || *report.Kernels[1].Measured.MemoryShare != 0.4 {
		t.Errorf("got %+v", report)
	}
}

func TestOddNamesStayTextAndReachNcuAsOneArgument(t *testing.T) {
	for _, name := range []string{"it's$HOME`id`;a|b*", "two\nlines\x1b[31m", "copy[v1,x]", "模型"} {
		r := &run{}
		r.operator("odd\x1b::mm\a", "[2,2],[2,2]", 2, func() { r.kernel(name+"_gemm", "", 1) })
		reader := r.trace(t)
		report := analyze(t, reader, Options{})
		for _, text := range []string{textOf(t, report), textOf(t, analyze(t, reader, Options{Name: regexp.MustCompile("")}))} {
			if strings.ContainsAny(text, "\x1b\a") || strings.Contains(text, "\nlines") {
				t.Errorf("%q", text)
			}
		}
		pattern, err := exec.Command("sh", "-c", `ncu() { printf %s "$2"; }; `+*report.Kernels[0].NCUCommand).Output()
		testenv.Must(t, err)
		if matches, _ := regexp.MatchString(
			"(?s)"+strings.TrimPrefix(string(pattern), "regex:"),
			name+"_gemm",
		); !matches {
			t.Errorf("%s does not match %q", pattern, name)
		}
	}
}

func TestShapesBeyondTheLimitShareARow(t *testing.T) {
	full := table{rows: make(map[rowKey]*tally, maxRows)}
	id, device := &identity{name: "gemm"}, &hardware.Device{}
	one := &tally{}
	one.add(10)
	for i := range int64(maxRows + 5) {
		full.add(&site{identity: id, device: device, launch: launch{Grid: [3]int64{i + 1}}}, one)
	}
	if mixed := full.rows[rowKey{identity: id, device: device, mixed: true}]; len(full.rows) != maxRows+1 ||
		mixed.total != 50 {
		t.Errorf("%d rows, and %+v", len(full.rows), mixed)
	}
}
