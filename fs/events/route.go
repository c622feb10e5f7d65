package events

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/itchyny/gojq"
	"github.com/tidwall/gjson"
)

// routeTimeout ends an expression that loops on some event.
const routeTimeout = 5 * time.Second

// Route is a jq expression that gives an event's table. In it, $table is the
// name of the file that the event was written to.
type Route struct{ code *gojq.Code }

// ParseRoute compiles a route.
func ParseRoute(expression string) (*Route, error) {
	query, err := gojq.Parse(expression)
	if err != nil {
		return nil, err
	}
	code, err := gojq.Compile(query, gojq.WithVariables([]string{"$table"}))
	return &Route{code}, err
}

// router runs a Route on one event after another, with one timer for them all.
type router struct {
	*Route
	ctx   context.Context
	timer *time.Timer
}

func (r *router) table(event []byte, file string) (string, error) {
	if r.timer == nil || r.ctx.Err() != nil {
		ctx, cancel := context.WithCancel(context.Background())
		r.ctx, r.timer = ctx, time.AfterFunc(routeTimeout, cancel)
	} else {
		r.timer.Reset(routeTimeout)
	}
	defer r.timer.Stop()
	results := r.code.RunWithContext(r.ctx, jqValue(gjson.ParseBytes(event)), file)
	result, ok := results.Next()
	if !ok {
		return "", errors.New("the route gave nothing")
	}
	switch result := result.(type) {
	case string:
		if _, more := results.Next(); more {
			return "", errors.New("the route gave more than one result")
		}
		return result, nil
	case error:
		if r.ctx.Err() != nil {
			return "", fmt.Errorf("the route took over %s", routeTimeout)
		}
		return "", fmt.Errorf("the route failed: %.200s", result.Error())
	}
	return "", fmt.Errorf("the route gave %s, not a string", gojq.Preview(result))
}

// jqValue is what encoding/json would give, several times faster.
func jqValue(v gjson.Result) any {
	switch {
	case v.Type == gjson.Number:
		return json.Number(v.Raw)
	case v.IsObject():
		object := map[string]any{}
		v.ForEach(func(name, value gjson.Result) bool {
			object[name.Str] = jqValue(value)
			return true
		})
		return object
	case v.IsArray():
		array := []any{}
		v.ForEach(func(_, value gjson.Result) bool {
			array = append(array, jqValue(value))
			return true
		})
		return array
	}
	return v.Value()
}
