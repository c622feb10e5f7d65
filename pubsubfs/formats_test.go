package pubsubfs

import (
	"bytes"
	"encoding/json"
	"maps"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

func FuzzALineIsPlainJSONThatHoldsTheMessage(f *testing.F) {
	f.Add([]byte(`{"a":"b\n"}`), "key")
	f.Add([]byte("\x00\x1b[2J\x7f\u0085\u009b£€\u2028\u2029😀\r\n\t"), "\"\\\u2028")
	f.Add([]byte("\xff\xc2"), "")
	f.Add([]byte{}, "é")
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		text = strings.ToValidUTF8(text, "?") // protobuf allows nothing else
		m := &pb.PubsubMessage{
			MessageId: text, OrderingKey: text, Data: data, Attributes: map[string]string{text: text, "z": ""},
			PublishTime: timestamppb.New(time.Unix(1700000000, 120000000)),
		}
		line := appendLine(nil, m)
		var got decoded
		if err := json.Unmarshal(line, &got); err != nil {
			t.Fatalf("%q: %v", line, err)
		}
		payload := got.DataBase64
		if got.Data != nil {
			payload = []byte(*got.Data)
		}
		if got.ID != text || got.OrderingKey != text || !maps.Equal(got.Attributes, m.Attributes) || !got.PublishTime.Equal(m.PublishTime.AsTime()) ||
			!bytes.Equal(payload, data) || (got.Data != nil) != utf8.Valid(data) {
			t.Fatalf("%q does not hold %v", line, m)
		}
		if at := bytes.IndexFunc(line, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp) }); at != len(line)-1 {
			t.Fatalf("%q has a raw control character at %d", line, at)
		}
	})
}

func TestNamesAreReadInEveryUsualSpelling(t *testing.T) {
	for text, want := range map[string]string{
		"shop": "shop", "shop/": "shop", "projects/shop": "shop", "pubsub://shop/orders": "shop/orders",
		"projects/shop/topics/orders": "shop/orders", "//pubsub.googleapis.com/projects/shop/topics/a.b%c": "shop/a.b%c",
		"x.com:shop/orders": "x.com:shop/orders",
		"":                  "", "/orders": "", "shop/a/b": "", "shop/1st": "", "shop/ab": "", "shop/or ders": "", "projects/shop/subscriptions/orders": "",
	} {
		if got, err := ParseName(text); got.String() != want || (err != nil) != (want == "") {
			t.Errorf("%q is read as %q, %v", text, got, err)
		}
	}
	if got, err := ParseTopic("orders", "shop"); got != orders || err != nil {
		t.Errorf("a bare topic is read as %q, %v", got, err)
	}
	for _, text := range []string{"orders", "shop/"} {
		if got, err := ParseTopic(text, ""); err == nil {
			t.Errorf("%q is read as the topic %q", text, got)
		}
	}
}

func FuzzANameThatIsAcceptedMakesAValidSubscription(f *testing.F) {
	f.Add("shop/orders")
	f.Add("projects/x.com:shop/topics/" + strings.Repeat("t", 255))
	f.Fuzz(func(t *testing.T, text string) {
		name, err := ParseTopic(text, "shop")
		if err != nil {
			return
		}
		if again, err := ParseName(name.in("topics")); again != name || err != nil {
			t.Fatalf("%q is read again as %q, %v", name, again, err)
		}
		if own := ownSubscription("shop", "id", name); !resourceID.MatchString(own.ID) {
			t.Fatalf("%q is no valid name", own.ID)
		}
	})
}

// Subscriptions, snapshots and spools outlive a release, so their names and records must not change.
func TestWhatAnEarlierReleaseLeftIsStillFound(t *testing.T) {
	f := newFixture(t).start()
	topic := f.fs.topic(orders)
	f.equal(topic.sub.path(), "projects/shop/subscriptions/objmount-orders-007873ed523ae020")
	f.equal(topic.snapshotPath(), "projects/shop/snapshots/objmount-batch-94b443779a72dfa7")
	f.crash()
	spool := f.options.StateDir + "/pubsub/batches/a241bff7c5039932/"
	f.must(writeDurably(spool+"batch.json", []byte(`{"version":1,"name":"bmlnaHQ=","topic":{"Project":"shop","ID":"orders"}}`)))
	f.must(writeDurably(spool+"part-00001.jsonl", []byte(`{"id":"1","publish_time":"2026-01-02T03:04:05Z","attributes":{},"data":"a"}`+"\n")))
	f.start().holds("night", []string{"a"})
}
