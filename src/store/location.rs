//! Where a store is, as `--store` gives it.

use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::ObjectStore;
use object_store::aws::AmazonS3ConfigKey;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use reqwest::Url;

use super::transfer::Connector;
use crate::aws::{AwsError, Variables};

/// How long a body may stand still on its way to or from S3.
const STALL_TIMEOUT: Duration = Duration::from_secs(30);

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
    /// Sends no request. S3's endpoint, region and credentials are found as `aws` describes.
    pub fn open(&self) -> object_store::Result<Arc<dyn ObjectStore>> {
        self.open_with(&Variables::of_process(), STALL_TIMEOUT)
    }

    pub(super) fn open_with(
        &self,
        variables: &Variables,
        stall: Duration,
    ) -> object_store::Result<Arc<dyn ObjectStore>> {
        let (bucket, prefix) = match self {
            Self::Directory(path) => {
                return Ok(Arc::new(
                    LocalFileSystem::new_with_prefix(path)?.with_fsync(true),
                ));
            }
            Self::S3 { bucket, prefix } => (bucket, prefix),
        };
        let mut client = (variables.client()?)
            .with_bucket_name(bucket)
            .with_http_connector(Connector { stall });
        let endpoint = (client.get_config_value(&AmazonS3ConfigKey::S3Endpoint))
            .or(client.get_config_value(&AmazonS3ConfigKey::Endpoint));
        if let Some(endpoint) = endpoint {
            match Url::parse(&endpoint).as_ref().map(Url::scheme) {
                Ok("https") => {}
                Ok("http") => client = client.with_allow_http(true),
                _ => return Err(AwsError::Endpoint.into()),
            }
        }
        Ok(Arc::new(PrefixStore::new(client.build()?, prefix.clone())))
    }
}
