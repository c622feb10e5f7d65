package xmlscan

import (
	"bytes"
	"encoding/xml"
	"slices"
	"testing"
)

const sample = `<?xml version="1.0"?><!-- a --><L xmlns="x>y"><Skip><a><b/></a></Skip>` +
	`<K>a&amp;&#x41;&#10;</K><K Encoded="true"/> <K>x<![CDATA[<y>]]></K ></L>`

func keys(document []byte) (found []string, err error) {
	s := Open(document, "L")
	for s.Next() {
		if string(s.Name()) == "K" {
			found = append(found, string(s.Text()))
		} else {
			s.Skip()
		}
	}
	return found, s.Err()
}

func TestOnlyAWholeDocumentIsRead(t *testing.T) {
	if got, err := keys([]byte(sample)); err != nil || !slices.Equal(got, []string{"a&A\n", "", "x<y>"}) {
		t.Errorf("got %q (%v)", got, err)
	}
	for n := range len(sample) {
		if got, err := keys([]byte(sample[:n])); err == nil {
			t.Errorf("%q passed for whole, with %q", sample[:n], got)
		}
	}
	for _, other := range []string{"<html></html>", "<L><K></L></K>", "<L><K>&bad;</K></L>"} {
		if _, err := keys([]byte(other)); err == nil {
			t.Errorf("%q was accepted", other)
		}
	}
}

func FuzzAgreesWithEncodingXML(f *testing.F) {
	f.Add([]byte(sample), "a<b>&'\"\t\r\n é")
	f.Fuzz(func(t *testing.T, document []byte, key string) {
		_, _ = keys(document) // which must end, and not panic

		var escaped bytes.Buffer
		_ = xml.EscapeText(&escaped, []byte(key))
		document = []byte("<L><K>" + escaped.String() + "</K></L>")
		var want struct{ K []string }
		if err := xml.Unmarshal(document, &want); err != nil {
			t.Fatal(err)
		}
		if got, err := keys(document); err != nil || !slices.Equal(got, want.K) {
			t.Errorf("got %q (%v), want %q", got, err, want.K)
		}
	})
}
