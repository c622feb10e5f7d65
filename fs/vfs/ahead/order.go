package ahead

import (
	"cmp"
	"path"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/objmount/objmount/cache"
)

// collation is a way to sort names.
type collation uint8

const (
	byBytes   collation = iota // as listed
	byNumbers                  // f9 before f10
	byLetters                  // whatever their case, as most locales do
	collations
)

// descent is what a program does about subfolders.
type descent uint8

const (
	oneLevel   descent = iota // as a shell pattern does: all files lie at one depth
	inPlace                   // as tar and grep do
	filesFirst                // as os.walk and rsync do
)

// order is a guess at how a program chooses its next file.
type order struct {
	collation
	descent
	oneExtension bool
}

// allOrders has first those that take in the fewest files. Where several fit,
// guessing too few costs one wait, and guessing too many costs downloads.
func allOrders() (all []order) {
	for _, oneExtension := range []bool{true, false} {
		for _, d := range []descent{oneLevel, inPlace, filesFirst} {
			for c := range collations {
				all = append(all, order{c, d, oneExtension})
			}
		}
	}
	return all
}

// alike reports whether a program that took the file a would also take b.
func (o order) alike(a, b string) bool {
	return (!o.oneExtension || path.Ext(a) == path.Ext(b)) && (o.descent != oneLevel || depth(a) == depth(b))
}

func (o order) compare(a, b *cache.Entry) int {
	if o.descent == filesFirst && a.Kind != b.Kind {
		return cmp.Compare(a.Kind, b.Kind)
	}
	differ := 0
	switch o.collation {
	case byNumbers:
		differ = compareNumbers(a.Name, b.Name)
	case byLetters:
		differ = compareLetters(a.Name, b.Name)
	default:
	}
	if differ != 0 {
		return differ
	}
	return strings.Compare(a.Name, b.Name)
}

func compareNumbers(a, b string) int {
	for a != "" && b != "" {
		m, n := leadingDigits(a), leadingDigits(b)
		if m == 0 || n == 0 {
			if a[0] != b[0] {
				return cmp.Compare(a[0], b[0])
			}
			a, b = a[1:], b[1:]
			continue
		}
		x, y := strings.TrimLeft(a[:m], "0"), strings.TrimLeft(b[:n], "0")
		if differ := cmp.Or(cmp.Compare(len(x), len(y)), strings.Compare(x, y)); differ != 0 {
			return differ
		}
		a, b = a[m:], b[n:]
	}
	return cmp.Compare(len(a), len(b))
}

func leadingDigits(s string) (n int) {
	for n < len(s) && '0' <= s[n] && s[n] <= '9' {
		n++
	}
	return n
}

func compareLetters(a, b string) int {
	for a != "" && b != "" {
		x, m := utf8.DecodeRuneInString(a)
		y, n := utf8.DecodeRuneInString(b)
		if differ := cmp.Compare(unicode.ToLower(x), unicode.ToLower(y)); differ != 0 {
			return differ
		}
		a, b = a[m:], b[n:]
	}
	return cmp.Compare(len(a), len(b))
}
