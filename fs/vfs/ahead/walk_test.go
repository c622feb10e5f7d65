package ahead

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/objmount/objmount/backend/mem"
)

func isFolder(key string) bool { return strings.HasSuffix(key, "/") }

func (m *mount) subfolders(prefix string) []string {
	return slices.DeleteFunc(m.list(prefix), func(key string) bool { return !isFolder(key) })
}

// find lists that many levels below prefix.
func (m *mount) find(prefix string, levels int, arrange func([]string)) {
	below := m.subfolders(prefix)
	arrange(below)
	for i := 0; levels > 0 && i < len(below); i++ {
		m.find(below[i], levels-1, arrange)
	}
}

func asListed([]string) {}

func TestAWalkTakesFewRoundTripsAndFewerRequests(t *testing.T) {
	for name, arrange := range map[string]func([]string){"in order": asListed, "backwards": slices.Reverse[[]string]} {
		scenario(t, name, func(m *mount) {
			m.grow("lake/", 8, 3, 20) // 585 folders
			m.costs(20, mem.List, 100, func() { m.find("lake/", 9, arrange) })
		})
	}
	scenario(t, "breadth first", func(m *mount) {
		m.grow("lake/", 8, 3, 20)
		m.costs(20, mem.List, 500, func() {
			for queue := []string{"lake/"}; len(queue) > 0; {
				queue = append(queue[1:], m.subfolders(queue[0])...)
			}
		})
	})
	scenario(t, "a part again, after the TTL", func(m *mount) {
		m.grow("lake/", 8, 3, 20)
		m.find("lake/", 9, asListed)
		time.Sleep(6 * time.Second)
		m.costs(10, mem.List, 30, func() { m.find("lake/d3/", 9, asListed) })
	})
	scenario(t, "one wide folder", func(m *mount) {
		m.put("days/%04d/part", 900, 1)
		m.costs(20, mem.List, 30, func() { m.find("days/", 9, asListed) })
	})
}

func TestAWalkIsNotFollowedWhereItDoesNotGo(t *testing.T) {
	scenario(t, "limited depth", func(m *mount) {
		m.grow("lake/", 6, 4, 8)
		m.costs(10, mem.List, 43+firstWalkWindow, func() { m.find("lake/", 2, asListed) })
	})
	scenario(t, "beside its root", func(m *mount) {
		m.grow("", 5, 3, 2)
		m.find("d1/", 9, asListed)
		time.Sleep(time.Second)
		for _, call := range m.store.Calls(mem.List) {
			if !strings.HasPrefix(call.Key, "d1/") {
				m.Errorf("listed %q", call.Key)
			}
		}
	})
	scenario(t, "a person looking around", func(m *mount) {
		m.grow("", 5, 3, 2)
		for _, prefix := range []string{"", "d0/", "d0/d1/", "d0/d2/", "d1/"} {
			m.costs(1, mem.List, 1, func() { m.list(prefix) })
		}
	})
	scenario(t, "with no TTL", func(m *mount) {
		m.grow("lake/", 3, 2, 2)
		m.cache.SetTTL(0)
		m.costs(14, mem.List, 13, func() { m.find("lake/", 9, asListed) })
	})
}

func TestASlowWalkIsFollowedPastTheTTL(t *testing.T) {
	scenario(t, "", func(m *mount) {
		m.put("days/%03d/part", 200, 1)
		const work = 100 * time.Millisecond
		m.costs(200*int(work/roundTrip)+12, mem.List, 40, func() {
			for _, day := range m.list("days/") {
				m.list(day)
				time.Sleep(work)
			}
		})
	})
}
