package emulator

import (
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/protobuf/encoding/protowire"
)

// subscription is a queue. Each unacknowledged message is in fresh or in delivered.
type subscription struct {
	config   *pb.Subscription
	topic    *topic
	lastUsed time.Time
	epoch    uint64
	changed  chan struct{} // closed and replaced when a waiting pull should look again

	fresh     []*message // never delivered, oldest first
	delivered map[uint64]*delivery
	again     []*delivery // those whose lease ended; some may since be acknowledged
}

type delivery struct {
	*message
	attempt  uint32
	deadline time.Time // zero unless leased
	stream   *stream   // whose flow control it counts against, if any
}

func (d *delivery) leased() bool { return !d.deadline.IsZero() }

func (d *delivery) endLease() {
	if d.stream != nil {
		d.stream.messages--
		d.stream.bytes -= len(d.wire)
	}
	d.deadline, d.stream = time.Time{}, nil
}

func (sub *subscription) wake() {
	close(sub.changed)
	sub.changed = make(chan struct{})
}

func (sub *subscription) requeue(d *delivery) {
	d.endLease()
	sub.again = append(sub.again, d)
}

// backlog returns the unacknowledged messages, oldest first.
func (sub *subscription) backlog() []*message {
	all := make([]*message, 0, len(sub.delivered)+len(sub.fresh))
	for _, d := range sub.delivered {
		all = append(all, d.message)
	}
	slices.SortFunc(all, func(a, b *message) int { return cmp.Compare(a.id, b.id) })
	return append(all, sub.fresh...)
}

// expire ends the leases and drops the messages whose time is up.
func (sub *subscription) expire(now time.Time) {
	oldest := now.Add(-sub.config.MessageRetentionDuration.AsDuration()).UnixNano()
	for len(sub.fresh) > 0 && sub.fresh[0].published < oldest {
		sub.fresh = sub.fresh[1:]
	}
	for id, d := range sub.delivered {
		switch {
		case d.published < oldest:
			d.endLease()
			delete(sub.delivered, id)
		case d.leased() && now.After(d.deadline):
			sub.requeue(d)
		}
	}
	sub.wake()
}

// next returns the message to deliver now, or nil.
func (sub *subscription) next() *delivery {
	for len(sub.again) > 0 {
		d := sub.again[0]
		sub.again = sub.again[1:]
		if sub.delivered[d.id] == d {
			return d
		}
	}
	if len(sub.fresh) == 0 {
		return nil
	}
	d := &delivery{message: sub.fresh[0]}
	sub.fresh = sub.fresh[1:]
	sub.delivered[d.id] = d
	return d
}

// lease hands out up to count messages, stopping once it has size bytes. It
// returns them encoded as the received_messages of a pull's response.
func (sub *subscription) lease(count, size int, deadline time.Time, st *stream) []byte {
	var taken []*delivery
	bytes := 0
	for len(taken) < count && bytes < size {
		d := sub.next()
		if d == nil {
			break
		}
		d.attempt++
		d.deadline, d.stream = deadline, st
		taken, bytes = append(taken, d), bytes+len(d.wire)
	}
	if st != nil {
		st.messages += len(taken)
		st.bytes += bytes
	}
	const receivedMessages, ackIDField, messageField, framing = 1, 1, 2, 16
	wire := make([]byte, 0, bytes+len(taken)*(ackIDLength+framing))
	for _, d := range taken {
		wire = protowire.AppendTag(wire, receivedMessages, protowire.BytesType)
		wire = protowire.AppendVarint(wire, uint64(2+protowire.SizeBytes(ackIDLength)+protowire.SizeBytes(len(d.wire))))
		wire = protowire.AppendTag(wire, ackIDField, protowire.BytesType)
		wire = protowire.AppendVarint(wire, ackIDLength)
		wire = ackID{sub.epoch, d.id, d.attempt}.append(wire)
		wire = protowire.AppendTag(wire, messageField, protowire.BytesType)
		wire = protowire.AppendBytes(wire, d.wire)
	}
	return wire
}

// acknowledge honours the ID of any delivery of a message since the last seek.
func (sub *subscription) acknowledge(ids []string) error {
	return sub.eachDelivery(ids, func(d *delivery, _ ackID) {
		d.endLease()
		delete(sub.delivered, d.id)
	})
}

// extend honours only the ID of a running lease. Zero seconds end it.
func (sub *subscription) extend(ids []string, seconds int32, now time.Time) error {
	if seconds < 0 || seconds > maxLease {
		return invalid("Invalid ack deadline given (ack_deadline=%d).", seconds)
	}
	return sub.eachDelivery(ids, func(d *delivery, id ackID) {
		switch {
		case !d.leased() || d.attempt != id.attempt:
		case seconds == 0:
			sub.requeue(d)
		default:
			d.deadline = now.Add(time.Duration(seconds) * time.Second)
		}
	})
}

func (sub *subscription) eachDelivery(ids []string, do func(*delivery, ackID)) error {
	defer sub.wake()
	for _, text := range ids {
		id, ok := parseAckID(text)
		if !ok {
			return invalid("You have passed an invalid ack ID to the service (ack_id=%s).", text)
		}
		if d := sub.delivered[id.message]; d != nil && id.epoch == sub.epoch {
			do(d, id)
		}
	}
	return nil
}

type ackID struct {
	epoch, message uint64
	attempt        uint32
}

const ackIDLength = 2 * (8 + 8 + 4)

func (id ackID) append(text []byte) []byte {
	var raw [ackIDLength / 2]byte
	binary.BigEndian.PutUint64(raw[:], id.epoch)
	binary.BigEndian.PutUint64(raw[8:], id.message)
	binary.BigEndian.PutUint32(raw[16:], id.attempt)
	return hex.AppendEncode(text, raw[:])
}

func parseAckID(text string) (ackID, bool) {
	var raw [ackIDLength / 2]byte
	if len(text) != ackIDLength {
		return ackID{}, false
	}
	_, err := hex.Decode(raw[:], []byte(text))
	return ackID{binary.BigEndian.Uint64(raw[:]), binary.BigEndian.Uint64(raw[8:]), binary.BigEndian.Uint32(raw[16:])}, err == nil
}
