package main

import (
	"fmt"
	"os"
	"os/user"
	"strconv"
	"time"

	"github.com/objmount/objmount/backend/azure"
	"github.com/objmount/objmount/backend/gcs"
	"github.com/objmount/objmount/backend/retry"
	"github.com/objmount/objmount/backend/s3"
	"github.com/objmount/objmount/backend/transport"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/prefetch"
)

// options holds the value of every option. Each part declares its own, beside
// the code that uses them.
type options struct {
	general  generalOptions
	cloud    cloudOptions
	network  networkOptions
	reading  readingOptions
	mounting mountOptions
	unit     unitOptions
	status   statusOptions
	pubsub   pubsubOptions
	hadoop   hadoopOptions
	pipeline pipelineOptions
}

// storeGroups are the options of every command that reaches a bucket.
func (o *options) storeGroups() []*option.Group {
	return []*option.Group{o.cloud.declare(), o.network.declare(), o.hadoop.declare()}
}

type generalOptions struct {
	config, logLevel, logFormat, logFile string
	version                              bool
}

func (o *generalOptions) declare() *option.Group {
	g := option.NewGroup("General")
	g.Path(&o.config, option.ConfigOption, "FILE", "Read options from this file, one `name = value` a line.")
	option.Choice(g, &o.logLevel, "log-level", "info", []string{"debug", "info", "warn", "error"},
		"The least severe messages to log.")
	option.Choice(g, &o.logFormat, "log-format", "text", []string{"text", "json"},
		"How log lines are written. The journal always gets separate fields.")
	g.Path(&o.logFile, "log-file", "FILE", "Append the log to this file. Without it the log goes to standard error, "+
		"to the journal under systemd, and to `objmount.log` in the state folder for any other mount in the background.")
	g.Bool(&o.version, "version", "Print the version.")
	return g
}

// cloudOptions say where the store is and who asks. The options that several
// clouds share are copied into the providers' own by openStore.
type cloudOptions struct {
	endpoint, keyFile string
	anonymous         bool

	gcs   gcs.Options
	s3    s3.Options
	azure azure.Options
}

func (o *cloudOptions) declare() *option.Group {
	g := option.NewGroup("Store and credentials")
	g.String(&o.endpoint, "endpoint", "URL", "The address of an S3-compatible store, an emulator or a private endpoint. On Azure, the account's URL.")
	g.Bool(&o.anonymous, "anonymous", "Send no credentials, for a public bucket or an emulator.")
	g.Path(&o.keyFile, "key-file", "FILE", "The credentials: a Google key file, an AWS credentials file, "+
		"or a file that holds an Azure account key, connection string or SAS. Without it, the cloud's usual sources apply.")

	g.Secret(&o.gcs.Key.JSON, "key-json", "GCS: the text of a key file.")
	g.String(&o.gcs.Project, "project", "ID", "GCS: the project whose buckets a bare `gs://` shows.").Default = "the credentials' own"
	g.String(&o.gcs.BillingProject, "billing-project", "ID", "GCS: the project that pays for a requester-pays bucket.")

	g.String(&o.s3.Region, "region", "NAME", "S3: the bucket's region. A wrong one is corrected from the store's answer.").
		Default = "the profile's, or us-east-1"
	g.String(&o.s3.Profile, "profile", "NAME", "S3: the profile in the AWS configuration files.")
	option.Choice(g, &o.s3.Addressing, "addressing", s3.AddressAuto, []s3.Addressing{s3.AddressAuto, s3.AddressPath, s3.AddressVirtual},
		"S3: whether the bucket's name goes in the path or the host of a URL. `auto` is the host on AWS and the path elsewhere.")
	g.Bool(&o.s3.RequesterPays, "requester-pays", "S3: accept the charges of a requester-pays bucket.")
	g.Secret(&o.s3.AccessKeyID, "access-key-id", "S3: an access key, used in place of any other credentials.")
	g.Secret(&o.s3.SecretAccessKey, "secret-access-key", "S3: the access key's secret.")
	g.Secret(&o.s3.SessionToken, "session-token", "S3: the token of a temporary access key.")

	g.String(&o.azure.Account, "account", "NAME", "Azure: the storage account.").Default = "the endpoint's, or AZURE_STORAGE_ACCOUNT"
	g.Secret(&o.azure.Key, "account-key", "Azure: the account's key.")
	g.Secret(&o.azure.ConnectionString, "connection-string", "Azure: a connection string.")
	g.Secret(&o.azure.SAS, "sas", "Azure: a shared access signature.")
	return g
}

type networkOptions struct {
	http  transport.Options
	retry retry.Options
}

func (o *networkOptions) declare() *option.Group {
	g := option.NewGroup("Network and retries")
	o.retry = retry.Defaults()
	r := &o.retry
	g.Duration(&r.ConnectTimeout, "connect-timeout", r.ConnectTimeout, "How long connecting may take. 0 is no limit.")
	g.Duration(&r.ReadTimeout, "read-timeout", r.ReadTimeout, "How long a request may move no byte before it is tried again. 0 is no limit.")
	g.Int(&r.MaxAttempts, "max-attempts", r.MaxAttempts, 0, 1_000_000,
		"How often a request is tried, the first time included. 0 is no limit: programs then wait out an outage, up to `--total-timeout`.")
	g.Duration(&r.Delay, "retry-delay", r.Delay, "The wait after a first failure. Jitter only shortens it.")
	g.Factor(&r.DelayMultiplier, "retry-multiplier", r.DelayMultiplier, "How much longer each further wait is.")
	g.Duration(&r.MaxDelay, "max-retry-delay", r.MaxDelay, "The longest wait.")
	g.Duration(&r.TotalTimeout, "total-timeout", r.TotalTimeout, "The longest time for a request with all its retries.")
	g.Duration(&r.AttemptTimeout, "attempt-timeout", r.AttemptTimeout, "The time allowed for a first attempt. It never cuts a transfer that is moving.")
	g.Factor(&r.AttemptTimeoutMultiplier, "attempt-timeout-multiplier", r.AttemptTimeoutMultiplier, "How much more time each further attempt gets.")
	g.Duration(&r.MaxAttemptTimeout, "max-attempt-timeout", r.MaxAttemptTimeout, "The most time that an attempt gets; never less than the first.")
	g.Bool(&r.RetryUnsafeWrites, "retry-unsafe-writes", "Also repeat a write that has no condition, which may undo what another client did in between.")
	g.Bool(&r.Hedge, "hedge", "Send a second request for a read that is far slower than its peers. `--hedge=false` saves those few requests.").Default = "on"
	g.Path(&o.http.CABundle, "ca-bundle", "FILE", "Also trust the certificate authorities in this PEM file.")
	g.Bool(&o.http.NoVerify, "no-verify-tls", "Accept any certificate. Anyone on the way to the store can then read and change your data.")
	return g
}

type readingOptions struct{ prefetch.Options }

func (o *readingOptions) declare() *option.Group {
	g := option.NewGroup("Reading")
	g.Size(&o.Memory, "memory", 0, prefetch.MinMemory, "The memory that all readers share. Raise it for many fast readers at once.").
		Default = "512MiB, or less under a small cgroup limit"
	g.Size(&o.BlockSize, "block-size", prefetch.DefaultBlockSize, 64<<10,
		"The size of the largest download request. Smaller blocks need less memory and more requests.")
	g.Size(&o.DiskCacheSize, "disk-cache", 0, 1<<20, "Keep up to this much of what was read on local disk, across restarts.")
	g.Path(&o.DiskCacheDir, "disk-cache-dir", "FOLDER", "Where `--disk-cache` keeps it.").Default = "in the state folder"
	return g
}

type mountOptions struct {
	foreground, readOnly, allowOther, writeBack, newestDirMtime bool

	stateDir, attributes string
	uid, gid             uint32
	fileMode, dirMode    uint32
	cacheTTL, wait       time.Duration
}

func (o *mountOptions) declare() *option.Group {
	g := option.NewGroup("Mounting")
	g.Bool(&o.foreground, "foreground", "Stay attached until the folder is unmounted, and unmount at Ctrl-C.").Short = "f"
	g.Bool(&o.readOnly, "read-only", "Refuse every change with `EROFS`. `-o ro` is the same.")
	g.Bool(&o.allowOther, "allow-other", "Let other users in, as far as the files' modes allow. "+
		"For anyone but root, this needs `user_allow_other` in `/etc/fuse.conf`.")
	g.Path(&o.stateDir, "state-dir", "FOLDER", "Where files wait until they are stored, with the journal that survives a crash. "+
		"Each mount needs its own.").Default = "one for each source and mount point"
	g.Duration(&o.cacheTTL, "cache-ttl", 5*time.Second, "How long listings and attributes are trusted, "+
		"and so how late other clients' changes may show. Raise it for data that seldom changes.")
	g.Duration(&o.wait, "wait", 0, "How long to keep trying if the store does not answer at the start.").
		Default = "about 8s; 30s from fstab; no limit in a service"
	g.Bool(&o.writeBack, "write-back", "Let `close` return once the change is in the local journal, and upload in the background. "+
		"Much faster for many small files; `fsync` and `objmount unmount` still wait for the bucket.")

	o.uid, o.gid = uint32(os.Getuid()), uint32(os.Getgid())
	g.Func("uid", "USER", "The owner, by name or number, of objects that record none.", idSetter(&o.uid, "user", userID)).Default = "you"
	g.Func("gid", "GROUP", "The group, by name or number, of objects that record none.", idSetter(&o.gid, "group", groupID)).Default = "your group"
	g.Mode(&o.fileMode, "file-mode", 0o644, "The permissions of files that record none.")
	g.Mode(&o.dirMode, "dir-mode", 0o755, "The permissions of folders that record none.")
	option.Choice(g, &o.attributes, "attributes", "auto", []string{"auto", "always", "never"},
		"S3: when to spend a request on each file to learn its mode, owner and times. `auto` does so in folders that show signs of having them.")
	g.Bool(&o.newestDirMtime, "newest-dir-mtime", "Show the time of a folder's newest file as the folder's own.")
	return g
}

// idSetter reads a user's or group's number, or a name that lookup knows.
func idSetter(id *uint32, kind string, lookup func(name string) (string, error)) func(string) error {
	return func(text string) error {
		if number, err := lookup(text); err == nil {
			text = number
		}
		n, err := strconv.ParseUint(text, 10, 32)
		if err != nil {
			return fmt.Errorf("write a number, or the name of a local %s", kind)
		}
		*id = uint32(n)
		return nil
	}
}

func userID(name string) (string, error) {
	u, err := user.Lookup(name)
	if err != nil {
		return "", err
	}
	return u.Uid, nil
}

func groupID(name string) (string, error) {
	g, err := user.LookupGroup(name)
	if err != nil {
		return "", err
	}
	return g.Gid, nil
}
