package model

import (
	"fmt"

	"github.com/kernelight/kernelight/collector/recorder"
	"github.com/kernelight/kernelight/engine/internal/mesh"
)

const floatSize = 4

// Settings are the same on every rank of an engine.
type Settings struct {
	Shape
	Layout
	WholeExperts bool // each is placed on one rank, instead of sharded over all
	CacheBlocks  int
}

// Rank is one process's part of the model. It records each piece of work as it
// does it, and shows how an engine embeds the recorder.
type Rank struct {
	// Fetch is needed for chunks that have a Source.
	Fetch Fetch

	mesh, group *mesh.Mesh // all ranks; those of this stage
	recorder    *recorder.Recorder
	labels      labels
	sample      func(*Chunk, []float32) int32

	ends
	layers        []layerShard
	firstLayer    int
	stage, stages int
	cache         cache
	results       chan []int32

	hidden, normed, wide, mixed, delta matrix
	routing                            routing
	scores                             []float32
	pages                              [][]float32
	attributes, groupAttributes        []byte
	steps, collectives                 int64
}

// NewRank builds a rank's share of the weights.
func NewRank(settings Settings, m *mesh.Mesh, r *recorder.Recorder) *Rank {
	tensor := int(settings.Tensor)
	stage := m.Rank() / tensor
	rank := &Rank{
		mesh:       m,
		group:      m.Group(stage*tensor, tensor),
		recorder:   r,
		labels:     newLabels(r),
		sample:     sample,
		ends:       settings.ends(),
		firstLayer: settings.firstLayer(stage),
		stage:      stage,
		stages:     len(settings.Split),
		cache: cache{
			layers: int(settings.Split[stage]),
			width:  hiddenSize / tensor,
			blocks: make([][]float32, settings.CacheBlocks),
		},
		results: make(chan []int32, len(settings.Split)),
		scores:  make([]float32, MaxContext*Heads/tensor),
	}
	for i := range rank.cache.layers {
		rank.layers = append(
			rank.layers,
			settings.layer(rank.firstLayer+i).shard(rank.group.Rank(), tensor, settings.WholeExperts),
		)
	}
	group := "tp"
	if rank.stages > 1 {
		group = fmt.Sprint("tp", stage)
	}
	rank.groupAttributes = fmt.Appendf(
		nil,
		`{"collective":"allreduce","dtype":"Float","group":%q,"group_size":%d}`,
		group,
		tensor,
	)
	return rank
}

// Results yields, on rank 0, each step's sampled tokens in turn. It closes if the last stage is lost.
func (r *Rank) Results() <-chan []int32 {
	if r.stages > 1 {
		go func() {
			defer close(r.results)
			for {
				tokens, err := r.mesh.Receive((r.stages - 1) * r.group.Size())
				if err != nil {
					return
				}
				r.results <- tokens
			}
		}()
	}
	return r.results
}

// Lead starts a step on all ranks, from rank 0, and returns when the first stage
// has done its part. As many steps may be under way as there are stages.
func (r *Rank) Lead(plan Plan) error {
	message := plan.encode()
	for peer := 1; peer < r.group.Size(); peer++ {
		if err := r.mesh.Send(peer, message); err != nil {
			return err
		}
	}
	return r.step(plan, message)
}

// Follow runs the steps that rank 0 leads, until a link breaks.
func (r *Rank) Follow() error {
	for {
		message, err := r.mesh.Receive(max(r.mesh.Rank()-r.group.Size(), 0))
		if err == nil {
			err = r.step(decodePlan(message), message)
		}
		if err != nil {
			return err
		}
	}
}

func (r *Rank) step(plan Plan, message []int32) error {
	began := r.recorder.Begin()
	r.steps++
	if err := r.takeInput(plan, message); err != nil {
		return err
	}
	for i := range r.layers {
		if err := r.attentionBlock(plan, i); err != nil {
			return err
		}
		if err := r.feedForwardBlock(i); err != nil {
			return err
		}
	}
	err := r.giveOutput(plan)
	if began != 0 {
		r.attributes = fmt.Appendf(
			r.attributes[:0],
			`{"phase":%q,"requests":%d,"tokens":%d}`,
			plan.phase(),
			len(plan),
			plan.tokens(),
		)
		r.recorder.EndWith(began, r.labels.step, recorder.Details{Sequence: r.steps, Attributes: r.attributes})
	}
	return err
}

func (r *Rank) isLastStage() bool { return r.stage == r.stages-1 }

var sendAttributes, receiveAttributes = []byte(
	`{"collective":"send","dtype":"Float"}`,
), []byte(
	`{"collective":"recv","dtype":"Float"}`,
)

// takeInput passes the plan on first. So the next stage waits inside its
// receive, as a GPU spins in that kernel.
func (r *Rank) takeInput(plan Plan, message []int32) error {
	if !r.isLastStage() {
		if err := r.mesh.Send(r.mesh.Rank()+r.group.Size(), message); err != nil {
			return err
		}
	}
	for i := range plan {
		if plan[i].Source != nil {
			r.fetchKV(&plan[i])
		}
	}
	r.hidden.resize(plan.tokens(), hiddenSize)
	if r.stage == 0 {
		r.timed(r.labels.embedding, func() {
			plan.eachToken(func(row int, chunk *Chunk, position int) {
				copy(r.hidden.row(row), r.embedding.row(int(chunk.Tokens[position-chunk.Position])))
			})
		})
		return nil
	}
	began := r.recorder.Begin()
	err := r.mesh.ReceiveValues(r.mesh.Rank()-r.group.Size(), r.hidden.values)
	r.recorder.EndWith(
		began,
		r.labels.receive,
		recorder.Details{Bytes: r.hidden.bytes(), Attributes: receiveAttributes},
	)
	return err
}

func (r *Rank) giveOutput(plan Plan) error {
	switch {
	case !r.isLastStage():
		began := r.recorder.Begin()
		err := r.mesh.SendValues(r.mesh.Rank()+r.group.Size(), r.hidden.values)
		r.recorder.EndWith(began, r.labels.send, recorder.Details{Bytes: r.hidden.bytes(), Attributes: sendAttributes})
		return err
	case r.mesh.Rank() == 0:
		r.results <- r.outputHead(plan)
	case r.group.Rank() == 0:
		return r.mesh.Send(0, r.outputHead(plan))
	}
	return nil
}

func (r *Rank) timed(label recorder.Label, work func()) {
	began := r.recorder.Begin()
	work()
	r.recorder.End(began, label)
}

func (m matrix) bytes() int64 { return int64(len(m.values) * floatSize) }
