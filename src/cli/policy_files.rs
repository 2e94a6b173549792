//! Reads folders of policy files and of schemas, and notices when they change.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use super::files::read_files;
use crate::ops::pipeline::Given;
use crate::policy::Policies;
use crate::schema;

const DEFAULT_FOLDER: &str = "policies";
const MAX_SUBFOLDER_DEPTH: usize = 6;

/// The policies to judge by.
#[derive(Clone, Debug, clap::Args)]
pub struct PolicyFiles {
    /// A folder of policy files [default: ./policies if it exists; for a command on a pipeline, the sidecars']
    #[arg(long, env = "HEADGATE_POLICIES", value_name = "DIR")]
    policies: Option<PathBuf>,
    /// A folder of schema files, which policies can name and the built-in registry starts with
    #[arg(long, env = "HEADGATE_SCHEMAS", value_name = "DIR")]
    schemas: Option<PathBuf>,
}

impl PolicyFiles {
    pub fn load(&self, own_topics: &[&str]) -> anyhow::Result<Policies> {
        let files = self.read_policies()?;
        let policies = Policies::parse_with_schemas(&files, &self.read_schemas()?, own_topics)?;
        tracing::info!(
            files = files.len(),
            folder = self.folder().map(|folder| folder.display().to_string()),
            "read the policies"
        );
        Ok(policies)
    }

    pub fn read_schemas(&self) -> anyhow::Result<Vec<(String, String)>> {
        read_schemas(self.schemas.as_deref())
    }

    /// The files for a command, which takes the sidecars' in place of a folder that was not named.
    pub fn given(&self) -> anyhow::Result<Given> {
        let stray = self.folder().filter(|_| self.policies.is_none());
        let schemas = self.schemas.is_some().then(|| self.read_schemas());
        Ok(Given {
            policies: self.policies.as_deref().map(read_folder).transpose()?,
            schemas: schemas.transpose()?,
            stray_policies: stray.map(|it| read_folder(it).map_err(|error| format!("{error:#}"))),
            ..Given::default()
        })
    }

    pub fn read_policies(&self) -> anyhow::Result<Vec<(String, String)>> {
        self.folder().map_or(Ok(Vec::new()), read_folder)
    }

    fn folder(&self) -> Option<&Path> {
        let default = Some(Path::new(DEFAULT_FOLDER)).filter(|folder| folder.is_dir());
        self.policies.as_deref().or(default)
    }

    /// Changes when any of the files does.
    pub fn digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for files in [self.read_policies(), self.read_schemas()] {
            files.map_err(|error| error.to_string()).hash(&mut hasher);
        }
        hasher.finish()
    }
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
