package status

import (
	"fmt"
	"io"
	"strings"
)

// Screen redraws a few lines in place on a terminal. What it drew last stays
// behind, like any command's output.
type Screen struct {
	Out   io.Writer
	drawn int
}

const (
	upAndLeft = "\x1b[%dF"
	// A line that wrapped would throw off the count of lines to go up.
	noWrap, wrap          = "\x1b[?7l", "\x1b[?7h"
	clearLine, clearBelow = "\x1b[2K", "\x1b[J"
)

// Draw replaces the lines drawn before. A height of 0 is unknown.
func (s *Screen) Draw(lines []string, height int) error {
	if room := height - 1; room > 1 && len(lines) > room {
		lines = append(lines[:room-1:room-1], fmt.Sprintf("and %d more lines; see objmount status --once", len(lines)-room+1))
	}
	var frame strings.Builder
	if s.drawn > 0 {
		fmt.Fprintf(&frame, upAndLeft, s.drawn)
	}
	frame.WriteString(noWrap)
	for _, line := range lines {
		frame.WriteString(clearLine + line + "\n")
	}
	frame.WriteString(wrap + clearBelow)
	s.drawn = len(lines)
	_, err := io.WriteString(s.Out, frame.String())
	return err
}
