package faults_test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"testing"
)

func TestAReaderThatFollowsAnAppenderNeverGetsZeros(t *testing.T) {
	const line = "0123456789\n"
	onOneCloud(t, map[string]string{"reader first": line, "writer first": line}, nil, func(s *site) {
		for name, order := range map[string][]int{"reader first": {os.O_RDONLY, os.O_WRONLY}, "writer first": {os.O_WRONLY, os.O_RDONLY}} {
			files := map[int]*os.File{}
			for _, mode := range order {
				f, err := os.OpenFile(s.Path(name), mode|os.O_APPEND, 0)
				if err != nil {
					s.Fatal(err)
				}
				defer f.Close()
				files[mode] = f
			}
			var (
				size    atomic.Int64 // negative at the end
				readers sync.WaitGroup
			)
			for range 2 {
				readers.Go(func() {
					got := make([]byte, 4096)
					for off := int64(0); off >= 0; off = size.Load() {
						n, err := files[os.O_RDONLY].ReadAt(got, off)
						if err != nil && !errors.Is(err, io.EOF) || bytes.IndexByte(got[:n], 0) >= 0 {
							s.Errorf("%s: read %.40q at %d: %v", name, got[:n], off, err)
							return
						}
					}
				})
			}
			for range 500 {
				if _, err := files[os.O_WRONLY].WriteString(line); err != nil {
					s.Error(err)
				}
				size.Add(int64(len(line)))
			}
			size.Store(-1)
			readers.Wait()
		}
	})
}
