//! Puts each edit of a policy file into the audit trail, once for the whole pipeline.
//!
//! Any sidecar whose file differs from the one that was last audited writes the act, and then the
//! file. All derive the same id for it, so neither a race nor a kill between the two gives a second
//! line. A sidecar that only lags behind a rollout writes nothing.

use std::collections::BTreeSet;

use tokio::time::sleep;
use uuid::Uuid;
use xxhash_rust::xxh3::xxh3_128;

use super::RETRY_EVERY;
use crate::format::state::Kind;
use crate::format::state::acts::{Act, Action};
use crate::format::state::sidecar::{AuditedFile, AuditedFiles, File, Files, SidecarId};
use crate::ops::audit;
use crate::policy::{describe_edit, policy_name};
use crate::state::{Sidecars, State, StateError};

/// Of each file, besides those that a running sidecar still has.
const EARLIER_DIGESTS: usize = 8;
/// Of all files. An edit of a file whose text found no room is audited without the old text.
const MAX_TEXT_BYTES: usize = 256 << 10;

struct Edit {
    id: Uuid,
    act: Act,
}

/// Never ends.
pub async fn audit_all(state: &State, id: SidecarId) {
    let mut sidecars = state.watch_sidecars();
    loop {
        if let Err(error) = audit_next(state, id).await {
            tracing::warn!(%error, "cannot put an edit of a policy file into the audit trail");
            sleep(RETRY_EVERY).await;
            continue;
        }
        // The sender lives as long as the state does.
        let _ = sidecars.changed().await;
    }
}

async fn audit_next(state: &State, id: SidecarId) -> Result<(), StateError> {
    if next_step(&state.sidecars(), id).is_none() {
        return Ok(());
    }
    state.refresh().await?;
    let Some((edit, audited)) = next_step(&state.sidecars(), id) else {
        return Ok(());
    };
    if let Some(Edit { id, act }) = edit {
        audit::record_once(state, id, act).await?;
    }
    (state.put(AuditedFiles::KEY, Some(&audited.encode().value))).await
}

/// The files that a pipeline first has are no edit, so they come with no act.
fn next_step(sidecars: &Sidecars, id: SidecarId) -> Option<(Option<Edit>, AuditedFiles)> {
    let sidecar = sidecars.get(id).filter(|it| it.is_running)?;
    let own = &sidecar.record.as_ref()?.policies;
    let Some(audited) = sidecars.audited_files.as_deref() else {
        let mut first = AuditedFiles::default();
        for (name, file) in own {
            keep(&mut first, name, file, String::new(), Vec::new());
        }
        return Some((None, first));
    };
    let running = sidecars.running().into_iter();
    let running = Vec::from_iter(running.filter_map(|it| Some(&it.record.as_ref()?.policies)));
    let (mut edit, audited) = next_edit(audited, own, &running)?;
    edit.act.by = format!("the files of {}", sidecar.name());
    Some((Some(edit), audited))
}

fn next_edit(
    audited: &AuditedFiles,
    own: &Files,
    running: &[&Files],
) -> Option<(Edit, AuditedFiles)> {
    let is_in_use = |name: &str, digest: &str| {
        (running.iter()).any(|files| files.get(name).is_some_and(|it| it.digest == digest))
    };
    let is_edited = |name: &&String| match (audited.files.get(*name), own.get(*name)) {
        (None, _) => true,
        (Some(_), None) => !running.iter().any(|files| files.contains_key(*name)),
        (Some(old), Some(new)) if old.earlier.contains(&new.digest) => {
            !is_in_use(name, &old.file.digest)
        }
        (Some(old), Some(new)) => old.file.digest != new.digest,
    };
    let names = BTreeSet::from_iter(audited.files.keys().chain(own.keys()));
    let name = names.into_iter().find(is_edited)?;

    let mut next = audited.clone();
    let (old, new) = (next.files.remove(name), own.get(name));
    let follows = old.as_ref().map_or(&audited.last_removal, |it| &it.act);
    let digest = new.map_or("", |it| &it.digest);
    let id = Uuid::from_u128(xxh3_128(format!("{follows} {digest} {name}").as_bytes()));
    match new {
        None => next.last_removal = id.to_string(),
        Some(new) => {
            let had = old
                .iter()
                .flat_map(|it| [&it.file.digest].into_iter().chain(&it.earlier));
            let earlier = had.filter(|it| **it != new.digest).enumerate();
            let kept = earlier.filter(|(age, it)| *age < EARLIER_DIGESTS || is_in_use(name, it));
            let earlier = kept.map(|(_, it)| it.clone()).collect();
            keep(&mut next, name, new, id.to_string(), earlier);
        }
    }
    let texts = [old.as_ref().map(|it| &it.file), new]
        .map(|file| file.map_or(Some(""), |it| it.text.as_deref()));
    let act = Act {
        what: texts[0]
            .zip(texts[1])
            .and_then(|(before, after)| describe_edit(before, after)),
        action: match (&old, new) {
            (None, _) => Action::PolicyFileAdded,
            (_, None) => Action::PolicyFileRemoved,
            _ => Action::PolicyFileEdited,
        },
        policy: Some(policy_name(name)),
        before: old.and_then(|it| it.file.text),
        after: new.and_then(|it| it.text.clone()),
        ..Act::default()
    };
    Some((Edit { id, act }, next))
}

fn keep(audited: &mut AuditedFiles, name: &str, file: &File, act: String, earlier: Vec<String>) {
    let mut file = file.clone();
    let all = audited.files.values().map(|it| &it.file).chain([&file]);
    if all.flat_map(|it| &it.text).map(String::len).sum::<usize>() > MAX_TEXT_BYTES {
        file.text = None;
    }
    (audited.files).insert(name.to_owned(), AuditedFile { file, act, earlier });
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In each step, every sidecar has this version of one file, or none. Gives the acts.
    fn acts(steps: &[&[Option<u8>]]) -> Vec<Edit> {
        let files = |version: &Option<u8>| {
            Files::from_iter(
                version.map(|it| ("shop.toml".to_owned(), File::toml(&format!("v = {it}")))),
            )
        };
        let (mut audited, mut acts) = (AuditedFiles::default(), Vec::new());
        for step in steps {
            let all = Vec::from_iter(step.iter().map(files));
            let running = Vec::from_iter(&all);
            while let Some((act, next)) = all
                .iter()
                .find_map(|own| next_edit(&audited, own, &running))
            {
                acts.push(act);
                audited = next;
                assert!(acts.len() < 100, "the sidecars undo each other's edits");
            }
        }
        acts
    }

    fn texts(steps: &[&[Option<u8>]]) -> Vec<String> {
        (acts(steps).into_iter())
            .map(|it| it.act.after.unwrap_or_default())
            .collect()
    }

    #[test]
    fn a_rollout_and_its_rollback_are_one_edit_each_whoever_lags() {
        let (one, two, three) = (Some(1), Some(2), Some(3));
        let steps: [&[_]; 5] = [
            &[one, one],
            &[two, one],
            &[three, one],
            &[three, two],
            &[three, three],
        ];
        assert_eq!(texts(&steps), ["v = 1", "v = 2", "v = 3"]);
        let steps: [&[_]; 5] = [
            &[one, one],
            &[two, one],
            &[one, one],
            &[None, one],
            &[None, None],
        ];
        assert_eq!(texts(&steps), ["v = 1", "v = 2", "v = 1", ""]);
    }

    #[test]
    fn sidecars_that_all_differ_come_to_rest() {
        assert_eq!(acts(&[&Vec::from_iter((0..20).map(Some))]).len(), 20);
    }

    #[test]
    fn an_edit_that_is_made_again_is_another_act() {
        let steps = [
            Some(1),
            Some(2),
            Some(1),
            Some(2),
            None,
            Some(1),
            None,
            Some(1),
        ]
        .map(|it| [it]);
        let acts = acts(&Vec::from_iter(steps.iter().map(|it| &it[..])));
        assert_eq!(BTreeSet::from_iter(acts.iter().map(|it| &it.id)).len(), 8);
    }
}
