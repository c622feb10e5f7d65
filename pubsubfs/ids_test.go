package pubsubfs

import (
	"strconv"
	"testing"
)

func TestRecentIDsAreRememberedInBoundedRoom(t *testing.T) {
	t.Parallel()
	var ids recentIDs
	const last = 2*rememberedIDs + 1
	for n := 1; n <= last; n++ {
		if !ids.add(strconv.Itoa(n)) {
			t.Fatalf("%d counts as seen", n)
		}
	}
	if ids.add(strconv.Itoa(last-rememberedIDs)) || !ids.add("1") {
		t.Error("a recent ID is forgotten, or the oldest is kept")
	}
	if !ids.add("01") || ids.add("01") {
		t.Error("an ID that is not a plain number is confused")
	}
}
