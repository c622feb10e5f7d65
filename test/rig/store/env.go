package store

// The credentials that clients should send. The store checks none.
const (
	AccessKeyID     = "test"
	SecretAccessKey = "rig-secret-access-key"
	AzureKey        = "cmlnLWFjY291bnQta2V5"
)

// Env gives every SDK a credential, so that none goes looking for a metadata server.
func Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + AccessKeyID, "AWS_SECRET_ACCESS_KEY=" + SecretAccessKey, "AWS_REGION=us-east-1",
		"AWS_EC2_METADATA_DISABLED=true", "AWS_CONFIG_FILE=/dev/null", "AWS_SHARED_CREDENTIALS_FILE=/dev/null",
		"GCE_METADATA_HOST=127.0.0.1:1",
		"AZURE_STORAGE_ACCOUNT=" + AzureAccount, "AZURE_STORAGE_KEY=" + AzureKey, "AZURE_TOKEN_CREDENTIALS=EnvironmentCredential",
	}
}
