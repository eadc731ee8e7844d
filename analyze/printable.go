package analyze

import "github.com/kernelight/kernelight/internal/format"

// Printable returns text that cannot act on a terminal or break a line: control
// characters and changes of writing direction become escapes such as \x1b.
func Printable(text string) string { return format.Printable(text) }

// Scaled writes a quantity in three digits, as reports do. Each unit is a thousand of the one before.
func Scaled(value float64, units ...string) string { return format.Scaled(value, units...) }
