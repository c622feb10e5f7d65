package pubsubfs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"cloud.google.com/go/auth"
	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/grpc/codes"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/fs/node"
)

// share has the tree consume a subscription that the user made.
func (f *fixture) share(config *pb.Subscription) *fixture {
	name := Name{"shop", "workers"}
	config.Name, config.Topic = name.in("subscriptions"), orders.in("topics")
	_, err := f.server.Subscriber().CreateSubscription(f.Context(), config)
	f.must(err)
	f.options.Subscriptions = map[Name]Name{orders: name}
	return f
}

func TestListingTopicsCreatesNothing(t *testing.T) {
	f := newFixture(t)
	for i := range topicsPerPage + 1 {
		f.must(f.server.CreateTopic(Name{"shop", fmt.Sprintf("topic-%d", i)}.in("topics")))
	}
	f.options.Names = []Name{{Project: "shop"}}
	f.start()
	f.equal(f.list("orders"), []string{"batches", "messages", "publish", "tail"})
	f.equal(len(f.list("")), topicsPerPage+2)
	_, err := f.tryAt("absent")
	f.fails(err, syscall.ENOENT)
	f.at(inbox)
	f.equal(len(f.server.Subscriptions()), 0)

	f.list(inbox)
	f.list("topic-1/batches")
	f.equal(len(f.server.Subscriptions()), 2)
}

func TestTopicsOfSeveralProjectsHaveDistinctFolders(t *testing.T) {
	f := newFixture(t)
	for _, name := range []Name{{"shop", "mail"}, {"bank", "orders"}, {"bank", "hidden"}, {"x.com:post", "mail"}} {
		f.must(f.server.CreateTopic(name.in("topics")))
	}
	f.options.Names = []Name{{Project: "shop"}, {"bank", "orders"}, {Project: "x.com:post"}, {"bank", "orders"}}
	f.start()
	for _, folder := range []string{"mail", "orders", "shop:orders", "x.com:post:mail"} {
		f.at(folder)
	}
	for _, folder := range []string{"hidden", "bank:hidden", "bank:orders", "shop:mail", ".git"} {
		_, err := f.tryAt(folder)
		f.fails(err, syscall.ENOENT)
	}
	f.equal(f.list(""), []string{"mail", "orders", "shop:orders", "x.com:post:mail"})
	if made := f.server.Subscriptions(); len(made) != 1 || !strings.HasPrefix(made[0], "projects/shop/subscriptions/objmount-orders-") {
		t.Fatalf("subscriptions are %v", made)
	}
}

func TestEachMountGetsEveryMessageUnlessTheyShareASubscription(t *testing.T) {
	f := newFixture(t).start()
	other := f.another().start()
	f.publish("a")
	f.equal(f.payloads(1), other.payloads(1))
}

func TestWorkersShareASubscriptionWithOnlyTheSubscriberRole(t *testing.T) {
	f := newFixture(t).share(&pb.Subscription{})
	f.refuse(codes.PermissionDenied, "GetSubscription", "CreateSubscription", "UpdateSubscription", "GetSnapshot", "GetTopic", "ListTopics")
	f.options.Window = 2
	other := f.another().start()
	f.start().publish(numbered(4)...)
	f.equal(append(f.payloads(2), other.payloads(2)...), numbered(4))
	f.equal(len(f.server.Subscriptions()), 1)
}

func TestANamedSubscriptionMustExistAndBelongToTheTopic(t *testing.T) {
	f := newFixture(t).share(&pb.Subscription{})
	mail := Name{"shop", "mail"}
	f.options.Names, f.options.Subscriptions = []Name{orders, mail}, map[Name]Name{orders: {"shop", "absent"}, mail: {"shop", "workers"}}
	f.open()
	_, err := f.tryList(inbox)
	f.fails(err, backend.ErrNotFound)
	_, err = f.tryList("mail/messages")
	f.fails(err, backend.ErrInvalid)
	f.equal(len(f.server.Subscriptions()), 1)
}

func TestTheSubscriptionExpiresAsTheOptionSays(t *testing.T) {
	f := newFixture(t)
	for _, c := range []struct{ option, expiry, retention int }{{0, 31, 7}, {1, 1, 1}, {365, 365, 7}} {
		f.options.ExpiryDays = c.option
		f.must(f.start().fs.Close())
		config, err := f.server.Subscriber().GetSubscription(t.Context(), &pb.GetSubscriptionRequest{Subscription: f.server.Subscriptions()[0]})
		f.must(err)
		f.equal(config.ExpirationPolicy.Ttl.AsDuration(), time.Duration(c.expiry)*day)
		f.equal(config.MessageRetentionDuration.AsDuration(), time.Duration(c.retention)*day)
	}
	f.server.Advance(366 * day)
	f.equal(len(f.server.Subscriptions()), 0)
}

func TestANamedTopicThatIsMissingFailsUntilItIsCreated(t *testing.T) {
	f := newFixture(t)
	late := Name{"shop", "late"}
	f.options.Names = []Name{late, orders}
	f.open()
	f.fails(f.fs.Check(t.Context()), backend.ErrNotFound)
	_, err := f.tryList("late/messages")
	f.fails(err, backend.ErrNotFound)
	_, err = f.at("late/tail").Open(t.Context(), os.O_RDONLY)
	f.fails(err, backend.ErrNotFound)
	f.equal(f.logged("subscribe to topic shop/late: it does not exist"), true)

	f.must(f.server.CreateTopic(late.in("topics")))
	f.eventually("it is subscribed to", func() bool { return len(f.server.Subscriptions()) == 2 })
}

func TestAProjectThatCannotBeListedIsNotShownEmpty(t *testing.T) {
	f := newFixture(t)
	f.options.Names = []Name{{Project: "shop"}}
	f.start().refuse(codes.Unavailable)
	f.fails(f.fs.Check(t.Context()), backend.ErrUnavailable)
	_, err := f.tryAt("refunds")
	f.fails(err, backend.ErrUnavailable)
	f.refuse(codes.PermissionDenied)
	for _, folder := range []string{"", inbox, batchesDir} {
		_, err = f.tryList(folder)
		f.fails(err, backend.ErrDenied)
	}
}

func TestMissingCredentialsAreReportedOnFirstUse(t *testing.T) {
	client := NewClient(Service{Credentials: func(context.Context) (*auth.Credentials, error) { return nil, errors.New("the key file is gone") }})
	fs, err := New(client, Options{Names: []Name{orders}, StateDir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	if err := errors.Join(fs.Check(t.Context()), fs.Close()); !errors.Is(err, backend.ErrDenied) || !strings.Contains(err.Error(), "the key file is gone") {
		t.Fatalf("got %v", err)
	}
}

func TestReadOnlyRemovesPublishAndStillAllowsConsuming(t *testing.T) {
	f := newFixture(t)
	f.options.ReadOnly = true
	f.start().publish("a")
	f.equal(f.list("orders"), []string{"batches", "messages", "tail"})
	_, _, _, err := f.at("orders").Create(t.Context(), "publish", os.O_WRONLY, node.Creator{})
	f.fails(err, syscall.EROFS)
	f.must(f.at(inbox).Unlink(t.Context(), f.shown(1)[0]))
}
