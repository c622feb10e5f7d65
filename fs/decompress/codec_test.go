package decompress

import (
	"bytes"
	"compress/flate"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/klauspost/compress/snappy"
	"github.com/pierrec/lz4/v4"
)

func rows(n int) []byte {
	var text []byte
	for i := range n {
		text = fmt.Appendf(text, "%d,user%d,%x\n", i, i%97, uint32(i)*2654435761)
	}
	return text
}

// framing is one way to write a codec's files.
type framing struct {
	name  string
	codec *Codec
	pack  func(testing.TB, []byte) []byte
	joins bool // two files, one after the other, are a file
}

func tool(command ...string) func(testing.TB, []byte) []byte {
	return func(t testing.TB, plain []byte) []byte {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Stdin = bytes.NewReader(plain)
		packed, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", command, err)
		}
		return packed
	}
}

func library(open func(io.Writer) io.WriteCloser) func(testing.TB, []byte) []byte {
	return func(t testing.TB, plain []byte) []byte {
		var packed bytes.Buffer
		w := open(&packed)
		_, err := w.Write(plain)
		if err := errors.Join(err, w.Close()); err != nil {
			t.Fatal(err)
		}
		return packed.Bytes()
	}
}

// hadoop writes blocks of several chunks, as Hadoop does for a large write.
func hadoop(packChunk func([]byte) []byte) func(testing.TB, []byte) []byte {
	return func(_ testing.TB, plain []byte) (packed []byte) {
		for block := range slices.Chunk(plain, 100_000) {
			packed = binary.BigEndian.AppendUint32(packed, uint32(len(block)))
			for chunk := range slices.Chunk(block, 30_000) {
				chunk = packChunk(chunk)
				packed = append(binary.BigEndian.AppendUint32(packed, uint32(len(chunk))), chunk...)
			}
		}
		return packed
	}
}

func lz4Block(plain []byte) []byte {
	packed := make([]byte, lz4.CompressBlockBound(len(plain)))
	n, _ := lz4.CompressBlock(plain, packed, nil)
	return packed[:n]
}

func snappyBlock(plain []byte) []byte { return snappy.Encode(nil, plain) }

var framings = []framing{
	{"gzip", gzipCodec, tool("gzip", "-1"), true},
	{"bzip2", bzip2Codec, tool("bzip2", "-1"), true},
	{"zstd", zstdCodec, tool("zstd", "-1"), true},
	{"xz", xzCodec, tool("xz", "-0"), true},
	{"xz with a filter", xzCodec, tool("xz", "--x86", "--lzma2=preset=0", "--check=sha256"), true},
	{"lz4", lz4Codec, tool("lz4", "-c"), true},
	{"lz4 with linked blocks", lz4Codec, tool("lz4", "-c", "-BD", "-B4"), true},
	{"lz4 in its legacy frame", lz4Codec, tool("lz4", "-c", "-l"), true},
	{"lz4 from Hadoop", lz4Codec, hadoop(lz4Block), true},
	{"snappy", snappyCodec, library(func(w io.Writer) io.WriteCloser { return snappy.NewBufferedWriter(w) }), true},
	{"snappy from Hadoop", snappyCodec, hadoop(snappyBlock), true},
	{"deflate from Hadoop", deflateCodec, library(func(w io.Writer) io.WriteCloser { return zlib.NewWriter(w) }), true},
	{"bare deflate", deflateCodec, library(func(w io.Writer) io.WriteCloser {
		packer, _ := flate.NewWriter(w, 1)
		return packer
	}), false},
}

func decode(c *Codec, packed []byte, limit int64) ([]byte, error) {
	var plain bytes.Buffer
	size, err := c.Decode(&plain, bytes.NewReader(packed), limit)
	if err == nil && size != int64(plain.Len()) {
		err = fmt.Errorf("it says %d bytes and wrote %d", size, plain.Len())
	}
	return plain.Bytes(), err
}

func eachFraming(t *testing.T, test func(*testing.T, framing)) {
	for _, f := range framings {
		t.Run(f.name, func(t *testing.T) { test(t, f) })
	}
}

func TestEveryFramingReadsBackIdentical(t *testing.T) {
	eachFraming(t, func(t *testing.T, f framing) {
		for _, plain := range [][]byte{nil, rows(1), rows(12_000), bytes.Repeat([]byte("x"), 2*outputSize)} {
			packed := f.pack(t, plain)
			if f.joins {
				packed, plain = append(packed, f.pack(t, rows(3))...), append(plain, rows(3)...)
			}
			if got, err := decode(f.codec, packed, DefaultLimit); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("got %d bytes and %v, want %d", len(got), err, len(plain))
			}
		}
	})
}

func TestHadoopsFramingIsReadAsItsFormatSays(t *testing.T) {
	for codec, packed := range map[*Codec]string{
		snappyCodec: "\x00\x00\x00\x05" + "\x00\x00\x00\x07\x05\x10hello" + "\x00\x00\x00\x00",
		lz4Codec:    "\x00\x00\x00\x05" + "\x00\x00\x00\x06\x50hello" + "\x00\x00\x00\x00",
	} {
		if got, err := decode(codec, []byte(packed), DefaultLimit); err != nil || string(got) != "hello" {
			t.Errorf("%s: got %q, %v", codec.Name, got, err)
		}
	}
}

func TestACutFileIsCorruptNotShort(t *testing.T) {
	eachFraming(t, func(t *testing.T, f framing) {
		packed := f.pack(t, rows(4))
		// These formats have no end mark, so a cut ahead of their first block cannot show.
		blind := map[string][]int{"snappy": {10}, "lz4 in its legacy frame": {4}}[f.name]
		if f.codec == lz4Codec || f.codec == snappyCodec {
			blind = append(blind, 0)
		}
		for n := range packed {
			if got, err := decode(f.codec, packed[:n], DefaultLimit); !errors.Is(err, ErrCorrupt) && !slices.Contains(blind, n) {
				t.Errorf("cut at %d of %d: got %d bytes and %v", n, len(packed), len(got), err)
			}
		}
	})
}

func TestOtherBytesAfterTheDataAreCorrupt(t *testing.T) {
	eachFraming(t, func(t *testing.T, f framing) {
		for _, extra := range []string{"x", "some more text\n"} {
			if _, err := decode(f.codec, append(f.pack(t, rows(4)), extra...), DefaultLimit); !errors.Is(err, ErrCorrupt) {
				t.Errorf("with %q after it: got %v", extra, err)
			}
		}
	})
}

func TestGzipMayBePaddedWithZeros(t *testing.T) {
	padded := append(tool("gzip")(t, rows(4)), make([]byte, 10_000)...)
	if got, err := decode(gzipCodec, padded, DefaultLimit); err != nil || !bytes.Equal(got, rows(4)) {
		t.Errorf("got %q, %v", got, err)
	}
	if _, err := decode(gzipCodec, append(padded, 1), DefaultLimit); !errors.Is(err, ErrCorrupt) {
		t.Errorf("with more after the zeros: got %v", err)
	}
}

func TestAnOutageIsNotCorruption(t *testing.T) {
	outage := errors.New("outage")
	eachFraming(t, func(t *testing.T, f framing) {
		packed := f.pack(t, rows(100))
		src := io.MultiReader(bytes.NewReader(packed[:len(packed)/2]), iotest.ErrReader(outage))
		if _, err := f.codec.Decode(io.Discard, src, DefaultLimit); !errors.Is(err, outage) || errors.Is(err, ErrCorrupt) {
			t.Errorf("got %v", err)
		}
	})
}

func TestOutputPastTheLimitIsRefused(t *testing.T) {
	packed := tool("gzip")(t, make([]byte, 1000))
	if _, err := decode(gzipCodec, packed, 1000); err != nil {
		t.Errorf("at the limit: %v", err)
	}
	if got, err := decode(gzipCodec, packed, 999); !errors.Is(err, ErrTooLarge) || len(got) > 999 {
		t.Errorf("past the limit: got %d bytes and %v", len(got), err)
	}
}

func TestTheCodecFollowsTheExtension(t *testing.T) {
	for name, want := range map[string]string{
		"x.csv.gz": "x.csv gzip", "d.gz/X.CSV.GZ": "d.gz/X.CSV gzip", "x.tgz": "x.tar gzip", "x.gz.zst": "x.gz zstd",
		"part-0.snappy": "part-0 snappy", "x.snappy.parquet": "", "d/.gz": "", "..gz": "", "d/...gz": "", "x.gz/y": "",
	} {
		got := ""
		if plain, codec := Split(name); codec != nil {
			got = plain + " " + codec.Name
			if !slices.Contains(sourcesOf(plain), name) {
				t.Errorf("%s is not among the sources of %s", name, plain)
			}
		}
		if got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	if _, err := Named("lzo"); err == nil || !strings.Contains(err.Error(), "gzip, bzip2, zstd, xz, deflate, lz4, snappy") {
		t.Errorf("an unknown name: got %v", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, framing := range framings {
		f.Add(uint8(slices.Index(codecs, framing.codec)), framing.pack(f, rows(5)))
	}
	f.Fuzz(func(t *testing.T, which uint8, packed []byte) {
		_, err := decode(codecs[int(which)%len(codecs)], packed, 1<<20)
		if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrTooLarge) {
			t.Error(err)
		}
	})
}

func FuzzHadoopFramingRoundTrips(f *testing.F) {
	f.Add(rows(5))
	f.Fuzz(func(t *testing.T, plain []byte) {
		for codec, pack := range map[*Codec]func([]byte) []byte{lz4Codec: lz4Block, snappyCodec: snappyBlock} {
			if got, err := decode(codec, hadoop(pack)(t, plain), DefaultLimit); err != nil || !bytes.Equal(got, plain) {
				t.Errorf("%s: got %q, %v", codec.Name, got, err)
			}
		}
	})
}
