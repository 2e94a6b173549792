//! Reads files again when they change.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::watch;

use super::read_text;

const POLL_EVERY: Duration = Duration::from_millis(500);

/// Compares a digest of the files' contents, which works where notifications do not: on network
/// mounts, and through the links that Kubernetes swaps.
pub struct Watch<F> {
    digest: F,
    loaded: u64,
}

impl<F: Fn() -> u64> Watch<F> {
    /// Make it before loading the files, so that no change falls in between.
    pub fn new(digest: F) -> Self {
        let loaded = digest();
        Self { digest, loaded }
    }

    /// Counts the files as loaded, as they are now.
    pub fn catch_up(&mut self) {
        self.loaded = (self.digest)();
    }

    /// Resolves once the files have changed and then stood still, as a half-written one does not.
    pub async fn changed(&mut self) {
        let mut before = self.loaded;
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            let now = (self.digest)();
            if now == before && now != self.loaded {
                self.loaded = now;
                return;
            }
            before = now;
        }
    }
}

/// A value that never changes.
pub fn fixed<T>(value: T) -> watch::Receiver<T> {
    watch::channel(value).1
}

/// Loads a value now, and again whenever one of its files changes. If that fails, the old value
/// stays. `what` names it in the log.
pub fn reloading<T: Send + Sync + 'static>(
    what: &'static str,
    files: &[&Option<PathBuf>],
    load: impl Fn() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<watch::Receiver<T>> {
    let files = Vec::from_iter(files.iter().filter_map(|&file| file.clone()));
    // A pipe, such as a shell's `<(command)`, can be read only once.
    if files.is_empty() || !files.iter().all(|file| file.is_file()) {
        return load().map(fixed);
    }
    let mut watch = Watch::new(move || {
        let mut hasher = DefaultHasher::new();
        for file in &files {
            read_text(file).ok().hash(&mut hasher);
        }
        hasher.finish()
    });
    let (latest, value) = watch::channel(load()?);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                () = watch.changed() => {}
                () = latest.closed() => return,
            }
            match load() {
                Ok(value) => {
                    latest.send_replace(value);
                    tracing::info!(what, "read a changed file");
                }
                Err(error) => report(what, &format!("{error:#}")),
            }
        }
    });
    Ok(value)
}

fn report(what: &str, error: &str) {
    const REFUSED: &str = "a changed file is refused, and the old value stays";
    // Only a sidecar keeps a log.
    match tracing::enabled!(tracing::Level::ERROR) {
        true => tracing::error!(what, error, "{REFUSED}"),
        false => eprintln!("warning: {REFUSED}: {error}"),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_value_follows_its_file_through_swapped_links_and_past_broken_versions() {
        let folder = tempfile::tempdir().unwrap();
        let at = |name: &str| folder.path().join(name);
        let deliver = |version: &str, text: &str| {
            fs::create_dir(at(version)).unwrap();
            fs::write(at(version).join("number"), text).unwrap();
            symlink(version, at("..next")).unwrap();
            fs::rename(at("..next"), at("..data")).unwrap();
        };
        deliver("..1", "1");
        symlink("..data/number", at("number")).unwrap();
        let file = at("number");
        let load = move || Ok(read_text(&file)?.parse::<u8>()?);
        let number = reloading("a number", &[&Some(at("number"))], load).unwrap();
        let settled = async || {
            tokio::time::sleep(5 * POLL_EVERY).await;
            *number.borrow()
        };

        deliver("..2", "2");
        assert_eq!(settled().await, 2);
        deliver("..3", "three");
        assert_eq!(settled().await, 2);
        fs::remove_file(at("..3/number")).unwrap();
        assert_eq!(settled().await, 2);
        fs::write(at("..3/number"), "4").unwrap();
        assert_eq!(settled().await, 4);
    }
}
