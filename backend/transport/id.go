package transport

import (
	"encoding/json"

	"github.com/objmount/objmount/backend"
)

// EncodeID makes an Upload.ID of all that a later process must know of an upload.
func EncodeID(state any) (string, error) {
	text, err := json.Marshal(state)
	return string(text), err
}

// DecodeID undoes EncodeID. An ID that it did not make is ErrUploadGone.
func DecodeID[T any](location, id string) (state T, err error) {
	if json.Unmarshal([]byte(id), &state) != nil {
		return state, &backend.Error{Kind: backend.ErrUploadGone, URL: location, Reason: "its ID is not one of this store's"}
	}
	return state, nil
}
