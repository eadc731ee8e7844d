package rocprof_test

import (
	"strings"
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
)

const (
	lookupMembers = `"metadata":{"node":{"hostname":"n7"},"pid":40},
		"agents":[
			{"id":{"handle":70},"type":1},
			{"id":{"handle":71},"type":2,"product_name":"Small"},
			{"id":{"handle":72},"type":2,"product_name":"Large"}],
		"strings":{
			"buffer_records":[
				{"operations":["hipMalloc","hipLaunchKernel"]},
				{"operations":["","MEMORY_COPY_HOST_TO_DEVICE"]}],
			"marker_api":[{"key":1,"value":"forward"}]},
		"kernel_symbols":[
			{"kernel_id":3,"kernel_name":"_Z4gemmv.kd","formatted_kernel_name":"gemm()","arch_vgpr_count":16}]`
	recordsMember = `"buffer_records":{
		"kernel_dispatch":[{"correlation_id":{"internal":2},"start_timestamp":30,"end_timestamp":45,
			"stream_id":{"handle":0},"dispatch_info":{"agent_id":{"handle":72},"queue_id":{"handle":6},"kernel_id":3,
			"group_segment_size":512,"workgroup_size":{"x":64,"y":1,"z":1},"grid_size":{"x":200,"y":3,"z":1}}}],
		"hip_api":[{"kind":0,"operation":1,"thread_id":41,"correlation_id":{"internal":2},
			"start_timestamp":20,"end_timestamp":25}],
		"marker_api":[{"thread_id":41,"correlation_id":{"internal":1},"start_timestamp":10,"end_timestamp":28}],
		"memory_copy":[{"kind":1,"operation":1,"start_timestamp":50,"end_timestamp":55,
			"src_agent_id":{"handle":70},"dst_agent_id":{"handle":72}}]}`
	resultsJSON = `{"rocprofiler-sdk-tool":[{` + lookupMembers + "," + recordsMember + "}]}"

	wantedEvents = `
		w0 annotation forward 10+18 thread=41
		w0 launch hipLaunchKernel 20+5 thread=41 correlation=2
		w0 kernel gemm() 30+15 device=1 stream=6 correlation=2
			 attributes={"grid":[4,3,1],"block":[64,1,1],"registers":16,"shared_bytes":512}
		w0 memcpy Memcpy HtoD 50+5 device=1`

	callHeader = "Domain,Function,Process_Id,Thread_Id,Correlation_Id,Start_Timestamp,End_Timestamp\n"
)

func TestJSONIsReadWithItsKeysInAnyOrder(t *testing.T) {
	t.Parallel()
	recordsFirst := `{"rocprofiler-sdk-tool": {` + recordsMember + "," + lookupMembers + "}}"
	for _, text := range []string{resultsJSON, recordsFirst} {
		got := importtest.Import(t, importtest.File(t, text))
		got.WantEvents(wantedEvents)
		got.WantWorkers("w0 rocprofv3-json host=n7 pid=40 device=1 model=Large")
	}
}

func TestTablesOfAProcessAreOneWorkerAndDuplicateItsJSON(t *testing.T) {
	t.Parallel()
	files := map[string]string{
		"40_agent_info.csv": "Node_Id,Logical_Node_Id,Agent_Type,Product_Name\n" +
			"0,0,CPU,Host\n1,1,GPU,Small\n2,2,GPU,Large\n",
		"40_hip_api_trace.csv":    callHeader + "HIP_RUNTIME_API,hipLaunchKernel,40,41,2,20,25\n",
		"40_marker_api_trace.csv": callHeader + "MARKER_CORE_API,forward,40,41,1,10,28\n",
		"40_kernel_stats.csv":     "Name,Calls,TotalDurationNs\ngemm(),1,15\n",
		"40_kernel_trace.csv": "Agent_Id,Queue_Id,Kernel_Name,Correlation_Id,Start_Timestamp,End_Timestamp," +
			"Group_Segment_Size,VGPR_Count,Workgroup_Size_X,Workgroup_Size_Y,Workgroup_Size_Z," +
			"Grid_Size_X,Grid_Size_Y,Grid_Size_Z\n" +
			"Agent 2,6,gemm(),2,30,45,512,16,64,1,1,200,3,1\n",
		"40_memory_copy_trace.csv": "Direction,Source_Agent_Id,Destination_Agent_Id,Start_Timestamp,End_Timestamp\n" +
			"MEMORY_COPY_HOST_TO_DEVICE,CPU 0,GPU 1,50,55\n",
	}
	got := importtest.Import(t, importtest.Directory(t, files))
	got.WantEvents(wantedEvents)
	got.WantWorkers("w0 rocprofv3-csv pid=40 device=1 model=Large")

	files["40_results.json"] = resultsJSON
	got = importtest.Import(t, importtest.Directory(t, files))
	got.WantEvents(wantedEvents)
	got.WantWarning("duplicate-input", "40_kernel_trace.csv repeats")
}

func TestDigitsThatASpreadsheetLostAreReported(t *testing.T) {
	t.Parallel()
	row := func(start, end string) string { return "HIP_RUNTIME_API,hipFree,1,1,1," + start + "," + end + "\n" }

	rounded := "title\n" + callHeader + row("3.42331E+14", "3.42331E+14")
	importtest.WantImportError(t, importtest.File(t, rounded), `line 3: start_timestamp: "3.42331E+14" has lost digits`)

	exact := callHeader +
		row("3.42331487558371E+14", "3.42331487558372E+14") +
		row("3.4233148755838E+14", "3.4233148755839E+14")
	importtest.Import(t, importtest.File(t, exact)).WantEvents(`
		w0 launch hipFree 342331487558371+1 thread=1 correlation=1
		w0 launch hipFree 342331487558380+10 thread=1 correlation=1`)

	endingInZeros := callHeader + strings.Repeat(row("1342331487558370", "1342331487558390"), 5)
	importtest.Import(t, importtest.File(t, endingInZeros), "lost-digits")
}

func TestDatabaseIsRefusedWithTheCommandThatConvertsIt(t *testing.T) {
	t.Parallel()
	database := importtest.SQLite(t, "CREATE TABLE rocpd_kernel_dispatch_0a (id)")
	importtest.WantImportError(t, importtest.File(t, database), "rocpd convert")
}
