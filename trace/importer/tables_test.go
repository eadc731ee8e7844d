package importer_test

import (
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
	"github.com/kernelight/kernelight/fixtures/testenv"
)

// tables have a header, two kernels, and rows that a person may add.
var tables = map[string]struct {
	header, rows string
	totals       []string
	unknown      string // totals whose label is not known
}{
	"rocprofv3": {
		"Kind,Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n",
		"KERNEL_DISPATCH,Agent 2,sum,100,110\nKERNEL_DISPATCH,Agent 2,total,200,230\n",
		[]string{
			"Total,,,300,340", ",,,150,170", ",,sum Total,100,110", "合计,,,300,340",
			"KERNEL_DISPATCH,Agent 2,TOTAL,3E+2,340",
		},
		"Razem,,,300,340",
	},
	"Ascend": {
		"Stream ID,Name,Accelerator Core,Start Time(us),Duration(us)\n",
		"2,Sum,AI_CORE,100.5,10.5\n2,Mean,AI_CORE,200.5,30.5\n",
		[]string{"4,Sum,,301.0,41.0", "2,Mean,#DIV/0!,150.5,20.5", "Total,,,,41.0"},
		"4,Razem,,301.0,41.0",
	},
	"Nsight Compute": {
		"ID,Process ID,Process Name,Kernel Name,gpu__time_duration.sum\n,,,,ns\n",
		"1,9,python,sum,10\n2,9,python,gemm,30\n",
		[]string{"3,18,,Total,40", "Average,,,,20"},
		"3,18,,Razem,40",
	},
}

func TestRowsThatAPersonAddsChangeNoTotal(t *testing.T) {
	for name, table := range tables {
		t.Run(name, func(t *testing.T) {
			text := table.header + table.rows
			clean := importtest.Import(t, importtest.File(t, text))
			hasKernels(t, clean, 1, 2)
			check := func(text string, warnings ...string) *importtest.Result {
				got := importtest.Import(t, importtest.File(t, text), warnings...)
				testenv.SameEvents(t, testenv.AllEvents(t, got.Reader), testenv.AllEvents(t, clean.Reader))
				return got
			}
			first, second, _ := strings.Cut(table.rows, "\n")
			for _, row := range table.totals {
				check(text+row+"\n").HasWarning("skipped-input", "1 row(s) of totals")
				check(table.header+first+"\n"+row+"\n"+second).HasWarning("skipped-input", "1 row(s) of totals")
			}
			check(text+table.unknown+"\n", "malformed-events")
			check(text+text).HasWarning("duplicate-input", "left out 2")
		})
	}
}

func TestASecondTableWithOtherColumnsIsRefused(t *testing.T) {
	table := tables["rocprofv3"]
	swapped := "Kind,Kernel_Name,Agent_Id,Start_Timestamp,End_Timestamp\nKERNEL_DISPATCH,gemm,Agent 2,400,410\n"
	importtest.Refused(t, importtest.File(t, table.header+table.rows+swapped), "line 4: a table with other columns")
}
