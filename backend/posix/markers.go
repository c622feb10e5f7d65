package posix

import (
	"maps"
	"strings"
	"syscall"

	"github.com/objmount/objmount/backend"
)

// HadoopSuffix ends the key of a folder marker that old Hadoop tools wrote.
const HadoopSuffix = "_$folder$"

// keyFlag, on a folder's marker, says that entries of the folder have attributes.
// It matters where listings carry no metadata, and each entry costs a request.
const keyFlag = "objmount_attrs"

// MarkerKey is where the cloud's usual mounter keeps the marker of a folder,
// given as a prefix.
func MarkerKey(cloud backend.Cloud, prefix string) string {
	if cloud == backend.Azure {
		return strings.TrimSuffix(prefix, "/")
	}
	return prefix
}

// IsBareMarker reports whether an object with no slash at its end stands for a folder.
func IsBareMarker(o backend.Object) bool {
	return o.Size == 0 && (strings.HasPrefix(o.ContentType, "application/x-directory") ||
		len(o.Meta) > 0 && Decode(maps.All(o.Meta)).Type == syscall.S_IFDIR)
}

// HasAttrs reports whether meta holds anything that changes how its object is shown.
func HasAttrs(meta backend.Metadata) bool {
	return len(meta) > 0 && (Decode(maps.All(meta)) != Attrs{} || meta[keyXattrs] != "")
}

// IsForeign reports whether another tool wrote the attributes in meta.
func IsForeign(meta backend.Metadata) bool { return meta[backend.TokenKey] == "" && HasAttrs(meta) }

// Flag marks a folder's marker as having entries with attributes.
func Flag(marker backend.Metadata) { marker[keyFlag] = "1" }

// IsFlagged reports whether a folder's marker says that its entries have
// attributes. s3fs gives them to everything that it writes, markers included.
func IsFlagged(marker backend.Metadata) bool { return marker[keyFlag] != "" || IsForeign(marker) }
