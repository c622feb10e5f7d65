package prefetch

// span is the bytes from off up to end.
type span struct{ off, end int64 }

func (s span) len() int64           { return s.end - s.off }
func (s span) empty() bool          { return s.end <= s.off }
func (s span) overlaps(t span) bool { return !s.within(t).empty() }

// within returns the part of s that lies in t.
func (s span) within(t span) span { return span{max(s.off, t.off), min(s.end, t.end)} }

// hull returns the least span that holds s and t.
func (s span) hull(t span) span { return span{min(s.off, t.off), max(s.end, t.end)} }

// first returns at most the first n bytes of s.
func (s span) first(n int64) span { return span{s.off, s.off + min(n, s.len())} }

// last returns at most the last n bytes of s.
func (s span) last(n int64) span { return span{s.end - min(n, s.len()), s.end} }
