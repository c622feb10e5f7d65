package get

import (
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// Bar draws p as one line of fewer than width columns.
func (p Progress) Bar(elapsed time.Duration, width int) string {
	if p.TotalFiles == 0 {
		return ""
	}
	share := float64(p.Files) / float64(p.TotalFiles)
	if p.TotalBytes > 0 {
		share = min(float64(p.Bytes)/float64(p.TotalBytes), 1)
	}
	rate := float64(p.Bytes) / max(elapsed, time.Millisecond).Seconds()
	line := fmt.Sprintf("%3.0f%%  %s of %s  %d of %d files  %s/s", 100*share,
		humanize.IBytes(uint64(p.Bytes)), humanize.IBytes(uint64(p.TotalBytes)), p.Files, p.TotalFiles, humanize.IBytes(uint64(rate)))
	const shortest, longest, frame = 10, 30, len("[] ")
	if room := min(width-1-len(line)-frame, longest); room >= shortest {
		filled := int(share * float64(room))
		line = "[" + strings.Repeat("#", filled) + strings.Repeat("-", room-filled) + "] " + line
	}
	return line[:min(len(line), max(width-1, 0))]
}
