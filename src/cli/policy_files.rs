//! Reads folders of policy files and of schemas, and notices when they change.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};

use super::settings::Settings;
use crate::policy::Policies;
use crate::schema;

const DEFAULT_FOLDER: &str = "policies";
const MAX_SUBFOLDER_DEPTH: usize = 6;
const MAX_FILE_BYTES: u64 = 16 << 20;
const LOOK_EVERY: Duration = Duration::from_millis(500);

pub fn load(settings: &Settings) -> anyhow::Result<Policies> {
    let own_topics = [
        &*settings.target.dead_letter_topic,
        &*settings.target.state_topic,
    ];
    let policies = read(
        settings.policies.as_deref(),
        settings.schemas.as_deref(),
        &own_topics,
    )?;
    if let Some(policy) = policies
        .wants_store()
        .filter(|_| settings.target.store.is_none())
    {
        anyhow::bail!(
            "policy `{}` has oversize = \"claim-check\", which needs --store",
            policy.name
        );
    }
    Ok(policies)
}

pub fn read(
    folder: Option<&Path>,
    schemas: Option<&Path>,
    own_topics: &[&str],
) -> anyhow::Result<Policies> {
    let folder = or_default(folder);
    let files = folder.map(read_folder).transpose()?.unwrap_or_default();
    let policies = Policies::parse_with_schemas(&files, &read_schemas(schemas)?, own_topics)?;
    tracing::info!(
        files = files.len(),
        folder = folder.map(|folder| folder.display().to_string()),
        "read the policies"
    );
    Ok(policies)
}

fn or_default(folder: Option<&Path>) -> Option<&Path> {
    folder.or(Some(Path::new(DEFAULT_FOLDER)).filter(|folder| folder.is_dir()))
}

/// Compares the files' contents, which works where notifications do not: on network mounts, and
/// through the links that Kubernetes swaps.
pub struct Watch<'a> {
    settings: &'a Settings,
    loaded: u64,
}

impl<'a> Watch<'a> {
    /// Make it before loading the files, so that no change falls in between.
    pub fn new(settings: &'a Settings) -> Self {
        let loaded = digest(settings);
        Self { settings, loaded }
    }

    /// Takes the files as they are now for loaded.
    pub fn catch_up(&mut self) {
        self.loaded = digest(self.settings);
    }

    /// Resolves once the files have changed and then stood still, as a half-written one does not.
    pub async fn changed(&mut self) {
        let mut before = self.loaded;
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            let now = digest(self.settings);
            if now == before && now != self.loaded {
                self.loaded = now;
                return;
            }
            before = now;
        }
    }
}

fn digest(settings: &Settings) -> u64 {
    let policies = or_default(settings.policies.as_deref()).map_or(Ok(Vec::new()), read_folder);
    let mut hasher = DefaultHasher::new();
    for files in [policies, read_schemas(settings.schemas.as_deref())] {
        files.map_err(|error| error.to_string()).hash(&mut hasher);
    }
    hasher.finish()
}

/// Each `*.toml` file's name and text.
pub fn read_folder(folder: &Path) -> anyhow::Result<Vec<(String, String)>> {
    read_files(folder, 0, &|name| {
        name.to_ascii_lowercase().ends_with(".toml")
    })
}

/// Each schema file's path within the folder, and its text. Imports may lie in subfolders.
pub fn read_schemas(folder: Option<&Path>) -> anyhow::Result<Vec<(String, String)>> {
    let is_schema = |name: &str| schema::folder::type_of(name).is_some();
    folder.map_or(Ok(Vec::new()), |folder| {
        read_files(folder, MAX_SUBFOLDER_DEPTH, &is_schema)
    })
}

/// Hidden files are editors' and Kubernetes' own.
fn read_files(
    folder: &Path,
    depth: usize,
    is_wanted: &dyn Fn(&str) -> bool,
) -> anyhow::Result<Vec<(String, String)>> {
    let unreadable = || format!("cannot read {}", folder.display());
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(unreadable)? {
        let entry = entry.with_context(unreadable)?;
        let (name, path) = (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        );
        if name.starts_with('.') {
            continue;
        }
        if depth > 0 && path.is_dir() {
            let inside = read_files(&path, depth - 1, is_wanted)?.into_iter();
            files.extend(inside.map(|(inner, text)| (format!("{name}/{inner}"), text)));
        } else if is_wanted(&name) {
            files.push((name, read_text(&path)?));
        }
    }
    files.sort();
    Ok(files)
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let read =
        fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
    let length = read.with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        length as u64 <= MAX_FILE_BYTES,
        "{} is larger than the limit of 16 MiB",
        path.display()
    );
    String::from_utf8(bytes)
        .map_err(|_| anyhow!("{} is not UTF-8; save it in that encoding", path.display()))
}
