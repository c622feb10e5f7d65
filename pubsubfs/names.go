package pubsubfs

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// Name is a topic or a subscription, or with no ID, a whole project.
type Name struct{ Project, ID string }

var (
	// Old projects have a domain in front, as in example.com:shop.
	projectID  = regexp.MustCompile(`^[A-Za-z0-9][-\w.:]{0,99}$`)
	resourceID = regexp.MustCompile(`^[A-Za-z][-\w.~+%]{2,254}$`)
)

// ParseName reads PROJECT, PROJECT/TOPIC or projects/PROJECT/topics/TOPIC.
func ParseName(text string) (Name, error) { return parseName(text, "topics") }

// ParseTopic is ParseName for which a single word is a topic of project.
func ParseTopic(text, project string) (Name, error) { return parseIn(text, "topics", project) }

// ParseBinding reads TOPIC=SUBSCRIPTION, where either may have a project. The
// topic may be left out if just one is among the names that are shown.
func ParseBinding(text string, shown []Name) (topic, subscription Name, err error) {
	l := newLayout(shown)
	left, right, bound := strings.Cut(text, "=")
	switch {
	case bound && l.named[left] != Name{}:
		topic = l.named[left]
	case bound:
		topic, err = ParseTopic(left, l.home)
	case len(l.named) == 1:
		topic, right = slices.Collect(maps.Keys(l.folders))[0], text
	default:
		err = fmt.Errorf("%q could belong to several topics: write TOPIC=%s", text, text)
	}
	if err == nil && l.folderOf(topic) == "" {
		err = fmt.Errorf("the topic %s is not mounted: add --pubsub %s", topic, topic)
	}
	if err == nil {
		subscription, err = parseIn(right, "subscriptions", l.home)
	}
	return topic, subscription, err
}

func parseIn(text, collection, project string) (Name, error) {
	if !strings.Contains(text, "/") {
		if project == "" {
			return Name{}, fmt.Errorf("%q names no project: write PROJECT/%s", text, text)
		}
		text = project + "/" + text
	}
	name, err := parseName(text, collection)
	if err == nil && name.ID == "" {
		return Name{}, fmt.Errorf("%q names none of the project's %s: write PROJECT/NAME", text, collection)
	}
	return name, err
}

func parseName(text, collection string) (Name, error) {
	var name Name
	short := strings.TrimPrefix(strings.TrimPrefix(text, "pubsub://"), "//pubsub.googleapis.com/")
	switch parts := strings.Split(strings.TrimSuffix(short, "/"), "/"); {
	case len(parts) == 1:
		name = Name{Project: parts[0]}
	case len(parts) == 2 && parts[0] == "projects":
		name = Name{Project: parts[1]}
	case len(parts) == 2:
		name = Name{parts[0], parts[1]}
	case len(parts) == 4 && parts[0] == "projects" && parts[2] == collection:
		name = Name{parts[1], parts[3]}
	default:
		return Name{}, fmt.Errorf("%q is neither PROJECT/NAME nor projects/PROJECT/%s/NAME", text, collection)
	}
	if !projectID.MatchString(name.Project) {
		return Name{}, fmt.Errorf("%q is not a project's ID, such as my-project-123", name.Project)
	}
	if name.ID != "" && !resourceID.MatchString(name.ID) {
		return Name{}, fmt.Errorf("%q is not a Pub/Sub name: those start with a letter and have 3 to 255 letters, digits and -_.~+%%", name.ID)
	}
	return name, nil
}

func (n Name) String() string { return strings.TrimSuffix(n.Project+"/"+n.ID, "/") }

func (n Name) in(collection string) string {
	return "projects/" + n.Project + "/" + collection + "/" + n.ID
}

// digest shortens text to digits that are safe in any name or label.
func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:8])
}

// ownSubscription is the same for one mount and topic every time.
func ownSubscription(home, mountID string, topic Name) Name {
	return Name{home, fmt.Sprintf("objmount-%.200s-%s", topic.ID, digest(mountID+" "+topic.String()))}
}

// layout decides which topics are shown, and under which names. A topic's folder
// is its ID where that is free, and otherwise PROJECT:ID.
type layout struct {
	home     string          // the first project, in which subscriptions are made
	named    map[string]Name // by folder
	folders  map[Name]string // the reverse
	projects []string        // those shown whole; the first has the plain folder names
}

func newLayout(names []Name) layout {
	l := layout{home: names[0].Project, named: map[string]Name{}, folders: map[Name]string{}}
	for _, name := range names {
		switch {
		case name.ID == "" && !slices.Contains(l.projects, name.Project):
			l.projects = append(l.projects, name.Project)
		case name.ID != "" && l.folders[name] == "":
			folder := name.ID
			if _, taken := l.named[folder]; taken {
				folder = name.Project + ":" + name.ID
			}
			l.named[folder], l.folders[name] = name, folder
		}
	}
	return l
}

// folderOf returns "" for a topic that is not shown.
func (l layout) folderOf(topic Name) string {
	if folder := l.folders[topic]; folder != "" {
		return folder
	}
	_, taken := l.named[topic.ID]
	switch at := slices.Index(l.projects, topic.Project); {
	case at < 0 || !resourceID.MatchString(topic.ID):
		return ""
	case at == 0 && !taken:
		return topic.ID
	}
	return topic.Project + ":" + topic.ID
}

func (l layout) topicAt(folder string) (Name, bool) {
	if topic, ok := l.named[folder]; ok || len(l.projects) == 0 {
		return topic, ok
	}
	topic := Name{l.projects[0], folder}
	if at := strings.LastIndexByte(folder, ':'); at >= 0 {
		topic = Name{folder[:at], folder[at+1:]}
	}
	return topic, l.folderOf(topic) == folder
}
