package events

import (
	"bufio"
	"encoding/csv"
	"errors"
	"io"
	"strconv"
	"strings"

	"github.com/klauspost/compress/gzip"
	"github.com/tidwall/gjson"
)

func (l Layout) extension() string {
	if l.Gzip {
		return "." + string(l.Format) + ".gz"
	}
	return "." + string(l.Format)
}

// contentType sets no Content-Encoding, with which some stores would inflate a download.
func (l Layout) contentType() string {
	switch {
	case l.Gzip:
		return "application/gzip"
	case l.Format == CSV:
		return "text/csv"
	}
	return "application/x-ndjson"
}

// encode writes one file of the plan.
func (p *plan) encode(dst io.Writer, f file, layout Layout) (err error) {
	buffered := bufio.NewWriterSize(dst, 64<<10)
	out, finish := buffered, buffered.Flush
	if layout.Gzip {
		packed := gzip.NewWriter(buffered)
		out = bufio.NewWriterSize(packed, 64<<10)
		finish = func() error { return errors.Join(out.Flush(), packed.Close(), buffered.Flush()) }
	}
	// A bufio.Writer keeps its first error for Flush.
	write := func(event []byte) { _, _ = out.Write(event) }
	if layout.Format == CSV {
		write = f.columns.beginCSV(out)
	}
	left := f.count
	for _, event := range p.events(f.start, &err) {
		write(event)
		if left--; left == 0 {
			return finish()
		}
	}
	return errors.Join(err, errDamaged)
}

// columns are the events' top-level fields, in the order of their first use.
type columns struct {
	order []string
	index map[string]int
}

func newColumns() *columns { return &columns{index: map[string]int{}} }

func (c *columns) add(event []byte) {
	gjson.ParseBytes(event).ForEach(func(name, _ gjson.Result) bool {
		if _, ok := c.index[name.Str]; !ok {
			own := strings.Clone(name.Str)
			c.index[own] = len(c.order)
			c.order = append(c.order, own)
		}
		return true
	})
}

// beginCSV writes the header, and returns what writes a row.
func (c *columns) beginCSV(out *bufio.Writer) func(event []byte) {
	table := csv.NewWriter(out) // which writes straight into out
	row := make([]string, len(c.order))
	writeRow := func() {
		if len(row) == 0 || len(row) == 1 && row[0] == "" {
			_, _ = out.WriteString("\"\"\n") // readers pass over an empty line
		} else {
			_ = table.Write(row)
		}
		clear(row)
	}
	for i, name := range c.order {
		row[i] = asText(name)
	}
	writeRow()
	return func(event []byte) {
		gjson.ParseBytes(event).ForEach(func(name, value gjson.Result) bool {
			switch cell := &row[c.index[name.Str]]; value.Type {
			case gjson.String:
				*cell = asText(value.Str)
			case gjson.Null:
				*cell = ""
			default:
				*cell = value.Raw
			}
			return true
		})
		writeRow()
	}
}

// asText keeps a spreadsheet from running a string as a formula.
func asText(s string) string {
	if len(s) < 2 || !strings.ContainsRune("=+-@\t\r", rune(s[0])) {
		return s
	}
	if _, err := strconv.ParseFloat(s, 64); err == nil {
		return s
	}
	return "'" + s
}
