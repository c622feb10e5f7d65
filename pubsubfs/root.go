package pubsubfs

import (
	"context"
	"errors"
	"path"
	"sync/atomic"
	"syscall"

	pb "cloud.google.com/go/pubsub/v2/apiv1/pubsubpb"
	"google.golang.org/api/iterator"
	"google.golang.org/grpc/codes"

	"github.com/objmount/objmount/fs/node"
)

const topicsPerPage = 1000

// root is the folder of topics. Looking at it creates nothing in the project.
type root struct {
	entry
	fs     *FS
	kernel atomic.Pointer[node.Kernel]
}

func (r *root) Attach(k node.Kernel) { r.kernel.Store(&k) }

func listing(project string) action { return action{"list the topics of", project, roleViewer} }

func (r *root) list(ctx context.Context) (map[string]member, error) {
	fs, topics := r.fs, map[string]member{}
	for folder, name := range fs.layout.named {
		topics[folder] = fs.topic(name)
	}
	for _, project := range fs.layout.projects {
		err := fs.client.call(ctx, listing(project), fs.client.pace.brief, func(ctx context.Context, api *api) error {
			pages := api.topics.ListTopics(ctx, &pb.ListTopicsRequest{Project: "projects/" + project, PageSize: topicsPerPage})
			for {
				next, err := pages.Next()
				if errors.Is(err, iterator.Done) {
					return nil
				} else if err != nil {
					return err
				}
				name := Name{project, path.Base(next.Name)}
				if folder := fs.layout.folderOf(name); folder != "" {
					topics[folder] = fs.topic(name)
				}
			}
		})
		if err != nil {
			return nil, err
		}
	}
	return topics, nil
}

func (r *root) OpenDir(ctx context.Context) (node.DirReader, error) {
	topics, err := r.list(ctx)
	return listed(topics), err
}

func (r *root) Peek(folder string) (node.Node, node.Attr) {
	name, _ := r.fs.layout.topicAt(folder)
	r.fs.mu.Lock()
	defer r.fs.mu.Unlock()
	if t := r.fs.topics[name]; t != nil && r.fs.layout.folderOf(name) == folder {
		return peeked(t)
	}
	return peeked(nil)
}

func (r *root) Lookup(ctx context.Context, folder string) (node.Node, node.Attr, error) {
	if known, attr := r.Peek(folder); known != nil {
		return known, attr, nil
	}
	name, ok := r.fs.layout.topicAt(folder)
	if !ok {
		return found(nil)
	}
	client := r.fs.client
	err := client.call(ctx, action{"find topic", name.String(), roleViewer}, client.pace.brief, func(ctx context.Context, api *api) error {
		_, err := api.topics.GetTopic(ctx, &pb.GetTopicRequest{Topic: name.in("topics")})
		return err
	})
	switch {
	case codeOf(err) == codes.NotFound:
		return nil, node.Attr{}, syscall.ENOENT
	case err != nil && codeOf(err) != codes.PermissionDenied: // a publisher need not be allowed to look
		return nil, node.Attr{}, err
	}
	return found(r.fs.topic(name))
}
