//! A profile of AWS's shared files, `~/.aws/config` and `~/.aws/credentials`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use encoding_rs_io::DecodeReaderBytes;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;

use super::{AwsError, Variables};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Settings that ask for another identity than the profile's keys give, and what they are called.
const UNSUPPORTED: [(&str, &str); 5] = [
    ("sso_session", "SSO"),
    ("sso_start_url", "SSO"),
    ("login_session", "`aws login`"),
    ("source_profile", "an assumed role"),
    ("credential_source", "an assumed role"),
];

/// A nested setting is named `outer.inner`.
type Settings = BTreeMap<String, String>;

/// Which profile to read, and from where.
#[derive(Clone, Debug)]
pub struct Profile {
    name: String,
    /// Somebody chose the profile or its file, so no other source may stand in for it.
    is_chosen: bool,
    config: PathBuf,
    credentials: PathBuf,
}

/// What a profile says.
pub struct Contents {
    pub identity: Option<Identity>,
    pub region: Option<String>,
    pub s3_endpoint: Option<String>,
}

pub enum Identity {
    Keys(AwsCredential),
    WebIdentity { token_file: String, role: String },
}

impl Profile {
    pub fn of(variables: &Variables) -> Self {
        let file = |variable, usual| match (variables.get(variable), variables.get("HOME")) {
            (Some(path), Some(home)) if path.starts_with("~/") => Path::new(home).join(&path[2..]),
            (Some(path), _) => path.into(),
            (None, home) => Path::new(home.unwrap_or("~")).join(".aws").join(usual),
        };
        let name = (variables.get("AWS_PROFILE")).or(variables.get("AWS_DEFAULT_PROFILE"));
        Self {
            name: name.unwrap_or("default").into(),
            is_chosen: name.is_some() || variables.get("AWS_SHARED_CREDENTIALS_FILE").is_some(),
            config: file("AWS_CONFIG_FILE", "config"),
            credentials: file("AWS_SHARED_CREDENTIALS_FILE", "credentials"),
        }
    }

    pub fn read(&self) -> Result<Contents, AwsError> {
        let mut config = self.sections(&self.config)?;
        let bare = (self.name == "default").then(|| config.remove("default"));
        let found = [
            bare.flatten(),
            config.remove(&format!("profile {}", self.name)),
            self.sections(&self.credentials)?.remove(&self.name),
        ];
        if self.is_chosen && found.iter().all(Option::is_none) {
            return Err(self.fault(format!(
                "is in neither {} nor {}",
                self.credentials.display(),
                self.config.display()
            )));
        }
        let mut settings: Settings = found.into_iter().flatten().flatten().collect();
        let identity = self.identity(&settings)?;
        if self.is_chosen && identity.is_none() {
            return Err(self.has_no_keys());
        }
        let of_service = (settings.get("services"))
            .and_then(|name| config.remove(&format!("services {name}")))
            .and_then(|mut services| services.remove("s3.endpoint_url"));
        Ok(Contents {
            identity,
            region: settings.remove("region"),
            s3_endpoint: of_service.or(settings.remove("endpoint_url")),
        })
    }

    fn identity(&self, settings: &Settings) -> Result<Option<Identity>, AwsError> {
        let get = |key: &str| settings.get(key).cloned();
        let unsupported = |key: &str, what: &str| {
            self.fault(format!(
                "uses {what} (`{key}`), which headgate does not support; give it keys, such as `aws configure export-credentials` prints"
            ))
        };
        if let Some((key, what)) = UNSUPPORTED.iter().find(|(key, _)| get(key).is_some()) {
            return Err(unsupported(key, what));
        }
        match (get("web_identity_token_file"), get("role_arn")) {
            (Some(token_file), Some(role)) => {
                return Ok(Some(Identity::WebIdentity { token_file, role }));
            }
            (Some(_), None) => return Err(self.fault("has no `role_arn` for its token file")),
            (None, Some(_)) => return Err(unsupported("role_arn", "an assumed role")),
            (None, None) => {}
        }
        match (get("aws_access_key_id"), get("aws_secret_access_key")) {
            (Some(key_id), Some(secret_key)) => Ok(Some(Identity::Keys(AwsCredential {
                key_id,
                secret_key,
                token: get("aws_session_token"),
            }))),
            (None, None) if get("credential_process").is_some() => {
                Err(unsupported("credential_process", "a program"))
            }
            (None, None) => Ok(None),
            _ => Err(self.has_no_keys()),
        }
    }

    fn sections(&self, path: &Path) -> Result<BTreeMap<String, Settings>, AwsError> {
        let fault = |cause: String| AwsError::File(path.into(), cause);
        match read_text(path) {
            Ok(text) => parse(&text).map_err(|line| {
                fault(format!(
                    "line {line} is neither `[name]` nor a `key = value` below one"
                ))
            }),
            Err(error) => match error.kind() {
                ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(BTreeMap::new()),
                // A container's HOME is often another user's.
                ErrorKind::PermissionDenied if !self.is_chosen => Ok(BTreeMap::new()),
                _ => Err(fault(error.to_string())),
            },
        }
    }

    fn has_no_keys(&self) -> AwsError {
        self.fault("needs both `aws_access_key_id` and `aws_secret_access_key`")
    }

    fn fault(&self, cause: impl Into<String>) -> AwsError {
        AwsError::Profile(self.name.clone(), cause.into())
    }
}

/// Reads the files for each request, because other programs renew the keys in them.
#[async_trait]
impl CredentialProvider for Profile {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        match self.read()?.identity {
            Some(Identity::Keys(keys)) => Ok(Arc::new(keys)),
            _ => Err(self.has_no_keys().into()),
        }
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    let mut file = File::open(path)?.take(MAX_FILE_BYTES + 1);
    let mut bytes = Vec::new();
    DecodeReaderBytes::new(&mut file).read_to_end(&mut bytes)?;
    match file.limit() {
        0 => Err(io::Error::other("it is larger than the limit of 4 MiB")),
        _ => Ok(String::from_utf8_lossy(&bytes).into_owned()),
    }
}

/// The error is a line's number. Its text may be a secret.
pub fn parse(text: &str) -> Result<BTreeMap<String, Settings>, usize> {
    let mut sections = BTreeMap::<_, Settings>::new();
    let mut section = None;
    // A key with no value, and its indent. Lines that are indented further belong to it.
    let mut outer: Option<(String, usize)> = None;
    let lines = text.trim_start_matches('\u{feff}').lines();
    for (whole, number) in lines.flat_map(|line| line.split('\r')).zip(1..) {
        let line = whole.trim();
        if line.is_empty() || line.starts_with(['#', ';']) {
            continue;
        }
        if let Some(header) = line.strip_prefix('[') {
            let (name, _) = header.split_once(']').ok_or(number)?;
            let words = name.split_whitespace().map(|word| word.trim_matches('"'));
            let name = words.collect::<Vec<_>>().join(" ");
            (section, outer) = (Some(sections.entry(name).or_default()), None);
            continue;
        }
        let (key, value) = line.split_once('=').ok_or(number)?;
        let comment = [" #", " ;", "\t#", "\t;"].map(|start| value.find(start));
        let value = &value[..comment.into_iter().flatten().min().unwrap_or(value.len())];
        let value = value.trim().trim_matches(['"', '\'']);
        if value.contains(char::is_control) {
            return Err(number);
        }
        let settings = section.as_mut().ok_or(number)?;
        let (key, indent) = (
            key.trim().to_ascii_lowercase(),
            whole.len() - whole.trim_start().len(),
        );
        outer = outer.filter(|(_, outer_indent)| indent > *outer_indent);
        match &outer {
            Some((outer, _)) => drop(settings.insert(format!("{outer}.{key}"), value.into())),
            None if value.is_empty() => outer = Some((key, indent)),
            None => drop(settings.insert(key, value.into())),
        }
    }
    Ok(sections)
}
