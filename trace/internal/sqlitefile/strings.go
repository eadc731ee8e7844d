package sqlitefile

import "github.com/kernelight/kernelight/trace"

// maxCacheBytes bounds the memory of a StringTable.
const maxCacheBytes = 64 << 20

// StringTable looks up strings in a table with the columns id and value, through a cache of bounded size.
type StringTable struct {
	db          *DB
	lookupQuery string
	cache       map[int64]string
	cacheBytes  int
	cachesAll   bool // The whole table is in the cache.
}

// LoadStringTable returns a StringTable whose cache holds as much of the table as fits in half of its memory.
func (d *DB) LoadStringTable(table string) *StringTable {
	t := &StringTable{
		db:          d,
		lookupQuery: "SELECT value FROM " + table + " WHERE id = ?",
		cache:       map[int64]string{},
		cachesAll:   true,
	}
	d.EachRow(table, "id value", func(row Row) {
		t.cachesAll = t.cacheBytes < maxCacheBytes/2
		if t.cachesAll {
			t.addToCache(row.Int(0), row.Text(1))
		}
	})
	return t
}

// addToCache stores a string. It first empties the cache if that is full.
func (t *StringTable) addToCache(id int64, text string) {
	const entryOverheadBytes = 64
	t.cacheBytes += len(text) + entryOverheadBytes
	if t.cacheBytes > maxCacheBytes {
		t.cache = map[int64]string{}
		t.cacheBytes = 0
	}
	t.cache[id] = text
}

// Get returns the string with an id, or "" if the id is unknown or absent.
func (t *StringTable) Get(id trace.Optional) string {
	if !id.Known() {
		return ""
	}
	text, cached := t.cache[id.Or(0)]
	if !cached && !t.cachesAll {
		t.db.Query(t.lookupQuery, func(row Row) { text = row.Text(0) }, id.Or(0))
		t.addToCache(id.Or(0), text)
	}
	return text
}
