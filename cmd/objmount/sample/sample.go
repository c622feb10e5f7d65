// Package sample serves the demo's bucket from fake-gcs-server, on loopback.
package sample

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"math/rand/v2"
	"mime"
	"path"
	"time"

	"github.com/fsouza/fake-gcs-server/fakestorage"
)

// Bucket is the sample bucket's name.
const Bucket = "demo"

const (
	largeSize = 128 << 20
	readme    = `This folder is a bucket, served by a GCS emulator inside objmount.
Change whatever you like: it is all gone when the demo ends.
`
)

// Start serves the bucket, and publishes its changes to a Pub/Sub topic of the
// emulator that PUBSUB_EMULATOR_HOST names, if topic is not empty.
func Start(project, topic string) (*fakestorage.Server, error) {
	var objects []fakestorage.Object
	for name, content := range samples() {
		objects = append(objects, fakestorage.Object{
			ObjectAttrs: fakestorage.ObjectAttrs{BucketName: Bucket, Name: name, ContentType: mime.TypeByExtension(path.Ext(name))},
			Content:     content,
		})
	}
	return fakestorage.NewServerWithOptions(fakestorage.Options{
		InitialObjects: objects,
		Scheme:         "http",
		PublicHost:     "127.0.0.1",
		EventOptions: fakestorage.EventManagerOptions{
			ProjectID: project, TopicName: topic,
			NotifyOn: fakestorage.EventNotificationOptions{Finalize: true, Delete: true, MetadataUpdate: true},
		},
	})
}

// samples are the same on every run, so that the docs can show their output.
func samples() map[string][]byte {
	stream := rand.NewChaCha8([32]byte{})
	random := rand.New(stream)
	pick := func(words ...string) string { return words[random.IntN(len(words))] }
	files := map[string][]byte{"README.txt": []byte(readme), "large.bin": make([]byte, largeSize)}

	for month := time.January; month <= time.December; month++ {
		rows := []byte("date,region,product,units,amount\n")
		for i := range 500 {
			units := 1 + random.IntN(20)
			rows = fmt.Appendf(rows, "2026-%02d-%02d,%s,%s,%d,%.2f\n", month, 1+i*28/500,
				pick("north", "south", "east", "west"), pick("anvil", "bucket", "ladder", "rope"), units, float64(units)*12.5)
		}
		files[fmt.Sprintf("sales/2026-%02d.csv", month)] = rows
	}
	for day := 1; day <= 3; day++ {
		var events []byte
		log := []byte("time,status,path\n")
		for minute := range 1000 {
			at := time.Date(2026, time.January, day, 0, minute, 0, 0, time.UTC).Format(time.RFC3339)
			events = fmt.Appendf(events, `{"id":%d,"timestamp":%q,"type":%q}`+"\n", day*1000+minute, at, pick("view", "view", "click", "purchase"))
			log = fmt.Appendf(log, "%s,%s,%s\n", at, pick("200", "200", "200", "404"), pick("/", "/cart", "/search"))
		}
		files[fmt.Sprintf("events/2026-01-%02d.json", day)] = events
		files[fmt.Sprintf("logs/2026-01-%02d.csv.gz", day)] = compress(log)
	}
	_, _ = stream.Read(files["large.bin"]) // never fails
	return files
}

func compress(data []byte) []byte {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data) // a Buffer takes everything
	_ = w.Close()
	return packed.Bytes()
}
