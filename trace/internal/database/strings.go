package database

import "github.com/kernelight/kernelight/trace"

// Strings is a table of ids and values, in bounded memory.
type Strings struct {
	db    *DB
	query string
	known map[int64]string
	size  int
	whole bool
}

const maxStringsSize = 64 << 20

// Strings reads as much of the table as fits.
func (d *DB) Strings(table string) *Strings {
	s := &Strings{db: d, query: "SELECT value FROM " + table + " WHERE id = ?", known: map[int64]string{}, whole: true}
	d.Each(table, "id value", func(r Row) {
		s.whole = s.size < maxStringsSize/2
		if s.whole {
			s.keep(r.Int(0), r.Text(1))
		}
	})
	return s
}

func (s *Strings) keep(id int64, text string) {
	const overhead = 64
	s.size += len(text) + overhead
	if s.size > maxStringsSize {
		s.known, s.size = map[int64]string{}, 0
	}
	s.known[id] = text
}

// Of returns "" for an id that is unknown.
func (s *Strings) Of(id trace.Optional) string {
	if !id.Known() {
		return ""
	}
	text, ok := s.known[id.Or(0)]
	if !ok && !s.whole {
		s.db.Query(s.query, func(r Row) { text = r.Text(0) }, id.Or(0))
		s.keep(id.Or(0), text)
	}
	return text
}
