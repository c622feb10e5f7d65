package store

import (
	"encoding/base64"
	"encoding/xml"
	"fmt"
	"strings"
)

const (
	maxBlocks   = 50_000
	maxBlockID  = 64
	blockRow    = "<Block><Name>%s</Name><Size>%d</Size></Block>"
	uncommitted = "Uncommitted"
	committed   = "Committed"
)

type block struct {
	id   string
	data content
}

func (c *call) azurePutBlock(key string) error {
	data, err := c.azureBody()
	if err != nil {
		return err
	}
	c.delayWrite()
	if name := "X-Ms-Content-Crc64"; c.rules.Strict && c.header("Content-Md5") == "" {
		c.set(name, digests[name](data))
	}
	return c.azureStage(key, data)
}

func (c *call) azureCopyBlock(key string) error {
	c.delayWrite()
	source, err := c.azureSource()
	if err != nil {
		return err
	}
	return c.azureStage(key, source.data.slice(byteRange(c.header("X-Ms-Source-Range"), source.data.size())))
}

func (c *call) azureStage(key string, data content) error {
	id := c.q.Get("blockid")
	raw, err := base64.StdEncoding.DecodeString(id)
	switch {
	case c.rules.Strict && (err != nil || len(raw) == 0 || len(raw) > maxBlockID):
		return refusal{400, "InvalidQueryParameterValue"}
	case c.rules.Strict && data.size() == 0:
		return refusal{400, "InvalidHeaderValue"}
	case !c.bucket.putBlock(key, id, data):
		return refusal{400, "InvalidBlobOrBlock"}
	}
	c.w.WriteHeader(201)
	return nil
}

func (c *call) azureCommitBlocks(key string) error {
	var request struct {
		Blocks []struct {
			XMLName xml.Name // Latest, Committed or Uncommitted
			ID      string   `xml:",chardata"`
		} `xml:",any"`
	}
	if xml.NewDecoder(c.r.Body).Decode(&request) != nil {
		return refusal{400, "InvalidXmlDocument"}
	}
	c.delayWrite()
	if len(request.Blocks) > maxBlocks {
		return refusal{409, "BlockCountExceedsLimit"}
	}
	staged, _ := c.bucket.upload(blocksOf(key))
	old := map[string]content{}
	if o := c.bucket.get(key); o != nil {
		for _, b := range o.blocks {
			old[b.id] = b.data
		}
	}
	var blocks []block
	var data content
	for _, listed := range request.Blocks {
		piece, found := old[listed.ID]
		if p, isStaged := staged.parts[listed.ID]; isStaged && listed.XMLName.Local != committed {
			piece = p.data
		} else if !found || listed.XMLName.Local == uncommitted {
			return refusal{400, "InvalidBlockList"}
		}
		blocks, data = append(blocks, block{listed.ID, piece}), append(data, piece...)
	}
	o := newObject(key, data, c.azureProps())
	o.blocks = blocks
	return c.azureReplace(o, 201)
}

func (c *call) azureBlockList(key string) error {
	c.delayRead()
	o := c.bucket.get(key)
	staged, found := c.bucket.upload(blocksOf(key))
	if o == nil && !found && c.rules.Strict {
		return blobNotFound
	}
	if o != nil {
		c.set("ETag", o.etag())
	}
	var old, fresh strings.Builder
	kind := c.q.Get("blocklisttype")
	if o != nil && !strings.EqualFold(kind, uncommitted) {
		for _, b := range o.blocks {
			fmt.Fprintf(&old, blockRow, b.id, b.data.size())
		}
	}
	if !strings.EqualFold(kind, committed) {
		for id, p := range staged.parts {
			fmt.Fprintf(&fresh, blockRow, id, p.data.size())
		}
	}
	c.xml(200, "<BlockList><CommittedBlocks>%s</CommittedBlocks><UncommittedBlocks>%s</UncommittedBlocks></BlockList>", &old, &fresh)
	return nil
}
