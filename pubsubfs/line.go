package pubsubfs

import (
	"encoding/base64"
	"slices"
	"time"
	"unicode/utf8"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

// appendLine adds m as a line of JSON. With encoding/json, this would be most of the cost of a batch.
func appendLine(b []byte, m *pb.PubsubMessage) []byte {
	b = appendString(append(b, `{"id":`...), m.GetMessageId())
	b = append(appendTime(append(b, `,"publish_time":"`...), m), '"')
	b = appendAttributes(append(b, `,"attributes":`...), m.GetAttributes())
	if key := m.GetOrderingKey(); key != "" {
		b = appendString(append(b, `,"ordering_key":`...), key)
	}
	if data := m.GetData(); utf8.Valid(data) {
		b = appendString(append(b, `,"data":`...), data)
	} else {
		b = append(base64.StdEncoding.AppendEncode(append(b, `,"data_base64":"`...), data), '"')
	}
	return append(b, "}\n"...)
}

func appendTime(b []byte, m *pb.PubsubMessage) []byte {
	return m.GetPublishTime().AsTime().AppendFormat(b, time.RFC3339Nano)
}

func appendAttributes(b []byte, attributes map[string]string) []byte {
	keys := make([]string, 0, 16)
	for key := range attributes {
		keys = append(keys, key)
	}
	slices.Sort(keys)
	b = append(b, '{')
	for i, key := range keys {
		if i > 0 {
			b = append(b, ',')
		}
		b = appendString(append(appendString(b, key), ':'), attributes[key])
	}
	return append(b, '}')
}

// special marks the bytes that may begin something to escape.
var special = func() (table [256]bool) {
	for c := range table {
		table[c] = c < ' ' || c == '"' || c == '\\' || c == 0x7f || c == 0xc2 || c == 0xe2
	}
	return table
}()

// appendString quotes valid UTF-8. Beyond what JSON demands, it escapes all that a
// terminal would obey or a line splitter would break at.
func appendString[T string | []byte](b []byte, s T) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	plain := 0
	for i := 0; i < len(s); i++ {
		if !special[s[i]] {
			continue
		}
		r, size := utf8.DecodeRuneInString(string(s[i:min(i+utf8.UTFMax, len(s))]))
		if r > 0x9f && r != '\u2028' && r != '\u2029' {
			continue
		}
		b = append(b, s[plain:i]...)
		switch r {
		case '"', '\\':
			b = append(b, '\\', byte(r))
		case '\n':
			b = append(b, `\n`...)
		case '\r':
			b = append(b, `\r`...)
		case '\t':
			b = append(b, `\t`...)
		default:
			b = append(b, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		}
		i += size - 1
		plain = i + 1
	}
	return append(append(b, s[plain:]...), '"')
}
