package main

import (
	"context"
	"errors"
)

var errUnbuilt = errors.New("not built yet")

func (m *mount) openBuckets(context.Context) error   { return errUnbuilt }
func (m *mount) resumeBuckets(context.Context) error { return nil }
