package pubsubfs

import "strconv"

// rememberedIDs is how far back a batch recognises a message that is delivered again.
const rememberedIDs = DefaultBatchFiles * DefaultBatchMessages

// recentIDs holds at least the last rememberedIDs message IDs, and at most twice as many.
type recentIDs struct{ young, old idSet }

// add reports whether id is new.
func (r *recentIDs) add(id string) bool {
	if r.young.numbers == nil || r.young.len() >= rememberedIDs {
		r.young, r.old = idSet{map[uint64]struct{}{}, map[string]struct{}{}}, r.young
	}
	if number, err := strconv.ParseUint(id, 10, 64); err == nil && id[0] != '0' {
		return addNew(r.young.numbers, r.old.numbers, number)
	}
	return addNew(r.young.others, r.old.others, id)
}

// idSet keeps the service's IDs as the numbers they are, in a fraction of the room of text.
type idSet struct {
	numbers map[uint64]struct{}
	others  map[string]struct{}
}

func (s idSet) len() int { return len(s.numbers) + len(s.others) }

func addNew[T comparable](young, old map[T]struct{}, id T) bool {
	_, known := old[id]
	before := len(young)
	young[id] = struct{}{}
	return !known && len(young) > before
}
