package scan

import (
	"math/big"
	"slices"
	"strings"
	"unicode/utf8"
)

// ruler measures distances between names by reading them as numbers. Each place
// has its own digits: the characters that have been seen there. So counters,
// dates and hashes all come out about evenly spaced.
type ruler struct {
	places []place
	// wrapped is the first place that has been seen to start over. It and those
	// after it have shown their digits; earlier ones may hold any of their kind.
	wrapped int
	digits  []alphabet // of each place; nil after the places have changed
}

// place is what has been seen at one position of the names.
type place struct {
	ascii [utf8.RuneSelf]bool
	other alphabet // one run for each kind
}

// run is consecutive characters, and an alphabet is runs in order.
type (
	run      struct{ low, high rune }
	alphabet []run
)

// kind is the run of characters that names use alongside c.
func kind(c rune) run {
	for _, k := range [...]run{{'0', '9'}, {'A', 'Z'}, {'a', 'z'}, {0x4e00, 0x9fff}, {0xac00, 0xd7a3}} {
		if k.low <= c && c <= k.high {
			return k
		}
	}
	if c < 0x100 || c&0xff80 == 0xff80 { // beside control characters or noncharacters
		return run{c, c}
	}
	return run{c &^ 0x7f, c | 0x7f}
}

func (a alphabet) size() (n int64) {
	for _, r := range a {
		n += int64(r.high-r.low) + 1
	}
	return n
}

// index is the number of characters below c.
func (a alphabet) index(c rune) (n int64) {
	for _, r := range a {
		n += int64(min(max(c, r.low), r.high+1) - r.low)
	}
	return n
}

func (a alphabet) at(index int64) rune {
	for _, r := range a {
		if index <= int64(r.high-r.low) {
			return r.low + rune(index)
		}
		index -= int64(r.high-r.low) + 1
	}
	return a[len(a)-1].high
}

// with adds c, and all between it and others of its kind.
func (a alphabet) with(c rune) alphabet {
	k := kind(c)
	i := slices.IndexFunc(a, func(r run) bool { return r.high >= k.low })
	switch {
	case i < 0:
		return append(a, run{c, c})
	case a[i].low > k.high:
		return slices.Insert(a, i, run{c, c})
	}
	a[i] = run{min(a[i].low, c), max(a[i].high, c)}
	return a
}

// observe learns from a name, and from the one just ahead of it, if any.
func (m *ruler) observe(previous, name string) {
	i, differs := 0, previous == ""
	for at, c := range name {
		if i == len(m.places) {
			m.places = append(m.places, place{})
		}
		if p := &m.places[i]; c >= utf8.RuneSelf {
			p.other, m.digits = p.other.with(c), nil
		} else if !p.ascii[c] {
			p.ascii[c], m.digits = true, nil
		}
		i++
		if end := min(len(name), at+utf8.RuneLen(c)); !differs && (end > len(previous) || previous[at:end] != name[at:end]) {
			differs = true
			if m.wrapped == 0 || i < m.wrapped {
				m.wrapped, m.digits = i, nil
			}
		}
	}
}

func (m *ruler) alphabets() []alphabet {
	if m.digits != nil {
		return m.digits
	}
	m.digits = make([]alphabet, len(m.places))
	var next alphabet
	for i, p := range slices.Backward(m.places) {
		var seen alphabet
		for c, there := range p.ascii {
			if there {
				seen = seen.with(rune(c))
			}
		}
		seen = append(seen, p.other...)
		if i < m.wrapped {
			seen = widen(seen, next)
		}
		m.digits[i], next = seen, seen
	}
	return m.digits
}

// widen guesses all the digits of a place that has shown only some. A hash has
// those of its next place; anything else, all of the kinds that it has shown.
func widen(seen, next alphabet) alphabet {
	hash := len(next) > 1 && !slices.ContainsFunc(seen, func(r run) bool { return next.index(r.high+1) == next.index(r.high) })
	if hash {
		return next
	}
	for i, r := range seen {
		seen[i] = kind(r.low)
	}
	return seen
}

// number is where name lies. A character that is no digit rounds it up.
func (m *ruler) number(name string) *big.Int {
	var n, scratch big.Int
	for _, digits := range m.alphabets() {
		var digit int64
		if c, size := utf8.DecodeRuneInString(name); size > 0 {
			digit, name = digits.index(c), name[size:]
			if digits.index(c+1) == digit {
				name = ""
			}
		}
		if size := digits.size(); size > 1 || digit > 0 {
			n.Add(n.Mul(&n, scratch.SetInt64(size)), scratch.SetInt64(digit))
		}
	}
	return &n
}

// name is the inverse of number. It is false past the highest name.
func (m *ruler) name(number *big.Int) (string, bool) {
	var digit, size big.Int
	n := new(big.Int).Set(number)
	name := make([]rune, len(m.places))
	for i, digits := range slices.Backward(m.alphabets()) {
		n.QuoRem(n, size.SetInt64(digits.size()), &digit)
		name[i] = digits.at(digit.Int64())
	}
	return string(name), n.Sign() == 0
}

func (m *ruler) distance(from, to string) *big.Float {
	return new(big.Float).SetPrec(64).SetInt(new(big.Int).Sub(m.number(to), m.number(from)))
}

// ahead names the point that many steps past from.
func (m *ruler) ahead(from string, step *big.Float, steps float64) (string, bool) {
	n, _ := new(big.Float).Mul(step, big.NewFloat(steps)).Int(nil)
	return m.name(n.Add(n, m.number(from)))
}

// shorten cuts a point off a few characters after it parts from the name below.
func shorten(point, below string) string {
	const precision = 24
	shared := 0
	for shared < min(len(point), len(below)) && point[shared] == below[shared] {
		shared++
	}
	return strings.ToValidUTF8(point[:min(len(point), shared+precision)], "")
}
