package inject

// This reads .eh_frame as the Linux Standard Base and DWARF define it, one
// function at a time. Go's libraries parse a whole section first, and PyTorch's
// run to tens of megabytes.

import (
	"errors"
	"sort"
)

// Registers, as DWARF numbers them.
const (
	stackPointer  = 7
	returnAddress = 16
	registerCount = 17
)

var errNoRules = errors.New("it was in code that cannot be unwound")

// place is a register's value plus an offset.
type place struct {
	register, offset uint64
	indirect         bool // and then what is stored there
}

// frameBase stands for the caller's stack pointer, DWARF's CFA, in a place.
const frameBase = registerCount

// frameRules say how to get a caller's registers, at one instruction.
type frameRules struct {
	base      place
	saved     [registerCount]*place // nil if unchanged
	outermost bool
	signal    bool // the frame is a signal handler's way back
}

func (c *cursor) varint(signed bool) (value uint64) {
	for shift := 0; shift < 70; {
		b := c.unsigned(1)
		value |= b & 0x7f << shift
		shift += 7
		if b < 0x80 {
			if signed && b >= 0x40 {
				value |= ^uint64(0) << shift
			}
			break
		}
	}
	return value
}

const (
	relative32 = 0x1b // DW_EH_PE_pcrel | DW_EH_PE_sdata4
	// An index's version and encodings, as every linker writes them.
	usualIndex = 0x3b_03_1b_01
)

func (c *cursor) pointer(encoding uint64) uint64 {
	switch at := c.at; encoding & 0x7f {
	case relative32:
		return at + c.signed32()
	case 0x1c:
		return at + c.unsigned(8)
	case 0x03, 0x0b:
		return c.signed32()
	case 0x00, 0x04, 0x0c:
		return c.unsigned(8)
	}
	c.fail()
	return 0
}

func (c *cursor) fail() {
	if c.err == nil {
		c.err = errNoRules
	}
}

func (o *object) rulesAt(code uint64) (frameRules, error) {
	l, err := o.headers()
	if err != nil {
		return frameRules{}, err
	}
	c := o.from(l.frameIndex)
	if l.frameIndex == 0 || c.unsigned(4) != usualIndex {
		c.fail()
	}
	entry := func(i int) *cursor { return c.seek(l.frameIndex + 12 + 8*uint64(i)) }
	after := sort.Search(
		int(c.seek(l.frameIndex+8).unsigned(4)),
		func(i int) bool { return l.frameIndex+entry(i).signed32() > code },
	)
	if after == 0 {
		c.fail()
	}
	function := l.frameIndex + c.seek(entry(after-1).at+4).signed32()
	functionEnd := function + 4 + c.seek(function).unsigned(4)

	m := machine{cursor: c, wanted: code}
	common := function + 4 - c.unsigned(4)
	commonEnd, encoding, augmented := m.readCommon(common)
	m.run(commonEnd)
	m.initial = m.frameRules

	m.code = c.seek(function + 8).pointer(encoding)
	if size := c.pointer(encoding & 0x0f); code-m.code >= size {
		c.fail()
	}
	if augmented {
		skipped := c.varint(false)
		c.at += skipped
	}
	m.run(functionEnd)
	return m.frameRules, c.err
}

// machine runs call frame instructions up to the wanted address.
type machine struct {
	*cursor
	frameRules
	initial            frameRules
	code, wanted       uint64
	codeUnit, dataUnit uint64
}

// readCommon reads a CIE up to its instructions.
func (m *machine) readCommon(at uint64) (end, encoding uint64, augmented bool) {
	end = at + 4 + m.seek(at).unsigned(4)
	augmentation := m.seek(at + 9).text()
	m.codeUnit, m.dataUnit = m.varint(false), m.varint(true)
	if m.varint(false) != returnAddress {
		m.fail()
	}
	for _, letter := range augmentation {
		switch letter {
		case 'z':
			m.varint(false)
		case 'R':
			encoding = m.unsigned(1)
		case 'P':
			m.pointer(m.unsigned(1))
		case 'L':
			m.unsigned(1)
		case 'S':
			m.signal = true
		default:
			m.fail()
		}
	}
	return end, encoding, augmentation != ""
}

func (m *machine) run(end uint64) {
	var remembered []frameRules
	for m.at < end && m.code <= m.wanted && m.err == nil && !m.signal {
		switch op := m.unsigned(1); {
		case op>>6 == 1: // advance_loc
			m.code += op & 0x3f * m.codeUnit
		case op >= 0x02 && op <= 0x04: // advance_loc1, 2 and 4
			m.code += m.unsigned(1<<(op-2)) * m.codeUnit
		case op == 0x0a: // remember_state
			remembered = append(remembered, m.frameRules)
		case op == 0x0b && len(remembered) > 0: // restore_state
			m.frameRules, remembered = remembered[len(remembered)-1], remembered[:len(remembered)-1]
		case op == 0x2e: // GNU_args_size
			m.varint(false)
		case op != 0 && !m.defineBase(op) && !m.defineRegister(op):
			m.fail()
		}
	}
}

func (m *machine) defineBase(op uint64) bool {
	switch op {
	case 0x0c: // def_cfa
		m.base = place{register: m.varint(false), offset: m.varint(false)}
	case 0x0d: // def_cfa_register
		m.base.register, m.base.indirect = m.varint(false), false
	case 0x0e: // def_cfa_offset
		m.base.offset = m.varint(false)
	case 0x0f: // def_cfa_expression
		m.base = m.expression()
	case 0x12: // def_cfa_sf
		m.base = place{register: m.varint(false), offset: m.varint(true) * m.dataUnit}
	case 0x13: // def_cfa_offset_sf
		m.base.offset = m.varint(true) * m.dataUnit
	default:
		return false
	}
	return true
}

func (m *machine) defineRegister(op uint64) bool {
	const offset, restore = 0x05, 0x06
	register := op & 0x3f
	if op >= 0x80 { // the short forms of those two
		op = offset + op>>6&1
	} else {
		register = m.varint(false)
	}
	var rule *place
	switch op {
	case offset, 0x11: // and offset_extended_sf
		rule = &place{frameBase, m.varint(op != offset) * m.dataUnit, true}
	case restore:
		rule = m.initial.saved[min(register, returnAddress)]
	case 0x07: // undefined
		m.outermost = m.outermost || register == returnAddress
	case 0x08: // same_value
	case 0x09: // register
		rule = &place{register: m.varint(false)}
	case 0x10: // expression
		rule = new(m.expression())
		if rule.indirect {
			return false
		}
		rule.indirect = true
	default:
		return false
	}
	if register < registerCount { // the rest hold vectors
		m.saved[register] = rule
	}
	return true
}

// expression knows the one form that compilers use, for a stack that they realign.
func (m *machine) expression() (p place) {
	const firstRegister, dereference = 0x70, 0x06
	size := m.varint(false)
	end := m.at + size
	p.register, p.offset = m.unsigned(1)-firstRegister, m.varint(true)
	if m.at < end {
		p.indirect = m.unsigned(1) == dereference
		if !p.indirect {
			m.fail()
		}
	}
	if m.at != end || p.register >= returnAddress {
		m.fail()
	}
	return p
}
