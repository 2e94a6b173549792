//! AWS credentials, for S3 and for Amazon MSK.
//!
//! The sources are tried in the order of AWS's own tools: keys in the environment, a web identity,
//! a profile, a container's endpoint, and instance metadata. A source that is set up but cannot be
//! used is an error, because the next one would log in as somebody else.

pub mod profile;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::RetryConfig;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredentialProvider};

use self::profile::{Identity, Profile};

#[derive(Debug, thiserror::Error)]
pub enum AwsError {
    #[error("the AWS profile `{0}` {1}")]
    Profile(String, String),
    #[error("cannot read AWS's settings from {0}: {1}")]
    File(PathBuf, String),
    #[error("{0} is set, but {1} is not")]
    Unpaired(&'static str, &'static str),
    #[error("{0} holds a control character, such as a line break")]
    ControlCharacter(String),
    #[error(
        "there are no AWS credentials in the environment or a profile, and AWS_EC2_METADATA_DISABLED is set"
    )]
    NoCredentials,
    #[error("S3's endpoint must be a URL that starts with https:// or http://")]
    Endpoint,
    #[error(transparent)]
    Client(#[from] object_store::Error),
}

impl From<AwsError> for object_store::Error {
    fn from(error: AwsError) -> Self {
        match error {
            AwsError::Client(error) => error,
            other => Self::Generic {
                store: "AWS",
                source: other.into(),
            },
        }
    }
}

/// The variables that concern AWS. An empty one counts as unset.
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn of_process() -> Self {
        let all = std::env::vars_os();
        all.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
            .collect()
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    /// Whether a source that needs both variables is set up.
    fn has_pair(&self, first: &'static str, second: &'static str) -> Result<bool, AwsError> {
        match (self.get(first), self.get(second)) {
            (Some(_), None) => Err(AwsError::Unpaired(first, second)),
            (first, _) => Ok(first.is_some()),
        }
    }

    /// A client's settings, with its source of credentials. Sends no request.
    pub fn client(&self) -> Result<AmazonS3Builder, AwsError> {
        crate::tls::install_provider();
        // Kafka clients retry for us, and must be answered within their own timeouts.
        let mut client = AmazonS3Builder::new().with_retry(RetryConfig {
            max_retries: 2,
            retry_timeout: Duration::from_secs(2),
            ..RetryConfig::default()
        });
        for (name, value) in &self.0 {
            if let Ok(key) = name.to_ascii_lowercase().parse::<Key>() {
                // object_store panics on a value that no header can hold.
                if value.contains(char::is_control) && name != "AWS_PROXY_CA_CERTIFICATE" {
                    return Err(AwsError::ControlCharacter(name.clone()));
                }
                client = client.with_config(key, value);
            }
        }
        let (id, secret) = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY");
        if self.has_pair(id, secret)?
            || self.has_pair(secret, id)?
            || self.has_pair("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN")?
        {
            return Ok(client);
        }

        let profile = Profile::of(self);
        let contents = profile.read()?;
        client = or_else(client, Key::Region, contents.region);
        match contents.identity {
            Some(Identity::Keys(_)) => client = client.with_credentials(Arc::new(profile)),
            Some(Identity::WebIdentity { token_file, role }) => {
                client = client
                    .with_config(Key::WebIdentityTokenFile, token_file)
                    .with_config(Key::RoleArn, role);
            }
            None => return self.of_platform(client),
        }
        Ok(or_else(client, Key::Endpoint, contents.s3_endpoint))
    }

    /// With the credentials of the container or the instance.
    fn of_platform(&self, client: AmazonS3Builder) -> Result<AmazonS3Builder, AwsError> {
        if self.get("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI").is_some()
            || self.has_pair(
                "AWS_CONTAINER_CREDENTIALS_FULL_URI",
                "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE",
            )?
        {
            return Ok(client);
        }
        if (self.get("AWS_EC2_METADATA_DISABLED")).is_some_and(|it| it.eq_ignore_ascii_case("true"))
        {
            return Err(AwsError::NoCredentials);
        }
        let endpoint = self.get("AWS_EC2_METADATA_SERVICE_ENDPOINT");
        let endpoint = endpoint.map(|it| it.trim_end_matches('/').to_owned());
        Ok(or_else(client, Key::MetadataEndpoint, endpoint))
    }

    fn credentials(&self, region: Option<&str>) -> Result<AwsCredentialProvider, AwsError> {
        // object_store gives its providers out only as part of a bucket's client.
        let mut client = self.client()?.with_bucket_name("unused");
        if let Some(region) = region {
            client = client.with_region(region);
        }
        Ok(client.with_s3_express(false).build()?.credentials().clone())
    }

    fn region(&self) -> Result<Option<String>, AwsError> {
        Ok(self.client()?.get_config_value(&Key::Region))
    }
}

impl<N: AsRef<str>, V: AsRef<str>> FromIterator<(N, V)> for Variables {
    fn from_iter<I: IntoIterator<Item = (N, V)>>(pairs: I) -> Self {
        let kept = pairs.into_iter().filter_map(|(name, value)| {
            // A secret that was made from a file often ends in a line break.
            let (name, value) = (name.as_ref(), value.as_ref().trim());
            let is_kept = !value.is_empty() && (name.starts_with("AWS_") || name == "HOME");
            is_kept.then(|| (name.to_owned(), value.to_owned()))
        });
        Self(kept.collect())
    }
}

fn or_else(client: AmazonS3Builder, key: Key, value: Option<String>) -> AmazonS3Builder {
    match (client.get_config_value(&key), value) {
        (None, Some(value)) => client.with_config(key, value),
        _ => client,
    }
}

/// Sends no request. The provider renews its credentials, so ask it each time. `region` is where a
/// web identity is exchanged, if not in the environment's.
pub fn credentials(region: Option<&str>) -> Result<AwsCredentialProvider, AwsError> {
    Variables::of_process().credentials(region)
}

/// The region that the environment names, or else the profile.
pub fn region() -> Result<Option<String>, AwsError> {
    Variables::of_process().region()
}
