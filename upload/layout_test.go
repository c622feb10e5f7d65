package upload

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestLayoutMatchesOneSourceForEachByte(t *testing.T) {
	sources := []source{nil, &spool{}, &spool{}}
	rapid.Check(t, func(t *rapid.T) {
		l, want := newLayout(), []extent{}
		resize := func(n int64) {
			want = append(want[:min(n, int64(len(want)))], make([]extent, max(0, n-int64(len(want))))...)
		}
		t.Repeat(map[string]func(*rapid.T){
			"set": func(t *rapid.T) {
				e := extent{rapid.Int64Range(0, 30).Draw(t, "off"), rapid.Int64Range(1, 12).Draw(t, "n"),
					sources[rapid.IntRange(0, 2).Draw(t, "source")], rapid.Int64Range(0, 1).Draw(t, "shift")}
				l.set(e)
				resize(max(e.end(), int64(len(want))))
				for i := e.off; i < e.end(); i++ {
					want[i] = extent{src: e.src, shift: e.shift}
				}
			},
			"resize": func(t *rapid.T) {
				n := rapid.Int64Range(0, 40).Draw(t, "size")
				l.resize(n)
				resize(n)
			},
			"": func(t *rapid.T) {
				var got []extent
				for _, e := range l.all() {
					if e.off != int64(len(got)) || e.n <= 0 || e.off > 0 && e.aligned(got[e.off-1]) {
						t.Fatalf("gap, overlap or needless split in %v", l.all())
					}
					got = append(got, slices.Repeat([]extent{{src: e.src, shift: e.shift}}, int(e.n))...)
				}
				if !slices.Equal(got, want) || l.size != int64(len(want)) {
					t.Fatalf("got %v, want %v", got, want)
				}
			},
		})
	})
}
