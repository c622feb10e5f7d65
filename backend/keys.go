package backend

import "strings"

// Refusal says why the cloud cannot keep an object under key, or is empty.
func (c Cloud) Refusal(key string) string {
	switch {
	case c == GCS && strings.ContainsAny(key, "\r\n"):
		return "GCS allows no line break in a name; choose another"
	case c == Azure && (strings.Contains(key, `\`) || strings.HasSuffix(key, ".")):
		return "Azure turns a backslash into a slash, and drops a dot at the end; choose another name"
	}
	return ""
}
