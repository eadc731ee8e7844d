package inject

// This file reads the call frame information in .eh_frame, as the Linux Standard Base and DWARF define it, one
// function at a time. Go's libraries parse a whole section first, and PyTorch's sections run to tens of megabytes.

import (
	"errors"
	"sort"
)

// These are DWARF's numbers for amd64's registers.
const (
	stackPointer  = 7
	returnAddress = 16
	registerCount = 17
)

var errCannotUnwind = errors.New("it was in code that cannot be unwound")

// location says where a value is: at a register's value plus an offset.
type location struct {
	register, offset uint64
	indirect         bool // If set, the location is what is stored at that address.
}

// cfaRegister stands in a location for the canonical frame address (CFA), which is the caller's stack pointer.
const cfaRegister = registerCount

// frameRules say how to get a caller's registers, at one instruction.
type frameRules struct {
	cfa       location
	saved     [registerCount]*location // where each was saved, or nil if it is unchanged
	outermost bool                     // The frame has no caller.
	signal    bool                     // The frame is the trampoline through which a signal handler returns.
}

// varint reads a signed or unsigned LEB128 number.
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

// These are the DW_EH_PE encodings of a pointer: a format in the low four bits, and a base in the next three.
const (
	pointerAbsolute   = 0x00
	pointerUnsigned32 = 0x03
	pointerUnsigned64 = 0x04
	pointerSigned32   = 0x0b
	pointerSigned64   = 0x0c
	pointerPCRelative = 0x10

	pointerFormatMask   = 0x0f
	pointerEncodingMask = 0x7f
)

// standardIndexHeader is the version and the three encodings that every linker writes at the start of .eh_frame_hdr.
const standardIndexHeader = 0x3b_03_1b_01

// These are DWARF's call frame instructions, DW_CFA_*.
const (
	opNop              = 0x00
	opAdvanceLoc1      = 0x02
	opAdvanceLoc4      = 0x04
	opOffsetExtended   = 0x05
	opRestoreExtended  = 0x06
	opUndefined        = 0x07
	opSameValue        = 0x08
	opRegister         = 0x09
	opRememberState    = 0x0a
	opRestoreState     = 0x0b
	opDefCFA           = 0x0c
	opDefCFARegister   = 0x0d
	opDefCFAOffset     = 0x0e
	opDefCFAExpression = 0x0f
	opExpression       = 0x10
	opOffsetExtendedSF = 0x11
	opDefCFASF         = 0x12
	opDefCFAOffsetSF   = 0x13
	opGNUArgsSize      = 0x2e

	// These three hold an operand in their low six bits.
	opAdvanceLoc = 0x40
	opOffset     = 0x80
	opRestore    = 0xc0
	operandMask  = 0x3f
)

// pointer reads a pointer in the given encoding. It fails for an encoding that compilers do not use on amd64.
func (c *cursor) pointer(encoding uint64) uint64 {
	at := c.at
	switch encoding & pointerEncodingMask {
	case pointerPCRelative | pointerSigned32:
		return at + c.signed32()
	case pointerPCRelative | pointerSigned64:
		return at + c.unsigned(8)
	case pointerUnsigned32, pointerSigned32:
		return c.signed32()
	case pointerAbsolute, pointerUnsigned64, pointerSigned64:
		return c.unsigned(8)
	}
	c.fail()
	return 0
}

// fail marks the data as impossible to unwind, unless the cursor has an error already.
func (c *cursor) fail() {
	if c.err == nil {
		c.err = errCannotUnwind
	}
}

// findFDE searches the sorted table in .eh_frame_hdr, at index, for the last function that begins at or before the
// code address. It returns the address of that function's frame description entry (FDE).
func (c *cursor) findFDE(index, code uint64) uint64 {
	// Each entry holds two 32-bit offsets from the index: of a function, and of its FDE.
	const countOffset, tableOffset, entrySize = 8, 12, 8
	if index == 0 || c.seek(index).unsigned(4) != standardIndexHeader {
		c.fail()
	}
	entry := func(i int) uint64 { return index + tableOffset + entrySize*uint64(i) }
	count := int(c.seek(index + countOffset).unsigned(4))
	after := sort.Search(count, func(i int) bool { return index+c.seek(entry(i)).signed32() > code })
	if after == 0 {
		c.fail()
	}
	return index + c.seek(entry(after-1)+4).signed32()
}

// rulesAt returns the rules for recovering the caller's registers at a code address in the object.
func (o *object) rulesAt(code uint64) (frameRules, error) {
	l, err := o.headers()
	if err != nil {
		return frameRules{}, err
	}
	c := o.cursorAt(l.frameIndex)
	function := c.findFDE(l.frameIndex, code)
	functionEnd := function + 4 + c.seek(function).unsigned(4)

	// The FDE begins with its length, and then the distance back to the CIE whose instructions it continues.
	m := cfaInterpreter{cursor: c, wanted: code}
	cieEnd, encoding, augmented := m.readCIE(function + 4 - c.unsigned(4))
	m.run(cieEnd)
	m.initial = m.frameRules

	m.code = c.seek(function + 8).pointer(encoding)
	if size := c.pointer(encoding & pointerFormatMask); code-m.code >= size {
		c.fail()
	}
	if augmented {
		skipped := c.varint(false)
		c.at += skipped
	}
	m.run(functionEnd)
	return m.frameRules, c.err
}

// cfaInterpreter runs call frame instructions, until it has the rules for the wanted code address.
type cfaInterpreter struct {
	*cursor
	frameRules
	initial            frameRules
	code, wanted       uint64
	codeUnit, dataUnit uint64
}

// readCIE reads a common information entry (CIE) up to its instructions. It returns the entry's end, the encoding of
// its FDEs' pointers, and whether those FDEs have augmentation data.
func (m *cfaInterpreter) readCIE(at uint64) (end, encoding uint64, augmented bool) {
	end = at + 4 + m.seek(at).unsigned(4)
	augmentation := m.seek(at + 9).cString() // It follows the length, the id and the version.
	m.codeUnit = m.varint(false)
	m.dataUnit = m.varint(true)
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

// run executes the instructions from the cursor up to end, and stops early once they have passed the wanted address.
func (m *cfaInterpreter) run(end uint64) {
	var remembered []frameRules
	for m.at < end && m.code <= m.wanted && m.err == nil && !m.signal {
		op := m.unsigned(1)
		switch {
		case op == opNop:
		case op&^operandMask == opAdvanceLoc:
			m.code += (op & operandMask) * m.codeUnit
		case op >= opAdvanceLoc1 && op <= opAdvanceLoc4: // The operand has 1, 2 or 4 bytes.
			m.code += m.unsigned(1<<(op-opAdvanceLoc1)) * m.codeUnit
		case op == opRememberState:
			remembered = append(remembered, m.frameRules)
		case op == opRestoreState && len(remembered) > 0:
			m.frameRules = remembered[len(remembered)-1]
			remembered = remembered[:len(remembered)-1]
		case op == opGNUArgsSize:
			m.varint(false)
		default:
			if !m.defineCFA(op) && !m.defineRegister(op) {
				m.fail()
			}
		}
	}
}

// defineCFA executes an instruction that sets the rule for the CFA. It returns false for any other.
func (m *cfaInterpreter) defineCFA(op uint64) bool {
	switch op {
	case opDefCFA:
		m.cfa = location{register: m.varint(false), offset: m.varint(false)}
	case opDefCFARegister:
		m.cfa.register = m.varint(false)
		m.cfa.indirect = false
	case opDefCFAOffset:
		m.cfa.offset = m.varint(false)
	case opDefCFAExpression:
		m.cfa = m.expression()
	case opDefCFASF:
		m.cfa = location{register: m.varint(false), offset: m.varint(true) * m.dataUnit}
	case opDefCFAOffsetSF:
		m.cfa.offset = m.varint(true) * m.dataUnit
	default:
		return false
	}
	return true
}

// defineRegister executes an instruction that sets a register's rule. It returns false for one that it does not
// know.
func (m *cfaInterpreter) defineRegister(op uint64) bool {
	register := op & operandMask
	switch op &^ operandMask {
	case opOffset:
		op = opOffsetExtended
	case opRestore:
		op = opRestoreExtended
	default:
		register = m.varint(false)
	}
	var rule *location
	switch op {
	case opOffsetExtended, opOffsetExtendedSF:
		rule = &location{cfaRegister, m.varint(op == opOffsetExtendedSF) * m.dataUnit, true}
	case opRestoreExtended:
		rule = m.initial.saved[min(register, returnAddress)]
	case opUndefined:
		m.outermost = m.outermost || register == returnAddress
	case opSameValue:
	case opRegister:
		rule = &location{register: m.varint(false)}
	case opExpression:
		rule = new(m.expression())
		if rule.indirect {
			return false
		}
		rule.indirect = true
	default:
		return false
	}
	if register < registerCount { // The others are vector registers.
		m.saved[register] = rule
	}
	return true
}

// expression reads a DWARF expression. It knows only the form that compilers use for a stack that they realign: a
// register plus an offset, perhaps dereferenced.
func (m *cfaInterpreter) expression() (p location) {
	const firstRegister, dereference = 0x70, 0x06 // DW_OP_breg0 and DW_OP_deref
	size := m.varint(false)
	end := m.at + size
	p.register = m.unsigned(1) - firstRegister
	p.offset = m.varint(true)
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
