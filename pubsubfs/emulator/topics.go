package emulator

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

// The service's limits on publishing.
const (
	maxPublishBytes    = 10_000_000
	maxPublishMessages = 1000
	maxAttributes      = 100
	maxAttributeKey    = 256
	maxAttributeValue  = 1024
)

const deletedTopic = "_deleted-topic_"

type topic struct {
	subscriptions map[*subscription]struct{}
	snapshots     map[*snapshot]struct{}
}

// message is encoded once, so that delivering it costs one copy.
type message struct {
	id        uint64
	published int64 // Unix nanoseconds
	wire      []byte
}

type publisher struct {
	pb.UnimplementedPublisherServer
	s *Server
}

// CreateTopic adds a topic by its full name.
func (s *Server) CreateTopic(name string) error {
	_, err := s.Publisher().CreateTopic(context.Background(), &pb.Topic{Name: name})
	return err
}

// Publish adds any number of messages to a topic, and sets their IDs and times.
func (s *Server) Publish(topicName string, messages ...*pb.PubsubMessage) error {
	for _, m := range messages {
		if err := checkMessage(m); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t, err := find(s.topics, topicName)
	if err != nil {
		return err
	}
	now := s.now().Truncate(time.Millisecond)
	stored := make([]*message, len(messages))
	for i, m := range messages {
		s.lastID++
		m.MessageId, m.PublishTime = strconv.FormatUint(s.lastID, 10), timestamppb.New(now)
		wire, err := proto.Marshal(m)
		if err != nil {
			return invalid("%v", err)
		}
		stored[i] = &message{s.lastID, now.UnixNano(), wire}
	}
	for sub := range t.subscriptions {
		sub.fresh = append(sub.fresh, stored...)
		sub.wake()
	}
	for snap := range t.snapshots {
		snap.messages = append(snap.messages, stored...)
	}
	return nil
}

func checkMessage(m *pb.PubsubMessage) error {
	if len(m.Data) == 0 && len(m.Attributes) == 0 {
		return invalid("One or more messages in the publish request is empty.")
	}
	if len(m.Attributes) > maxAttributes {
		return invalid("There are too many attributes in the request.")
	}
	for key, value := range m.Attributes {
		if key == "" || len(key) > maxAttributeKey || len(value) > maxAttributeValue {
			return invalid("The attribute %q is empty or too large.", key)
		}
	}
	return nil
}

func (p publisher) Publish(_ context.Context, req *pb.PublishRequest) (*pb.PublishResponse, error) {
	if proto.Size(req) > maxPublishBytes {
		return nil, invalid("Request payload size exceeds the limit: %d bytes.", maxPublishBytes)
	}
	if n := len(req.Messages); n == 0 || n > maxPublishMessages {
		return nil, invalid("The value for message_count is out of bounds. You passed %d.", n)
	}
	if err := p.s.Publish(req.Topic, req.Messages...); err != nil {
		return nil, err
	}
	ids := make([]string, len(req.Messages))
	for i, m := range req.Messages {
		ids[i] = m.MessageId
	}
	return &pb.PublishResponse{MessageIds: ids}, nil
}

func (p publisher) CreateTopic(_ context.Context, req *pb.Topic) (*pb.Topic, error) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	if err := checkNew(p.s.topics, "topics", req.Name); err != nil {
		return nil, err
	}
	p.s.topics[req.Name] = &topic{map[*subscription]struct{}{}, map[*snapshot]struct{}{}}
	return req, nil
}

func (p publisher) GetTopic(_ context.Context, req *pb.GetTopicRequest) (*pb.Topic, error) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	if _, err := find(p.s.topics, req.Topic); err != nil {
		return nil, err
	}
	return &pb.Topic{Name: req.Topic}, nil
}

func (p publisher) ListTopics(_ context.Context, req *pb.ListTopicsRequest) (*pb.ListTopicsResponse, error) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	page := &pb.ListTopicsResponse{}
	for _, name := range slices.Sorted(maps.Keys(p.s.topics)) {
		if !strings.HasPrefix(name, req.Project+"/") || name < req.PageToken {
			continue
		}
		if len(page.Topics) == int(cmp.Or(req.PageSize, 100)) {
			page.NextPageToken = name
			break
		}
		page.Topics = append(page.Topics, &pb.Topic{Name: name})
	}
	return page, nil
}

// DeleteTopic leaves the subscriptions, with their backlogs.
func (p publisher) DeleteTopic(_ context.Context, req *pb.DeleteTopicRequest) (*emptypb.Empty, error) {
	p.s.mu.Lock()
	defer p.s.mu.Unlock()
	t, err := find(p.s.topics, req.Topic)
	if err != nil {
		return nil, err
	}
	for sub := range t.subscriptions {
		sub.config.Topic = deletedTopic
	}
	delete(p.s.topics, req.Topic)
	return &emptypb.Empty{}, nil
}
