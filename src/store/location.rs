//! Where a store is, as `--store` gives it.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};
use reqwest::Url;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    S3 { bucket: String, prefix: Path },
    Directory(PathBuf),
}

impl FromStr for Location {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected s3://BUCKET/PREFIX, or the path of a directory";
        if !text.contains("://") {
            return Ok(Self::Directory(text.into()));
        }
        let url = Url::parse(text).map_err(|_| EXPECTED)?;
        match (url.scheme(), url.host_str()) {
            ("s3", Some(bucket)) => Ok(Self::S3 {
                bucket: bucket.into(),
                prefix: Path::from_url_path(url.path()).map_err(|_| EXPECTED)?,
            }),
            ("file", _) => url
                .to_file_path()
                .map(Self::Directory)
                .map_err(|()| EXPECTED),
            _ => Err(EXPECTED),
        }
    }
}

impl Location {
    /// Sends no request. S3's endpoint, region and credentials come from the `AWS_*` variables.
    pub fn open(&self) -> object_store::Result<Arc<dyn ObjectStore>> {
        match self {
            Self::Directory(path) => Ok(Arc::new(
                LocalFileSystem::new_with_prefix(path)?.with_fsync(true),
            )),
            Self::S3 { bucket, prefix } => {
                crate::tls::install_provider();
                // Kafka clients retry for us, and must be answered within their own timeouts.
                let retry = RetryConfig {
                    max_retries: 2,
                    retry_timeout: Duration::from_secs(2),
                    ..RetryConfig::default()
                };
                let mut builder = AmazonS3Builder::from_env()
                    .with_bucket_name(bucket)
                    .with_retry(retry);
                if builder
                    .get_config_value(&AmazonS3ConfigKey::Endpoint)
                    .is_some_and(|url| url.starts_with("http://"))
                {
                    builder = builder.with_config(
                        AmazonS3ConfigKey::Client(ClientConfigKey::AllowHttp),
                        "true",
                    );
                }
                Ok(Arc::new(PrefixStore::new(builder.build()?, prefix.clone())))
            }
        }
    }
}
