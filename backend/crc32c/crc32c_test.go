package crc32c

import (
	"hash/crc32"
	"testing"
)

func TestThePartsSumsGiveThatOfTheWhole(t *testing.T) {
	whole := append([]byte("any bytes at all, and then zeros"), make([]byte, 1000)...)
	for cut := range len(whole) + 1 {
		got := Join(crc32.Checksum(whole[:cut], Table), crc32.Checksum(whole[cut:], Table), int64(len(whole)-cut))
		if want := crc32.Checksum(whole, Table); got != want {
			t.Fatalf("cut at %d: got %x, want %x", cut, got, want)
		}
	}
	if got, want := Zeros(1000), crc32.Checksum(make([]byte, 1000), Table); got != want {
		t.Errorf("of zeros: got %x, want %x", got, want)
	}
}
