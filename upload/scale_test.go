package upload

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/objmount/objmount/backend/mem"
)

// BenchmarkScale times each job at two sizes. The time for one item should not grow.
func BenchmarkScale(b *testing.B) {
	block := make([]byte, 512)
	jobs := map[string]func(w *world, n int){
		"files": func(w *world, n int) {
			for i := range n {
				w.close(w.create(fmt.Sprint("d/", i), block))
			}
		},
		"folder rename": func(w *world, n int) {
			for i := range n {
				w.bucket.Set(fmt.Sprint("a/", i), block)
			}
			w.ok(w.MoveFolder(bg, "a/", "b/"))
		},
		"scattered writes": func(w *world, n int) {
			w.bucket.Set("f", make([]byte, 2*n*len(block)))
			f := w.open("f")
			for _, i := range rand.New(rand.NewPCG(1, 1)).Perm(n) {
				w.ok(f.WriteAt(bg, block, int64(2*i*len(block))))
			}
			w.close(f)
		},
	}
	for name, job := range jobs {
		for _, n := range []int{5000, 50_000} {
			b.Run(fmt.Sprint(name, "/", n), func(b *testing.B) {
				for b.Loop() {
					w := newWorld(b, mem.S3(), Options{WriteBack: true, PartSize: defaultPartSize})
					job(w, n)
					w.finished()
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/item")
			})
		}
	}
}
