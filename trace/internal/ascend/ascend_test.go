package ascend_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
)

// These hold one recording, of process 9 on device 3, in each of its forms.
const (
	timelineHostEvents = `[{"ph":"X","name":"aten::mm","pid":9,"tid":9,"ts":"10.000","dur":5,"cat":"cpu_op",
		"args":{"Fwd thread id":0,"Input Dims":"2,4;\r\n","Input type":"float;\r\nScalar"}}`
	timeline = timelineHostEvents + `,
		{"ph":"X","name":"Dequeue@aclnnMm","pid":9,"tid":11,"ts":"16.000","dur":4,"cat":"dequeue"},
		{"name":"Node@launch","pid":9443,"tid":11,"ts":"17.000","dur":2,
			"args":{"level":"node","connection_id":1},"ph":"X"},
		{"name":"MatMulV2","pid":9635,"tid":2,"ts":"20.001","dur":3.0004,
			"args":{"Model Id":4294967295,"Task Type":"AI_CORE","connection_id":1},"ph":"X"},
		{"name":"EVENT_WAIT","pid":9635,"tid":2,"ts":"24.000","dur":1,"args":{"Task Type":"EVENT_WAIT_SQE"},"ph":"X"},
		{"name":"hcom_allReduce__612_4_1","pid":9699,"tid":0,"ts":"30.000","dur":8,
			"args":{"connection_id":2,"data_type":"BFP16","count":16},"ph":"X"},
		{"name":"Notify_Wait","pid":9699,"tid":1,"ts":"30.000","dur":7,"args":{"task type":"Notify_Wait"},"ph":"X"},
		{"name":"AivKernel","pid":9635,"tid":4,"ts":"30.000","dur":8,"args":{"Task Type":"AI_VECTOR_CORE"},"ph":"X"},
		{"name":"Computing","pid":9731,"tid":0,"ts":"20.001","dur":3,"ph":"X"},
		{"name":"MEMCPY_ASYNC","pid":9635,"tid":2,"ts":"40.000","dur":1,
			"args":{"Task Type":"SDMA_SQE","connection_id":-1},"ph":"X"},
		{"ph":"s","name":"torch_to_npu","id":20001,"pid":9,"tid":9,"ts":"10.000","cat":"async_npu"},
		{"name":"process_name","pid":9443,"args":{"name":"CANN"},"ph":"M"},
		{"name":"process_name","pid":9635,"args":{"name":"Ascend Hardware"},"ph":"M"},
		{"name":"process_name","pid":9699,"args":{"name":"Communication"},"ph":"M"},
		{"name":"process_name","pid":9731,"args":{"name":"Overlap Analysis"},"ph":"M"}]`

	databaseScript = `
		CREATE TABLE STRING_IDS (id, value);
		INSERT INTO STRING_IDS VALUES (1, 'aten::mm'), (2, '2,4;'), (3, 'float;Scalar'), (4, 'Node@launch'),
			(5, 'MatMulV2'), (6, 'hcom_allReduce__612_4_1'), (7, 'MEMCPY_ASYNC'), (8, 'SDMA');
		CREATE TABLE RANK_DEVICE_MAP AS SELECT 11 AS rankId, 3 AS deviceId;
		CREATE TABLE ENUM_HCCL_DATA_TYPE AS SELECT 11 AS id, 'BFP16' AS name;
		CREATE TABLE PYTORCH_API AS SELECT '10000' AS startNs, '15000' AS endNs, (9 << 32) + 9 AS globalTid,
			70 AS connectionId, 1 AS name, 2 AS inputShapes, 3 AS inputDtypes, 50001 AS type;
		CREATE TABLE CONNECTION_IDS AS SELECT 70 AS id, 1 AS connectionId;
		CREATE TABLE CANN_API AS SELECT 17000 AS startNs, 19000 AS endNs, (9 << 32) + 11 AS globalTid,
			1 AS connectionId, 4 AS name;
		CREATE TABLE TASK (startNs, endNs, deviceId, streamId, connectionId, globalTaskId, taskType);
		INSERT INTO TASK VALUES
			(20001, 23001, 3, 2, 1, 1, 0), (30000, 31000, 3, 4, 2, 2, 8), (40000, 41000, 3, 2, -1, 3, 7);
		CREATE TABLE COMPUTE_TASK_INFO AS SELECT 5 AS name, 1 AS globalTaskId;
		CREATE TABLE COMMUNICATION_OP AS SELECT 6 AS opName, 30000 AS startNs, 38000 AS endNs, 2 AS connectionId,
			11 AS dataType, 16 AS count`

	tableHeader = "Step Id,Device_id,Model ID,Stream ID,Name,Accelerator Core,Start Time(us),Duration(us),Block Dim\n"
	table       = tableHeader +
		"7,3,0,2,MatMulV2,AI_CORE,20.001\t,3.0,24\n" +
		"7,3,N/A,N/A,hcom_allReduce__612_4_1,COMMUNICATION,30.0,8,0\n" +
		"7,3,N/A,4,AivKernel,COMMUNICATION,30.0,8,16\n"

	wantedEvents = `
		w0 operator aten::mm 10000+5000 thread=9 operator=10000
			 attributes={"shapes":[[2,4],[]],"dtypes":["float","Scalar"]}
		w0 launch Node@launch 17000+2000 thread=11 correlation=1
		w0 kernel MatMulV2 20001+3000 device=3 stream=2 correlation=1 operator=10000
		w0 collective hcom_allReduce__612_4_1 30000+8000 device=3 correlation=2 bytes=32 sequence=4
			 attributes={"collective":"allreduce","group":"612"}
		w0 memcpy MEMCPY_ASYNC 40000+1000 device=3 stream=2`
)

func importDirectory(t *testing.T, files map[string]string) *importtest.Result {
	t.Helper()
	return importtest.Import(t, importtest.Directory(t, files))
}

func TestTimelineAndDatabaseGiveTheSameEvents(t *testing.T) {
	t.Parallel()
	importtest.Import(t, importtest.File(t, timeline)).WantEvents(wantedEvents)
	got := importtest.Import(t, importtest.File(t, importtest.SQLite(t, databaseScript)))
	got.WantEvents(wantedEvents)
	got.WantWorkers("w0 ascend-db pid=9 rank=11 device=3")
}

func TestTableGivesStepsAndCountsACollectiveOnce(t *testing.T) {
	t.Parallel()
	importtest.Import(t, importtest.File(t, table+",,,,,,,19,\nchecked on Monday\n")).WantEvents(`
		w0 kernel MatMulV2 20001+3000 device=3 stream=2 attributes={"grid":[24,1,1],"graph":1}
		w0 step ProfilerStep#7 20001+17999 sequence=7
		w0 collective hcom_allReduce__612_4_1 30000+8000 device=3 sequence=4
			 attributes={"collective":"allreduce","group":"612"}`)
}

func TestBadTimesInATableAreReportedWithTheirCause(t *testing.T) {
	t.Parallel()
	for times, cause := range map[string]string{
		"1.73641E+15,2.5":             `line 2: start time(us): "1.73641E+15" has lost digits`,
		"17,1.024":                    `"1.024" is ambiguous`,
		"17,28. Jun":                  `duration(us): "28. Jun" is not a number`,
		"1.736.408.883.709.301.270,2": "thousands separator",
	} {
		importtest.WantImportError(t, importtest.File(t, tableHeader+"1,0,,2,Add,AI_CORE,"+times+",1\n"), cause)
	}
	importtest.Import(t, importtest.File(t, table+"7,3,0,2,Add,AI_CORE,N/A,N/A,1\n"), "malformed-events")
	importtest.Import(t, importtest.File(t, table+"7,3,0,2,Add,AI_CORE,50.0,1"), "truncated-input")
}

func TestProfileDirectoryIsOneWorkerWithItsRank(t *testing.T) {
	t.Parallel()
	const (
		profileDir = "n7_9_2026_ascend_pt/"
		outputDir  = profileDir + "ASCEND_PROFILER_OUTPUT/"
		msprofDir  = profileDir + "PROF_000001_2026_AB/"
		exportDir  = msprofDir + "mindstudio_profiler_output/"
	)
	files := map[string]string{
		profileDir + "profiler_info_11.json": `{"rank_id": 11}`,
		profileDir + "profiler_metadata.json": `{"parallel_group_info": {
			"a": {"group_name": "pp", "group_rank": 1}, "b": {"group_name": "world", "group_rank": 11}}}`,
		profileDir + "FRAMEWORK/torch.op": "\x00\x01",
		msprofDir + "host/sample.json":    "{}",
	}
	importtest.WantImportError(t, importtest.Directory(t, files), "torch_npu.profiler.profiler.analyse(")

	files[outputDir+"trace_view.json"] = timeline
	files[outputDir+"kernel_details.csv"] = table
	files[outputDir+"profile.db"] = importtest.SQLite(t, databaseScript)
	files[exportDir+"msprof_20260101120000.json"] = timeline
	files[exportDir+"step_trace_20260101120000.json"] = `[{"ph":"X","name":"Iteration 1","ts":1,"dur":1}]`
	got := importDirectory(t, files)
	got.WantEvents(wantedEvents)
	got.WantWorkers("w0 ascend-trace-view pid=9 rank=11 ranks=map[pp:1] device=3")
	if warnings := got.Warnings(); len(warnings) > 0 {
		t.Errorf("got the warnings %v, want none for the profiler's own forms", warnings)
	}

	files[outputDir+"trace_view.json"] = timelineHostEvents // Its export was interrupted.
	importDirectory(t, files).WantWorkers("w0 ascend-db pid=9 rank=11 ranks=map[pp:1] device=3")
}

func TestMsprofsSlicesAreMergedAndASecondExportIsNot(t *testing.T) {
	t.Parallel()
	const text = "Op Name,Task Type,Task Start Time(us),Task Duration(us)\nAdd,AI_CORE,%d,1\n"
	files := map[string]string{}
	for _, exportTime := range []string{"20260101120000", "20260101130000"} {
		for slice := range 2 {
			name := fmt.Sprintf("PROF_000001_2026_AB/out/op_summary_slice_%d_%s.csv", slice, exportTime)
			files[name] = fmt.Sprintf(text, slice)
		}
	}
	importDirectory(t, files).WantEvents("w0 kernel Add 0+1000\nw0 kernel Add 1000+1000")
}

func TestLooseFilesAreOneRecordingOnlyIfTheirKernelsAgree(t *testing.T) {
	t.Parallel()
	got := importDirectory(t, map[string]string{"a.csv": table, "b.json": timeline})
	got.WantEvents(wantedEvents)
	got.WantWarning("duplicate-input", "a.csv repeats")

	otherTable := strings.ReplaceAll(table, "20.001", "25.0")
	importDirectory(t, map[string]string{"rank4.csv": otherTable, "rank5.json": timeline}).WantWorkers(`
		w0 ascend-kernel-details rank=4 device=3
		w1 ascend-trace-view pid=9 rank=5 device=3`)
}

func TestStagesAreInferredFromSendsButNotFromRingAttention(t *testing.T) {
	t.Parallel()
	// tableOf returns a table with an attention kernel for each layer, and one send in each group.
	tableOf := func(layers int, groups ...string) string {
		text := tableHeader
		for layer := range layers {
			text += fmt.Sprintf("1,0,,2,FlashAttentionScore,MIX_AIC,%d.5,9,1\n", layer)
		}
		for _, group := range groups {
			text += "1,0,,,hcom_batchSendRecv__" + group + "_0_1,HCCL,5,1,0\n"
		}
		return text
	}
	importDirectory(t, map[string]string{
		"rank0.csv": tableOf(2, "100"),
		"rank1.csv": tableOf(1, "300"),
		"rank2.csv": tableOf(2, "100", "200"),
		"rank3.csv": tableOf(1, "300"),
		"rank4.csv": tableOf(2, "200"),
	}).WantWorkers(`
		w0 ascend-kernel-details rank=0 ranks=map[pp:0] device=0
		w1 ascend-kernel-details rank=1 device=0
		w2 ascend-kernel-details rank=2 ranks=map[pp:1] device=0
		w3 ascend-kernel-details rank=3 device=0
		w4 ascend-kernel-details rank=4 ranks=map[pp:2] device=0`)
}
