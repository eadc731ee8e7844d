package lanes

import "github.com/kernelight/kernelight/trace"

// maxLabels bounds the memory for labels. Names that include a request's id would otherwise never stop coming.
const maxLabels = 1 << 16

// OverflowName stands for all the names that a layout has no room for.
const OverflowName = "…"

// labelTable gives each distinct kind and name in a scan an id. Id 0 is an empty label, which merged spans use.
type labelTable struct {
	cache *LabelCache
	all   []Label
	ids   map[labelKey]int32
	// batchIDs caches the ids for the current batch, by kind and by position in the batch's dictionary.
	// Zero means that the id has not been looked up yet.
	batchIDs [trace.Counter + 1][]int32
}

func newLabelTable(cache *LabelCache) *labelTable {
	return &labelTable{cache: cache, all: []Label{{}}, ids: map[labelKey]int32{}}
}

// nextBatch forgets the ids that were cached for the last batch. Call it before looking up the rows of a new one.
func (l *labelTable) nextBatch() {
	for kind := range l.batchIDs {
		l.batchIDs[kind] = l.batchIDs[kind][:0]
	}
}

// idForRow returns the id of the label of an event in the current batch.
func (l *labelTable) idForRow(b *trace.Batch, row int) int32 {
	kind := b.Kind[row]
	id := b.Name.IDs[row]
	if len(l.batchIDs[kind]) == 0 {
		l.batchIDs[kind] = append(l.batchIDs[kind], make([]int32, len(b.Name.Values))...)
	}
	if l.batchIDs[kind][id] == 0 {
		l.batchIDs[kind][id] = l.idFor(labelKey{kind, b.Name.Values[id]})
	}
	return l.batchIDs[kind][id]
}

// idFor returns the id of a kind and a name, and adds their label if they are new.
func (l *labelTable) idFor(key labelKey) int32 {
	id, known := l.ids[key]
	if !known && len(l.all) >= maxLabels {
		key.name = OverflowName
		id, known = l.ids[key]
	}
	if !known {
		id = int32(len(l.all))
		l.all = append(l.all, l.cache.Label(key.kind, key.name))
		l.ids[labelKey{key.kind, l.all[id].Name}] = id
	}
	return id
}
