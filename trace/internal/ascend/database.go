package ascend

import (
	"cmp"
	"context"

	"github.com/kernelight/kernelight/trace"
	"github.com/kernelight/kernelight/trace/internal/database"
	"github.com/kernelight/kernelight/trace/internal/intake"
)

// export is ascend_pytorch_profiler.db, or msprof's own.
type export struct{ input *intake.Input }

func findDatabase(ctx context.Context, in *intake.Input) (form, error) {
	if ours, err := database.HasTable(ctx, in, "STRING_IDS"); !ours {
		return nil, err
	}
	return export{in}, nil
}

func (export) format() string { return "ascend-db" }

func tasksIn(db *database.DB, columns string) string {
	return "SELECT " + columns + " FROM (" + db.Select(
		"TASK",
		"startNs endNs deviceId streamId connectionId taskType modelId globalTaskId",
	) +
		") LEFT JOIN (" + db.Select(
		"COMPUTE_TASK_INFO",
		"globalTaskId name blockDim blockNum",
	) + ") USING (globalTaskId)"
}

type exportReader struct {
	*recording
	db        *database.DB
	strings   *database.Strings
	operators intake.Links // by the connection of the work that they queued
	device    trace.Optional
}

// The values of PYTORCH_API's type.
const (
	operatorCall = 50001
	pythonCall   = 50003
	markedRange  = 50004
)

func (x export) read(ctx context.Context, into *recording) error {
	db, err := database.Open(ctx, x.input)
	if err != nil {
		return err
	}
	defer db.Close()
	r := &exportReader{recording: into, db: db, strings: db.Strings("STRING_IDS")}
	db.Each("HOST_INFO", "hostName", func(row database.Row) { r.worker.Host = row.Text(0) })
	db.Each(
		"NPU_INFO",
		"id name",
		func(row database.Row) { r.models[row.Number(0)], r.device = row.Text(1), row.Number(0) },
	)
	db.Each("RANK_DEVICE_MAP", "deviceId rankId", func(row database.Row) {
		r.ranks[row.Number(0)] = idOf(row.Number(1))
		r.worker.Rank = cmp.Or(idOf(row.Number(1)), r.worker.Rank)
	})
	db.Each(
		"META_DATA",
		"name value",
		func(row database.Row) { readMetadata(&r.worker, row.Text(0), []byte(row.Text(1))) },
	)
	db.Query(
		"SELECT queued.connectionId, startNs FROM ("+db.Select(
			"PYTORCH_API",
			"startNs connectionId type",
		)+") api JOIN ("+
			db.Select(
				"CONNECTION_IDS",
				"id connectionId",
			)+") queued ON queued.id = api.connectionId WHERE type = ?",
		func(row database.Row) { r.operators.Add(row.Int(0), row.Int(1)) },
		operatorCall,
	)
	r.readTasks()
	r.readCollectives()
	r.readHostEvents()
	return cmp.Or(into.Err(), db.Settle(into.Sink))
}

func (r *exportReader) readTasks() {
	launches := intake.Launches{}
	r.db.Query(
		tasksIn(
			r.db,
			"startNs, endNs, deviceId, streamId, connectionId, taskType, name, coalesce(blockDim, blockNum), modelId",
		),
		func(row database.Row) {
			e := row.Span(trace.Memcpy, copyTask)
			e.Device, e.Stream, e.Correlation, e.Operator = row.Number(
				2,
			), idOf(
				row.Number(3),
			), idOf(
				row.Number(4),
			), r.operators.Of(
				row.Number(4),
			)
			r.device = e.Device
			if row.Number(6).Known() {
				e.Name = r.strings.Of(row.Number(6))
				if !isCarrier(e.Name) || !r.db.Has("COMMUNICATION_OP") {
					r.addKernel(&e, launches, row.Number(7), row.Number(8))
				}
			} else if r.strings.Of(row.Number(5)) == copyTask {
				r.Add(0, &e)
			}
		},
	)
}

func (r *exportReader) readCollectives() {
	dtypes := map[trace.Optional]string{}
	r.db.Each("ENUM_HCCL_DATA_TYPE", "id name", func(row database.Row) { dtypes[row.Number(0)] = row.Text(1) })
	r.db.Each("COMMUNICATION_OP", "startNs endNs opName connectionId deviceId dataType count", func(row database.Row) {
		e := row.Span(trace.Collective, r.strings.Of(row.Number(2)))
		e.Correlation, e.Operator = idOf(row.Number(3)), r.operators.Of(row.Number(3))
		e.Device, e.Bytes = cmp.Or(row.Number(4), r.device), messageSize(e.Name, dtypes[row.Number(5)], row.Number(6))
		r.addCollective(&e)
	})
}

func (r *exportReader) readHostEvents() {
	hasSteps, known := false, inputs{}
	// Each row has its times, then an id with the pid above the thread, then a name.
	each := func(table, columns string, complete func(*trace.Event, database.Row)) {
		var e trace.Event
		r.db.Each(table, "startNs endNs globalTid "+columns, func(row database.Row) {
			const threadBits = 32
			e = row.Span(0, r.strings.Of(row.Number(3)))
			complete(&e, row[4:])
			if e.Kind != 0 {
				e.Thread, r.worker.PID = trace.Some(row.Int(2)&(1<<threadBits-1)), trace.Some(row.Int(2)>>threadBits)
				hasSteps = hasSteps || e.Kind == trace.Step
				r.Add(0, &e)
			}
		})
	}
	annotate := func(e *trace.Event, _ database.Row) {
		if e.Duration > 0 { // a mark is only a moment
			e.Kind = trace.Annotation
			e.MarkIfStep()
		}
	}
	each("MSTX_EVENTS", "message", annotate)
	each(
		"CANN_API",
		"name connectionId",
		func(e *trace.Event, row database.Row) { e.Kind, e.Correlation = trace.Launch, idOf(row.Number(0)) },
	)
	each("PYTORCH_API", "name type inputShapes inputDtypes", func(e *trace.Event, row database.Row) {
		switch row.Int(0) {
		case operatorCall:
			known.completeOperator(e, r.strings.Of(row.Number(1)), r.strings.Of(row.Number(2)))
		case pythonCall:
			e.Kind = trace.PythonFrame
		case markedRange:
			annotate(e, row)
		}
	})
	r.db.Each("STEP_TIME", "startNs endNs id", func(row database.Row) {
		if e := row.Span(trace.Step, "ProfilerStep#"+row.Text(2)); !hasSteps {
			e.Sequence = row.Number(2)
			r.Add(0, &e)
		}
	})
}
