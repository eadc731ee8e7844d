package importer_test

import (
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
)

// handMadeTables has, for each CSV format, a table of two kernels and the rows that a person may add to it.
var handMadeTables = map[string]struct {
	header, rows string
	totalsRows   []string
	// unknownLabelRow holds totals under a label that the importer does not know.
	unknownLabelRow string
}{
	"rocprofv3": {
		header: "Kind,Agent_Id,Kernel_Name,Start_Timestamp,End_Timestamp\n",
		rows:   "KERNEL_DISPATCH,Agent 2,sum,100,110\nKERNEL_DISPATCH,Agent 2,total,200,230\n",
		totalsRows: []string{
			"Total,,,300,340", ",,,150,170", ",,sum Total,100,110", "合计,,,300,340",
			"KERNEL_DISPATCH,Agent 2,TOTAL,3E+2,340",
		},
		unknownLabelRow: "Razem,,,300,340",
	},
	"Ascend": {
		header:          "Stream ID,Name,Accelerator Core,Start Time(us),Duration(us)\n",
		rows:            "2,Sum,AI_CORE,100.5,10.5\n2,Mean,AI_CORE,200.5,30.5\n",
		totalsRows:      []string{"4,Sum,,301.0,41.0", "2,Mean,#DIV/0!,150.5,20.5", "Total,,,,41.0"},
		unknownLabelRow: "4,Razem,,301.0,41.0",
	},
	"Nsight Compute": {
		header:          "ID,Process ID,Process Name,Kernel Name,gpu__time_duration.sum\n,,,,ns\n",
		rows:            "1,9,python,sum,10\n2,9,python,gemm,30\n",
		totalsRows:      []string{"3,18,,Total,40", "Average,,,,20"},
		unknownLabelRow: "3,18,,Razem,40",
	},
}

func TestRowsThatAPersonAddsChangeNoTotal(t *testing.T) {
	t.Parallel()
	for name, table := range handMadeTables {
		t.Run(name, func(t *testing.T) {
			text := table.header + table.rows
			clean := importtest.Import(t, importtest.File(t, text))
			wantWorkersAndKernels(t, clean, 1, 2)
			importSameEvents := func(text string, warningIDs ...string) *importtest.Result {
				got := importtest.Import(t, importtest.File(t, text), warningIDs...)
				wantSameEvents(t, got, clean)
				return got
			}
			firstRow, secondRow, _ := strings.Cut(table.rows, "\n")
			for _, totals := range table.totalsRows {
				atEnd := text + totals + "\n"
				inMiddle := table.header + firstRow + "\n" + totals + "\n" + secondRow
				importSameEvents(atEnd).WantWarning("skipped-input", "1 row(s) of totals")
				importSameEvents(inMiddle).WantWarning("skipped-input", "1 row(s) of totals")
			}
			importSameEvents(text+table.unknownLabelRow+"\n", "malformed-events")
			importSameEvents(text+text).WantWarning("duplicate-input", "left out 2")
		})
	}
}

func TestSecondTableWithOtherColumnsIsRefused(t *testing.T) {
	t.Parallel()
	table := handMadeTables["rocprofv3"]
	swapped := "Kind,Kernel_Name,Agent_Id,Start_Timestamp,End_Timestamp\nKERNEL_DISPATCH,gemm,Agent 2,400,410\n"
	importtest.WantImportError(t, importtest.File(t, table.header+table.rows+swapped),
		"line 4: a table with other columns")
}
