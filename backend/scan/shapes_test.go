package scan_test

import (
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"
)

// shape names key i of n the way some real program does.
type shape struct {
	name string
	key  func(i, n int) string
}

var epoch = time.Date(2023, 11, 20, 0, 0, 0, 0, time.UTC)

func hash(i int) []byte {
	sum := sha256.Sum256(fmt.Append(nil, i))
	return sum[:]
}

func seeded(i int) *rand.Rand { return rand.New(rand.NewPCG(uint64(i), 1)) }

var shapes = []shape{
	{"counter", func(i, _ int) string { return fmt.Sprintf("f%06d.dat", i) }},
	{"unpadded counter", func(i, _ int) string { return fmt.Sprintf("img_%d.jpg", i) }},
	{"counter from far up", func(i, _ int) string { return fmt.Sprint(1700000000000 + 977*int64(i)) }},
	{"minutes", func(i, _ int) string { return epoch.Add(time.Duration(i)*time.Minute).Format(time.RFC3339) + ".log" }},
	{"seconds", func(i, _ int) string { return epoch.Add(time.Duration(i) * time.Second).Format("20060102-150405.csv") }},
	{"dated folders", func(i, _ int) string {
		return epoch.AddDate(0, 0, i/250).Format("year=2006/month=01/day=02/") + fmt.Sprintf("part-%05d-%x.parquet", i%250, hash(i)[:8])
	}},
	{"hex after a stem", func(i, _ int) string { return fmt.Sprintf("%s%x", strings.Repeat("a-long-stem.", 12), hash(i)) }},
	{"base64", func(i, _ int) string { return base64.RawURLEncoding.EncodeToString(hash(i)) }},
	{"uuid", func(i, _ int) string {
		h := hash(i)
		return fmt.Sprintf("%x-%x-4%x-%x", h[:4], h[4:6], h[6:8], h[8:14])
	}},
	{"three stems", func(i, _ int) string {
		return fmt.Sprintf("%s_%x", []string{"annotations_v2", "images_full_resolution", "thumbs"}[i%3], hash(i)[:10])
	}},
	{"folders", func(i, _ int) string { return fmt.Sprintf("user%07d/profile.json", i) }},
	{"tree", func(i, _ int) string { return fmt.Sprintf("d%d/d%d/f%06d.dat", i/2000, i/100%20, i%100) }},
	{"uneven classes", func(i, n int) string {
		f := seeded(i).Float64()
		return fmt.Sprintf("n%08d/image_%d.jpeg", int(f*f*float64(n)/2000)*7919, i)
	}},
	{"words", func(i, _ int) string {
		r, word := seeded(i), ""
		for range 3 + r.IntN(3) {
			word += []string{"ba", "con", "de", "ex", "in", "ma", "pre", "pro", "re", "st", "the", "un", "we"}[r.IntN(13)]
		}
		return fmt.Sprintf("%s %d.txt", word, i)
	}},
	{"chinese", func(i, _ int) string {
		r := seeded(i)
		return fmt.Sprintf("文件%c%c%c", 0x4e00+r.IntN(9000), 0x4e00+r.IntN(9000), 0x4e00+r.IntN(9000))
	}},
}
