// Package decompress decodes compressed objects, and shows x.csv beside x.csv.gz
// in a mount.
package decompress

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/klauspost/compress/flate"
	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
	"github.com/pierrec/lz4/v4"
)

// maxWindow is the most history that a stream may ask its decoder to keep.
const maxWindow = 512 << 20

// Codec is a compression format, in all the framings that share its extension.
type Codec struct {
	Name string
	// open's reader is closed after use if it is an io.Closer.
	open func(*bufio.Reader) (io.Reader, error)
}

var (
	gzipCodec    = &Codec{"gzip", openGzip}
	bzip2Codec   = &Codec{"bzip2", openBzip2}
	zstdCodec    = &Codec{"zstd", openZstd}
	xzCodec      = &Codec{"xz", openXZ}
	deflateCodec = &Codec{"deflate", openDeflate}
	lz4Codec     = &Codec{"lz4", openLZ4}
	snappyCodec  = &Codec{"snappy", openSnappy}

	codecs = []*Codec{gzipCodec, bzip2Codec, zstdCodec, xzCodec, deflateCodec, lz4Codec, snappyCodec}
)

// extensions gives each extension's codec, and what takes its place in a name.
var extensions = map[string]struct {
	codec *Codec
	plain string
}{
	".gz": {gzipCodec, ""}, ".gzip": {gzipCodec, ""}, ".tgz": {gzipCodec, ".tar"},
	".bz2": {bzip2Codec, ""}, ".tbz2": {bzip2Codec, ".tar"},
	".zst": {zstdCodec, ""}, ".zstd": {zstdCodec, ""}, ".tzst": {zstdCodec, ".tar"},
	".xz": {xzCodec, ""}, ".txz": {xzCodec, ".tar"},
	".deflate": {deflateCodec, ""}, ".zz": {deflateCodec, ""},
	".lz4":    {lz4Codec, ""},
	".snappy": {snappyCodec, ""}, ".sz": {snappyCodec, ""},
}

// Names lists the codecs.
func Names() []string {
	names := make([]string, len(codecs))
	for i, c := range codecs {
		names[i] = c.Name
	}
	return names
}

// Named returns the codec of that name, in any letter case.
func Named(name string) (*Codec, error) {
	for _, c := range codecs {
		if strings.EqualFold(c.Name, name) {
			return c, nil
		}
	}
	return nil, fmt.Errorf("unknown codec %q; the known ones are %s", name, strings.Join(Names(), ", "))
}

// Split returns the name that a file has once it is decoded, and the codec that
// its extension names. With no such extension it returns name and nil.
func Split(name string) (plain string, codec *Codec) {
	extension := path.Ext(name)
	stem := strings.TrimSuffix(name, extension)
	known, ok := extensions[strings.ToLower(extension)]
	if base := stem[strings.LastIndexByte(stem, '/')+1:]; !ok || mixedCase(extension) || base == "" || base == "." || base == ".." {
		return name, nil
	}
	return stem + known.plain, known.codec
}

func mixedCase(s string) bool { return s != strings.ToLower(s) && s != strings.ToUpper(s) }

// sourcesOf returns, in order, every name that Split turns into plain.
func sourcesOf(plain string) (names []string) {
	for extension, known := range extensions {
		if stem, ok := strings.CutSuffix(plain, known.plain); ok && stem != "" {
			names = append(names, stem+extension, stem+strings.ToUpper(extension))
		}
	}
	slices.Sort(names)
	return slices.DeleteFunc(names, func(name string) bool {
		_, codec := Split(name)
		return codec == nil
	})
}

func openGzip(src *bufio.Reader) (io.Reader, error) {
	member := new(gzip.Reader)
	return concatenated(src, func() (io.Reader, error) {
		err := member.Reset(src)
		member.Multistream(false)
		return member, err
	})
}

func openBzip2(src *bufio.Reader) (io.Reader, error) { return bzip2.NewReader(src), nil }

func openZstd(src *bufio.Reader) (io.Reader, error) {
	if _, err := src.Peek(1); err != nil {
		return nil, err
	}
	decoder, err := zstd.NewReader(src, zstd.WithDecoderMaxWindow(maxWindow), zstd.WithDecoderLowmem(false))
	if err != nil {
		return nil, err
	}
	return decoder.IOReadCloser(), nil
}

func openXZ(src *bufio.Reader) (io.Reader, error) { return xz.NewReader(src, maxWindow) }

// openDeflate reads zlib streams, which are what Hadoop calls deflate, or bare ones.
func openDeflate(src *bufio.Reader) (io.Reader, error) {
	head, err := src.Peek(2)
	if err != nil {
		return nil, err
	}
	if isZlib := head[0]&0x8f == 8 && (int(head[0])<<8|int(head[1]))%31 == 0; isZlib {
		return concatenated(src, func() (io.Reader, error) { return zlib.NewReader(src) })
	}
	first := true
	return concatenated(src, func() (io.Reader, error) {
		if !first {
			return nil, errTrailing
		}
		first = false
		return flate.NewReader(src), nil
	})
}

func openLZ4(src *bufio.Reader) (io.Reader, error) {
	// As the length of a Hadoop block, each of these magic numbers is over 32 MiB.
	head, _ := src.Peek(4)
	skippable := len(head) == 4 && head[0]&0xf0 == 0x50 && string(head[1:]) == "\x2a\x4d\x18"
	if skippable || string(head) == "\x04\x22\x4d\x18" || string(head) == "\x02\x21\x4c\x18" {
		return lz4.NewReader(src), nil
	}
	return &hadoopReader{src: src, expand: expandLZ4}, nil
}

func openSnappy(src *bufio.Reader) (io.Reader, error) {
	if head, _ := src.Peek(4); string(head) == "\xff\x06\x00\x00" {
		return snappy.NewReader(src), nil
	}
	return &hadoopReader{src: src, expand: expandSnappy}, nil
}

var errTrailing = errors.New("other bytes follow the compressed data")

// members reads one stream after another. As gzip does, it accepts the zeros
// with which tapes and block devices pad the last.
type members struct {
	src     *bufio.Reader
	current io.Reader
	next    func() (io.Reader, error)
}

func concatenated(src *bufio.Reader, next func() (io.Reader, error)) (io.Reader, error) {
	first, err := next()
	return &members{src, first, next}, err
}

func (m *members) Read(p []byte) (int, error) {
	n, err := m.current.Read(p)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	head, err := m.src.Peek(1)
	if err != nil {
		return n, err
	}
	if head[0] == 0 {
		return n, skipZeros(m.src)
	}
	m.current, err = m.next()
	return n, notEOF(err)
}

// skipZeros returns io.EOF if src holds nothing else.
func skipZeros(src io.Reader) error {
	buf := make([]byte, 4096)
	for {
		n, err := src.Read(buf)
		if bytes.Count(buf[:n], []byte{0}) != n {
			return errTrailing
		}
		if err != nil {
			return err
		}
	}
}

// notEOF is for a place where the input must not end.
func notEOF(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
