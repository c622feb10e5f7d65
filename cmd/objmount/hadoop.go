package main

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/objmount/objmount/backend"
	"github.com/objmount/objmount/cmd/objmount/hadoop"
	"github.com/objmount/objmount/cmd/objmount/option"
	"github.com/objmount/objmount/cmd/objmount/source"
	"github.com/objmount/objmount/fs/decompress"
)

const hadoopProperty = "hadoop-property"

type hadoopOptions struct {
	files, properties []string

	conf *hadoop.Conf // nil until it is loaded
	// bucketURL spells the bucket with its account, if the source did.
	bucketURL string
}

func (o *hadoopOptions) declare() *option.Group {
	g := option.NewGroup("Hadoop settings")
	files := g.List(&o.files, "hadoop-conf", "FILE[,FILE]", "Read the endpoint and credentials from these `core-site.xml` files, "+
		"later over earlier. With no source, `fs.defaultFS` is the source.")
	files.Default = hadoop.DefaultFile + ", if no source is given"
	g.List(&o.properties, hadoopProperty, "NAME=VALUE", "Override one property of those files. An empty value unsets it.").Short = "D"
	return g
}

// loadHadoop reads the settings once. The default file is for a command with no source.
func (a *app) loadHadoop(useDefault bool) error {
	if a.hadoop.conf != nil {
		return nil
	}
	for _, s := range a.parsed.Settings {
		if s.Option.Name == hadoopProperty && s.Origin == option.FromCommandLine && hadoop.SpellsSecret(s.Value) {
			name, _, _ := strings.Cut(s.Value, "=")
			return option.Usagef("%s is a secret, which ps would show; put it in a file, or write -D '%[1]s=${env.NAME}'", name)
		}
	}
	overrides, err := hadoop.ParseOverrides(a.hadoop.properties)
	if err != nil {
		return err
	}
	files := append(hadoop.SplitList(strings.Join(a.hadoop.files, ",")), overrides.Files...)
	if _, err := os.Stat(hadoop.DefaultFile); useDefault && len(files) == 0 && !errors.Is(err, fs.ErrNotExist) {
		files = []string{hadoop.DefaultFile}
	}
	if a.hadoop.conf, err = hadoop.Load(files, overrides); err != nil {
		return err
	}
	decode, codec, err := a.hadoop.conf.Compression()
	if o := &a.pipeline.decoding; decode && !a.parsed.Given("decompress") && o.codec == nil {
		if o.on = true; codec != "" {
			o.codec, err = decompress.Named(codec)
		}
	}
	return err
}

// applyHadoop takes a source as it was typed, or "" for none, and returns it
// with one of objmount's own schemes. It fills a.cloud.gcs, s3 and azure.
func (a *app) applyHadoop(text string) (_ string, err error) {
	defer func() {
		if err != nil {
			err = option.Usagef("%w", err)
		}
	}()
	if err = a.loadHadoop(text == ""); err == nil && text == "" {
		text, err = a.hadoop.conf.DefaultFS()
	}
	if err != nil {
		return "", err
	}
	url, err := hadoop.ParseURL(text)
	if err != nil {
		return "", err
	}
	if url.Host != "" {
		a.hadoop.bucketURL, _ = splitURL(text)
	}
	if src, parseErr := source.Parse(url.Source); parseErr == nil { // which the caller reports
		err = a.fillFromHadoop(url, src)
	}
	return url.Source, err
}

// fillFromHadoop sets what the user's own options leave open. Any credential
// among those takes the place of all of Hadoop's.
func (a *app) fillFromHadoop(url hadoop.URL, src source.Source) error {
	given := func(names ...string) bool {
		return slices.ContainsFunc(append(names, "anonymous", "key-file"), a.parsed.Given)
	}
	switch conf := a.hadoop.conf; src.Cloud() {
	case backend.S3:
		from, err := conf.S3(src.Bucket)
		o := &a.cloud.s3
		o.Endpoint, o.Region = from.Endpoint, cmp.Or(o.Region, from.Region)
		if !a.parsed.Given("addressing") {
			o.Addressing = cmp.Or(from.Addressing, o.Addressing)
		}
		if !a.parsed.Given("requester-pays") {
			o.RequesterPays = from.RequesterPays
		}
		if !given("profile", "access-key-id") {
			o.Anonymous, o.AccessKeyID = from.Anonymous, from.AccessKeyID
			o.SecretAccessKey, o.SessionToken = cmp.Or(from.SecretAccessKey, o.SecretAccessKey), cmp.Or(from.SessionToken, o.SessionToken)
		}
		return err
	case backend.GCS:
		from, err := conf.GCS(src.Bucket)
		o := &a.cloud.gcs
		o.Endpoint, o.Project, o.BillingProject = from.Endpoint, cmp.Or(o.Project, from.Project), cmp.Or(o.BillingProject, from.BillingProject)
		if !given("key-json") {
			o.Anonymous, o.Key = from.Anonymous, from.Key
		}
		return err
	case backend.Azure:
		o := &a.cloud.azure
		from, err := conf.Azure(url, src.Bucket, o.Account)
		o.Endpoint, o.Account = from.Endpoint, cmp.Or(from.Account, o.Account)
		if !given("account-key", "connection-string", "sas") {
			o.Key, o.SAS, o.TenantID, o.ClientID, o.ClientSecret = from.Key, from.SAS, from.TenantID, from.ClientID, from.ClientSecret
		}
		return err
	}
	return nil
}

// splitURL cuts an object's URL after its bucket.
func splitURL(url string) (bucketURL, key string) {
	scheme, rest, _ := strings.Cut(url, "://")
	bucket, key, _ := strings.Cut(rest, "/")
	return scheme + "://" + bucket, key
}
