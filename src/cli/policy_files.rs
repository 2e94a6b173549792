//! Reads a folder of policy files.

use std::fs;
use std::path::Path;

use anyhow::Context;

use super::settings::Settings;
use crate::policy::Policies;

const DEFAULT_FOLDER: &str = "policies";

pub fn load(settings: &Settings) -> anyhow::Result<Policies> {
    let folder = settings
        .policies
        .as_deref()
        .or(Some(Path::new(DEFAULT_FOLDER)).filter(|folder| folder.is_dir()));
    let files = folder.map(read_folder).transpose()?.unwrap_or_default();
    let policies = Policies::parse(
        &files,
        &[
            &settings.target.dead_letter_topic,
            &settings.target.state_topic,
        ],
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
    tracing::info!(
        files = files.len(),
        folder = folder.map(|folder| folder.display().to_string()),
        "read the policies"
    );
    Ok(policies)
}

/// Each `*.toml` file's name and text. Hidden files are editors' and Kubernetes' own.
fn read_folder(folder: &Path) -> anyhow::Result<Vec<(String, String)>> {
    let unreadable = |path: &Path| format!("cannot read {}", path.display());
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).with_context(|| unreadable(folder))? {
        let entry = entry.with_context(|| unreadable(folder))?;
        let (name, path) = (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        );
        if !name.starts_with('.')
            && path
                .extension()
                .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"))
        {
            files.push((
                name,
                fs::read_to_string(&path).with_context(|| unreadable(&path))?,
            ));
        }
    }
    files.sort();
    Ok(files)
}
