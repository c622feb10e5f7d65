package harness

import (
	"os"
	"strings"
)

// IsolateSDKs keeps this process's SDKs from the user's own settings, and from
// any metadata service. Call it from TestMain.
func IsolateSDKs() {
	for _, setting := range os.Environ() {
		if name, _, _ := strings.Cut(setting, "="); name != "PATH" && name != "TMPDIR" {
			_ = os.Unsetenv(name) // fails for no name that exists
		}
	}
	for name, value := range map[string]string{
		"AWS_EC2_METADATA_DISABLED": "true", "AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull,
		"GCE_METADATA_HOST": "127.0.0.1:1", "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
	} {
		_ = os.Setenv(name, value)
	}
}
