package s3

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/objmount/objmount/backend/transport"
)

// readKeyFile reads keys in any form that parseKeys knows.
func (o Options) readKeyFile() (aws.Credentials, error) {
	text, err := transport.ReadKeyFile(o.KeyFile)
	if err != nil {
		return aws.Credentials{}, err
	}
	profile := cmp.Or(o.Profile, os.Getenv("AWS_PROFILE"), "default")
	keys := parseKeys(text, profile)
	if !keys.HasKeys() {
		return keys, fmt.Errorf("the key file %s has no keys for %q; it must be an AWS credentials file with that "+
			"profile, or hold a line ID:SECRET (for a line BUCKET:ID:SECRET, give --profile BUCKET)", o.KeyFile, profile)
	}
	return keys, nil
}

// parseKeys knows AWS's credentials file, and s3fs's ID:SECRET and BUCKET:ID:SECRET,
// whose bucket stands for a profile.
func parseKeys(text, profile string) (keys aws.Credentials) {
	var named []aws.Credentials
	section := profile
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if line == "" || line[0] == '#' || line[0] == ';' {
			continue
		}
		if line[0] == '[' {
			header, _, _ := strings.Cut(line[1:], "]")
			section = strings.TrimSpace(strings.TrimPrefix(header, "profile "))
			continue
		}
		if section != profile {
			continue
		}
		name, value, _ := strings.Cut(line, "=")
		value = strings.Trim(value, " \t\"'")
		switch strings.ToLower(strings.TrimSpace(name)) {
		case "aws_access_key_id":
			keys.AccessKeyID = value
		case "aws_secret_access_key":
			keys.SecretAccessKey = value
		case "aws_session_token":
			keys.SessionToken = value
		}
		switch fields := strings.Split(line, ":"); {
		case strings.Contains(fields[0], "="):
		case len(fields) == 2:
			keys.AccessKeyID, keys.SecretAccessKey = fields[0], fields[1]
		case len(fields) == 3 && fields[0] == profile:
			return aws.Credentials{AccessKeyID: fields[1], SecretAccessKey: fields[2]}
		case len(fields) == 3:
			named = append(named, aws.Credentials{AccessKeyID: fields[1], SecretAccessKey: fields[2]})
		}
	}
	if !keys.HasKeys() && len(named) == 1 && profile == "default" {
		return named[0]
	}
	return keys
}
