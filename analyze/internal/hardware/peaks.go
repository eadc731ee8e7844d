package hardware

import (
	"regexp"
	"slices"
	"strings"
)

// Precision is a kind of arithmetic with a peak rate of its own.
type Precision uint8

// The precisions. FP32 runs on the vector units, and the rest on the matrix units.
const (
	FP64 Precision = iota
	FP32
	TF32
	FP16
	BF16
	FP8
	INT8
	FP4
	precisionCount
)

// PrecisionNames is indexed by Precision.
var PrecisionNames = [precisionCount]string{"fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "int8", "fp4"}

func (p Precision) String() string { return PrecisionNames[p] }

// Rates holds TFLOP/s without sparsity, by precision. 0 is unknown.
type Rates [precisionCount]float64

// Peaks is the most that a device can do.
type Peaks struct {
	Model     string
	TFLOPS    Rates
	Bandwidth float64 // of its memory, in GB/s
	Source    string  // addresses, with spaces between them
}

// Model is a row of the table of devices.
type Model struct {
	Peaks
	capability Capability
	names      *regexp.Regexp // what drivers call it
}

const (
	mlEngineering = "github.com/stas00/ml-engineering/blob/b9e29720/compute/accelerator/README.md"
	pytorch       = "github.com/pytorch/pytorch/blob/00604d0f/torch/_inductor/analysis/device_info.py"
	lockwoodA100  = "glennklockwood.com/garden/processors/A100"
	lockwoodH100  = "glennklockwood.com/garden/processors/h100"
	hpcTechH100   = "archive-lib.hpctech.co.jp/gpuproduct/nvidia-h100.html"
	ioTechV100    = "io-tech.fi/uutinen/nvidia-esitteli-tesla-v100-pci-express-kiihdyttimen-tieteelliseen-laskentaan"
)

func configurator(commit, system string) string {
	return "github.com/ai-dynamo/aiconfigurator/blob/" + commit + "/src/aiconfigurator/systems/" + system + ".yaml"
}

var (
	a100  = Rates{FP64: 19.5, FP32: 19.5, TF32: 156, FP16: 312, BF16: 312, INT8: 624}
	h100  = Rates{FP64: 66.9, FP32: 66.9, TF32: 494.7, FP16: 989.4, BF16: 989.4, FP8: 1978.9, INT8: 1978.9}
	mi300 = Rates{FP64: 163.4, FP32: 163.4, TF32: 653.7, FP16: 1307.4, BF16: 1307.4, FP8: 2614.9, INT8: 2614.9}
)

// models holds only figures that its sources give. A variant with other
// clocks, such as the H100 NVL, must match no row.
var models = []Model{
	row(
		"T4",
		75,
		`\bT4\b`,
		320,
		Rates{FP32: 8.1, FP16: 65, INT8: 130},
		"sysrqmts.com/en/gpus/nvidia/tesla/t4",
		"geektopia.es/es/technology/2018/09/13/noticias/nvidia-presenta-la-nueva-tesla-t4-basada-en-turing-orientada-a-inteligencia-artificial.html",
	),
	row(
		"V100-SXM2",
		70,
		`\bV100.SXM2`,
		900,
		Rates{FP32: 15.7, FP16: 125},
		"github.com/avensun/deep-learning-benchmark",
		ioTechV100,
	),
	row("V100-PCIe", 70, `\bV100.PCIe`, 900, Rates{FP64: 7, FP32: 14, FP16: 112}, ioTechV100),
	row(
		"A100-PCIe-80GB",
		80,
		`\bA100.(80GB.PCIe|PCIe.80GB)`,
		1935,
		a100,
		lockwoodA100,
		configurator("7dd6c1c4", "a100_pcie"),
	),
	row("A100-SXM-80GB", 80, `\bA100\b.*\b80GB`, 2039, a100, lockwoodA100, pytorch),
	row("A100-40GB", 80, `\bA100\b.*\b40GB`, 1555, a100, lockwoodA100),
	row(
		"L4",
		89,
		`\bL4\b`,
		300,
		Rates{FP32: 30.3, FP16: 121, BF16: 121, FP8: 242, INT8: 242},
		configurator("90d888c3", "l4"),
		pytorch,
	),
	row(
		"L40S",
		89,
		`\bL40S\b`,
		860,
		Rates{FP32: 91.6, TF32: 183, FP16: 362, BF16: 362, FP8: 733, INT8: 733},
		mlEngineering,
	),
	row("H100-SXM", 90, `\bH100.(80GB.HBM3|SXM)`, 3350, h100, lockwoodH100, hpcTechH100),
	row(
		"H100-PCIe",
		90,
		`\bH100.PCIe`,
		2000,
		Rates{FP64: 51, FP32: 51, TF32: 378, FP16: 756, BF16: 756, FP8: 1513, INT8: 1513},
		hpcTechH100,
	),
	row(
		"H800-SXM",
		90,
		`\bH800(.SXM|( \d+GB)?$)`,
		3350,
		Rates{FP32: 66.9, TF32: 494.7, FP16: 989.4, BF16: 989.4, FP8: 1978.9, INT8: 1978.9},
		configurator("032de3f7", "h800_sxm"),
		lockwoodH100,
	),
	row("H20", 90, `\bH20( \d+GB)?$`, 4000, Rates{FP32: 44, TF32: 74, FP16: 148, BF16: 148, FP8: 294, INT8: 294},
		configurator("16417930", "h20_sxm"), "zangshuxian.com/new/674733024499207168"),
	row("H200-SXM", 90, `\bH200(.SXM|( \d+GB)?$)`, 4800, h100, lockwoodH100, mlEngineering),
	row(
		"B200",
		100,
		`\bB200\b`,
		8000,
		Rates{FP32: 80, TF32: 1125, FP16: 2250, BF16: 2250, FP8: 4500, INT8: 4500, FP4: 9000},
		mlEngineering,
	),
	row(
		"GB200",
		100,
		`\bGB200\b`,
		8000,
		Rates{FP32: 80, TF32: 1250, FP16: 2500, BF16: 2500, FP8: 5000, INT8: 5000, FP4: 10000},
		mlEngineering,
	),
	row(
		"B300",
		103,
		`\bB300\b`,
		7750,
		Rates{FP16: 2250, BF16: 2250, FP8: 4500, INT8: 153.5, FP4: 14000},
		configurator("e42570e0", "b300_sxm"),
	),
	row("MI210", 0, `\bMI210\b`, 1600, Rates{FP64: 45.3, FP32: 45.3, FP16: 181, BF16: 181, INT8: 181}, pytorch),
	row(
		"MI300A",
		0,
		`\bMI300A\b`,
		5300,
		Rates{FP64: 122.6, FP32: 122.6, TF32: 490.3, FP16: 980.6, BF16: 980.6, FP8: 1961.2, INT8: 1961.2},
		pytorch,
	),
	row("MI300X", 0, `\bMI300X\b`, 5300, mi300, pytorch),
	row("MI325X", 0, `\bMI325X\b`, 6000, mi300, pytorch, mlEngineering),
	row(
		"MI350X",
		0,
		`\bMI350X\b`,
		8000,
		Rates{FP64: 72.1, FP32: 144.2, FP16: 2309.6, BF16: 2309.6, FP8: 4614, INT8: 4614},
		pytorch,
	),
}

func row(name string, capability Capability, names string, bandwidth float64, rates Rates, sources ...string) Model {
	return Model{
		Peaks{name, rates, bandwidth, strings.Join(sources, " ")},
		capability,
		regexp.MustCompile("(?i)" + names),
	}
}

// partition matches a slice of a GPU, which has only part of its peaks.
var partition = regexp.MustCompile(`(?i)\bMIG\b|^GRID |-\d+[ABCQ]\b`)

// Find returns the model with a name, be it the table's or a driver's, or nil.
func Find(name string) *Model {
	i := slices.IndexFunc(
		models,
		func(m Model) bool { return strings.EqualFold(m.Model, name) || m.names.MatchString(name) },
	)
	if i < 0 || partition.MatchString(name) {
		return nil
	}
	return &models[i]
}

// Names lists the models in the table.
func Names() (names []string) {
	for _, m := range models {
		names = append(names, m.Model)
	}
	return names
}
