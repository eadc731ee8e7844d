package ui

// MouseAction is what the user did with the mouse.
type MouseAction int

// These are the mouse actions.
const (
	Press MouseAction = iota + 1
	Drag
	Release
	WheelUp
	WheelDown
	WheelLeft
	WheelRight
)

// LinesPerWheelStep is how far one step of the wheel scrolls a list.
const LinesPerWheelStep = 3

// Mouse is one mouse event. X and Y count cells from the top left of the area that receives it.
type Mouse struct {
	X, Y   int
	Action MouseAction
	// IsSecondary is set for the right button, or if a modifier key is held.
	IsSecondary bool
}

// ScrollLines returns by how many lines the event scrolls a list down. It is 0 unless the wheel moved up or down.
func (m Mouse) ScrollLines() int {
	switch m.Action {
	case WheelUp:
		return -LinesPerWheelStep
	case WheelDown:
		return LinesPerWheelStep
	}
	return 0
}

// VerticalMove returns by how many lines a key moves down a list, and whether it is such a key.
func VerticalMove(key string, pageLines int) (lines int, isMove bool) {
	const beyondAnyList = 1 << 30
	switch key {
	case "up", "k":
		return -1, true
	case "down", "j":
		return 1, true
	case "pgup", "ctrl+u":
		return -pageLines, true
	case "pgdown", "ctrl+d":
		return pageLines, true
	case "home", "g":
		return -beyondAnyList, true
	case "end", "G":
		return beyondAnyList, true
	}
	return 0, false
}

// Cursor is the current item of a list that scrolls.
type Cursor struct {
	// Index is the current item, and Top is the first item on the screen.
	Index, Top int
}

// Clamp keeps the cursor inside a list of the given length, and scrolls so that it is among the visible lines.
func (c *Cursor) Clamp(length, visibleLines int) {
	c.Index = max(min(c.Index, length-1), 0)
	c.Top = max(c.Top, c.Index-visibleLines+1)
	c.Top = max(min(c.Top, c.Index, length-visibleLines), 0)
}
