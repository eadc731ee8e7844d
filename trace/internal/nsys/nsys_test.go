package nsys_test

import (
	"testing"

	"github.com/kernelight/kernelight/fixtures/importtest"
)

// exportScript makes an export in which process 10 uses both GPUs, process 20 sees only the second, and process 30
// is a launcher.
const exportScript = `
CREATE TABLE TARGET_INFO_SESSION_START_TIME AS SELECT 1000 AS utcEpochNs;
CREATE TABLE TARGET_INFO_SYSTEM_ENV AS SELECT 'Hostname' AS name, 'n7' AS value;
CREATE TABLE TARGET_INFO_GPU (id, name);
INSERT INTO TARGET_INFO_GPU VALUES (0, 'Small'), (1, 'Large');
CREATE TABLE TARGET_INFO_CUDA_DEVICE AS SELECT 1 AS gpuId, 0 AS cudaId, 20 AS pid;
CREATE TABLE MPI_RANKS AS SELECT (20 << 24) + 21 AS globalTid, 5 AS rank;
CREATE TABLE StringIds (id, value);
INSERT INTO StringIds VALUES (1, 'void gemm<8>(float*)'), (2, 'cudaLaunchKernel_ptsz_v7000'), (3, 'step[DECODE bs=2]');
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, deviceId, streamId, correlationId, globalPid, demangledName,
	gridX, gridY, gridZ, staticSharedMemory, dynamicSharedMemory, graphNodeId);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES (50, 60, 0, 7, 4, 20 << 24, 1, 2, 3, 1, 16, 32, (6 << 32) + 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, deviceId, streamId, globalPid, bytes, copyKind, srcKind, dstKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES
	(70, 75, 1, 8, 10 << 24, 64, 1, 1, 2),
	(80, 85, 0, 8, 10 << 24, 8, 2, 2, 0);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME AS
	SELECT 30 AS start, 35 AS end, (20 << 24) + 21 AS globalTid, 4 AS correlationId, 2 AS nameId;
CREATE TABLE NVTX_EVENTS (start, end, eventType, globalTid, text, textId);
INSERT INTO NVTX_EVENTS VALUES
	(10, 45, 59, (20 << 24) + 21, NULL, 3),
	(11, NULL, 34, (20 << 24) + 21, 'mark', NULL),
	(12, 13, 59, (30 << 24) + 30, 'spawn', NULL),
	(20, 40, 59, (20 << 24) + 21,
		'aten::mm, seq = 1, op_id = 8, sizes = [[2, 4], [4, 8]], input_op_ids = [(1,0)]', NULL);`

const exportWorkers = `
	w0 nsys-sqlite host=n7 pid=10 device=0 model=Small
	w1 nsys-sqlite host=n7 pid=20 rank=5 device=0 model=Large
	w2 nsys-sqlite host=n7 pid=10 device=1 model=Large shares=0`

func sqliteFile(t *testing.T, script string) string {
	t.Helper()
	return importtest.File(t, importtest.SQLite(t, script))
}

func TestEachProcessOnEachGPUIsAWorker(t *testing.T) {
	t.Parallel()
	got := importtest.Import(t, sqliteFile(t, exportScript))
	got.WantWorkers(exportWorkers)
	got.WantEvents(`
		w1 step step[DECODE bs=2] 1010+35 thread=21 attributes={"phase":"decode"}
		w1 operator aten::mm 1020+20 thread=21 attributes={"shapes":[[2,4],[4,8]]}
		w1 launch cudaLaunchKernel 1030+5 thread=21 correlation=4
		w1 kernel void gemm<8>(float*) 1050+10 device=0 stream=7 correlation=4
			 attributes={"grid":[2,3,1],"shared_bytes":48,"graph":6}
		w2 memcpy Memcpy HtoD (Pinned -> Device) 1070+5 device=1 stream=8 bytes=64
		w0 memcpy Memcpy DtoH (Device -> Pageable) 1080+5 device=0 stream=8 bytes=8`)
}

func TestGraphsWithoutTheirKernelsAreAWarning(t *testing.T) {
	t.Parallel()
	const graphs = `CREATE TABLE CUPTI_ACTIVITY_KIND_GRAPH_TRACE AS
		SELECT 90 AS start, 99 AS end, 0 AS deviceId, 20 << 24 AS globalPid, 2 AS graphId`
	importtest.Import(t, sqliteFile(t, exportScript+graphs), "graphs-not-opened")
}

func TestNamesThatDoNotFitInTheCacheAreLookedUp(t *testing.T) {
	t.Parallel()
	path := sqliteFile(t, `
		CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value);
		INSERT INTO StringIds VALUES (1, zeroblob(33 << 20)), (2, 'late');
		CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL AS SELECT 1 AS start, 3 AS end, 2 AS demangledName`)
	importtest.Import(t, path).WantEvents("w0 kernel late 1+2")
}

func TestReportNeedsNsysUnlessItsExportIsBesideIt(t *testing.T) {
	const report = "NVIDIA Tegra Profiler Report 2026@1@1@1v0.\n\x00"
	t.Setenv("PATH", t.TempDir())
	importtest.WantImportError(t, importtest.File(t, report), "nsys export --type sqlite")

	files := map[string]string{"run.nsys-rep": report, "run.sqlite": importtest.SQLite(t, exportScript)}
	got := importtest.Import(t, importtest.Directory(t, files))
	got.WantWorkers(exportWorkers)
	got.WantWarning("duplicate-input", "run.nsys-rep repeats")
}
