package emulator

import (
	"fmt"
	"math/rand/v2"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
)

// The demo's project, its live topic, and the topic for its bucket's notifications.
const (
	DemoProject = "demo"
	DemoTopic   = "orders"
	DemoChanges = "bucket-changes"
)

const (
	demoTopics  = "projects/" + DemoProject + "/topics/"
	demoBacklog = 20
)

// Demo is a server with the demo's topics.
type Demo struct {
	*Server
	orders int
}

// StartDemo serves until Close.
func StartDemo() (*Demo, error) {
	s, err := Start()
	if err != nil {
		return nil, err
	}
	for _, name := range []string{DemoTopic, DemoChanges} {
		if err := s.CreateTopic(demoTopics + name); err != nil {
			s.Close()
			return nil, err
		}
	}
	return &Demo{Server: s}, nil
}

// Feed publishes a backlog of orders, then one each second. Call it once, after
// the mount has subscribed.
func (d *Demo) Feed() {
	for range demoBacklog {
		d.publishOrder()
	}
	go d.every(time.Second, d.publishOrder)
}

func (d *Demo) publishOrder() {
	items, regions := []string{"anvil", "kettle", "lantern", "rope"}, []string{"north", "south", "east", "west"}
	d.orders++
	// This fails only if the user has deleted the topic.
	_ = d.Publish(demoTopics+DemoTopic, &pb.PubsubMessage{
		Data:       fmt.Appendf(nil, `{"order":%d,"item":%q,"quantity":%d}`+"\n", d.orders, items[rand.N(len(items))], 1+rand.N(9)),
		Attributes: map[string]string{"region": regions[rand.N(len(regions))]},
	})
}
