//go:build servers

package servers

import (
	"fmt"
	"testing"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/objmount/objmount/backend/backendtest"
	"github.com/objmount/objmount/backend/guard"
)

const (
	noConditions = "fake-gcs-server ignores conditions on all but an upload"
	noRangeCopy  = "Azurite lacks Put Block From URL"
	noLimit      = "the emulator does not limit metadata"
)

// shortcomings are the checks that each server is known to fail. The rig's strict
// store passes them all.
var shortcomings = map[string]map[string]string{
	"minio": {
		"AFileAndAFolderMayShareAName": "MinIO hides a folder behind an object of its name",
		"KeysThatAreNoPathsRoundTrip":  "MinIO refuses them",
	},
	"azurite": {
		"AbortSparesTheSourceOfACopiedPart":        noRangeCopy,
		"CopyPartAppendsToAnObject":                noRangeCopy,
		"CopyPartOfAChangedSourceIsNeverPublished": noRangeCopy,
		"CopyPartTakesARangeOrIsUnsupported":       noRangeCopy,
		"ControlCharactersRoundTrip":               "Azurite cannot list them",
		"MetadataIsLimited":                        noLimit,
	},
	"fake-gcs-server": {
		"ARivalDuringAnUploadWins":                 noConditions,
		"CompleteIsConditional":                    noConditions,
		"CopyIsConditional":                        noConditions,
		"CopyOfAChangedSourceIsChanged":            noConditions,
		"CopyPartOfAChangedSourceIsNeverPublished": noConditions,
		"DeleteIsConditional":                      noConditions,
		"UpdateIsConditional":                      noConditions,
		"AbortLeavesNothing":                       "fake-gcs-server answers 500 to a compose of a missing object",
		"CopyTakesTheGivenProperties":              "fake-gcs-server fills in the source's",
		"PagesHoldEveryEntryOnce":                  "fake-gcs-server repeats prefixes on each page",
		"UpdateReplacesOnlyTheMetadata":            "fake-gcs-server empties a value that it should remove",
		"MetadataIsLimited":                        noLimit,
	},
}

func TestConformance(t *testing.T) {
	eachServer(t, func(t *testing.T, name string, s *server) {
		b := s.account.Bucket(bucketName)
		if name == "minio" {
			guarded := guard.New(b, guard.Options{Note: t.TempDir() + "/probing", Log: zap.NewNop()})
			t.Cleanup(func() { must(t, guarded.Close()) })
			b = guarded
		}
		backendtest.Run(t, b, backendtest.Options{Except: shortcomings[name]})
	})
}

func TestTheProbeFindsWhatMinIOIgnoresAndLeavesNothing(t *testing.T) {
	t.Parallel()
	s := startMinIO(t)
	for i := range 10 {
		core, logs := observer.New(zap.InfoLevel)
		g := guard.New(s.account.Bucket(bucketName), guard.Options{Scratch: fmt.Sprint("p/", i, "/"), Note: t.TempDir() + "/probing", Log: zap.New(core)})
		must(t, g.Delete(t.Context(), "absent", "version"))
		must(t, g.Close())
		if logs.Len() != 1 || logs.FilterField(zap.String("ignored on", "overwrite, copy, delete")).Len() != 1 {
			t.Errorf("logged %v", logs.All())
		}
	}
	if keys, err := s.other.keys(); len(keys) > 0 || err != nil {
		t.Errorf("the bucket holds %q (%v)", keys, err)
	}
}
