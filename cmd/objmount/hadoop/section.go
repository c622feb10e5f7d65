package hadoop

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// section is the properties that apply to one bucket, under short names such
// as "endpoint". It keeps the first error, and knows which names were read.
type section struct {
	conf  *Conf
	names map[string]string // short to canonical
	read  map[string]bool
	err   error
}

func (c *Conf) newSection() *section {
	return &section{conf: c, names: map[string]string{}, read: map[string]bool{}}
}

// layer adds the properties between a prefix and a suffix, over earlier layers.
func (s *section) layer(prefix, suffix string) {
	for name := range s.conf.properties {
		if rest, ok := strings.CutPrefix(name, strings.ToLower(prefix)); ok {
			if short, ok := strings.CutSuffix(rest, strings.ToLower(suffix)); ok {
				s.names[short] = name
			}
		}
	}
}

// drop removes properties that are meant for other buckets.
func (s *section) drop(foreign func(short string) bool) {
	maps.DeleteFunc(s.names, func(short, _ string) bool { return foreign(short) })
}

func (s *section) get(short string) string {
	s.read[short] = true
	value, err := s.conf.get(s.names[short])
	s.err = cmp.Or(s.err, err)
	return value
}

func (s *section) flag(short string, fallback bool) bool {
	switch strings.ToLower(s.get(short)) {
	case "true":
		return true
	case "false":
		return false
	case "":
	default:
		s.fail(short, "must be true or false")
	}
	return fallback
}

func (s *section) fail(short, format string, args ...any) {
	name := cmp.Or(s.conf.properties[s.names[short]].name, short)
	s.err = cmp.Or(s.err, fmt.Errorf("the Hadoop setting %s %s", name, fmt.Sprintf(format, args...)))
}

// refuse is for a value that is no secret, and that objmount cannot honour.
func (s *section) refuse(short, value string) {
	s.fail(short, "names %.120q, which is not supported", value)
}

var (
	// sensitive matches the names that can change who asks, by what route, or how data is protected.
	sensitive = regexp.MustCompile(`encrypt|credential|secret|password|oauth|proxy|impersonat|delegation|accesspoint|provider|` +
		`(^|[.-])(auth|authorization|acl|sse|cse|kms|sas|signing|signers?|role|token|grants|raz|cab|idbroker|keyfile|endpoint|headers|secure)([.-]|$)`)
	// harmless matches those among them that only tune a feature that another setting turns on.
	harmless = regexp.MustCompile(`^assumed\.role\.(session|credentials|sts)\.|^oauth\.token\.fetch\.|^sas\.token\.renew|` +
		`^aws\.credentials\.provider\.mapping$|^sas\.?(key)?\.(expiry|usecontainer)|^delegation\.tokens\.enabled$`)
)

// finish refuses any setting for access or encryption that was not read, and
// returns the first error.
func (s *section) finish() error {
	const credentialStores = "hadoop.security.credential.provider.path"
	if _, ok := s.conf.properties[credentialStores]; ok {
		s.names[credentialStores] = credentialStores
	}
	for _, short := range slices.Sorted(maps.Keys(s.names)) {
		if s.read[short] || !sensitive.MatchString(short) || harmless.MatchString(short) {
			continue
		}
		if value := strings.ToLower(s.get(short)); value != "" && value != "false" && value != "none" {
			s.fail(short, "affects access or encryption and is not supported; to do without it, add -D %s=",
				s.conf.properties[s.names[short]].name)
		}
	}
	return s.err
}

// className drops a Java class's package.
func className(class string) string {
	return strings.TrimSpace(class[strings.LastIndexByte(class, '.')+1:])
}
